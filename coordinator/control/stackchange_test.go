package control_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// upgrade has a host report another QEMU, without some CPU features.
func (c *cluster) upgrade(host, qemu string, loses ...string) {
	facts := proto.CloneOf(c.facts[host])
	facts.QemuVersion = qemu
	facts.Cpu.Features = slices.DeleteFunc(facts.Cpu.Features, func(name string) bool { return slices.Contains(loses, name) })
	c.facts[host] = facts
	c.report(host, new(nodev1.Report))
}

func TestAHostRemembersWhatItsUpgradeDid(t *testing.T) {
	c := newCluster(t)
	c.join("a", "Broadwell", "8Gi")
	first := c.facts["a"]
	expect := func(want string) {
		t.Helper()
		change := c.state.Host("a").Status().GetStackChange()
		if got := fmt.Sprint(change.GetFrom().GetDescription(), change.GetLostFeatures(), change.GetGainedFeatures()); got != want {
			t.Errorf("the change is %q, want %q", got, want)
		}
	}
	expect("[] []")
	c.upgrade("a", "8.0.0", "hle")
	c.pass(time.Hour)
	c.upgrade("a", "8.0.1", "rtm")
	revision := c.state.Revision()
	c.report("a", new(nodev1.Report))
	expect("Broadwell, QEMU 7.2.0, libvirt 9.0.0, Linux 6.1.0[hle rtm] []")
	if c.state.Revision() != revision {
		t.Error("a report with no news was written")
	}

	upgraded := c.facts["a"]
	for _, facts := range []*droverv1.HostStatus{first, upgraded} {
		c.facts["a"] = facts
		c.report("a", new(nodev1.Report))
		if facts == first {
			expect("[] []")
		}
	}
	c.pass(48 * time.Hour)
	c.facts["a"] = first
	c.report("a", new(nodev1.Report))
	expect("Broadwell, QEMU 8.0.1, libvirt 9.0.0, Linux 6.1.0[] [hle rtm]")
}
