package control_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const ha = "highlyAvailable: true"

// settledCluster has hosts of 8Gi with those names, and a leader that is no longer new.
func settledCluster(t *testing.T, names ...string) *cluster {
	c := newCluster(t)
	for _, name := range names {
		c.join(name, "Nehalem", "8Gi")
	}
	c.pass(time.Minute)
	return c
}

func (c *cluster) fenceOf(host string) *droverv1.Fence { return c.state.Host(host).Status().GetFence() }

func (c *cluster) fenceIs(host, want string) {
	c.Helper()
	if got := spelling.Of(c.fenceOf(host).GetPhase()); got != want {
		c.Fatalf("the fence of %s is %q (%v), want %q", host, got, c.fenceOf(host), want)
	}
}

func (c *cluster) tried(host string, failure error) {
	c.ok(c.turn(func(t *txn.Turn) error { return hostctl.FenceTried(t, host, c.fenceOf(host), failure) }))
}

func (c *cluster) reboot(host string) {
	c.facts[host].BootId += "+"
	c.report(host, new(nodev1.Report))
}

func TestADeadHostsVMsRestartByPriorityAndUnderTheirRules(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("first-by-name", "3Gi", ha, "a")
	c.run("important", "3Gi", ha+", priorityClassName: api-critical", "a")
	c.run("pinned", "1Gi", ha+", nodeSelector: {kubernetes.io/hostname: a}", "a")
	c.run("plain", "512Mi", "", "a")
	c.run("restarting", "512Mi", "restartPolicy: Always", "a")
	c.run("resident", "4Gi", "priorityClassName: system-operator", "b")

	c.silence("a")
	c.pass(19 * time.Second)
	c.fenceIs("a", "")
	c.pass(time.Second)
	c.fenceIs("a", "Fencing")
	c.is("important", "Unknown on a")
	c.refused(hostctl.Admit(c.state, "a", &nodev1.Report{Host: c.facts["a"]}), apierror.WrongPhase, "being fenced")

	c.tried("a", nil)
	c.is("important", "Starting on b")
	c.is("first-by-name", "Pending")
	c.is("pinned", "Pending")
	c.is("plain", "Failed")
	c.pass(time.Second)
	c.is("restarting", "Starting on b")

	c.reboot("a")
	c.fenceIs("a", "")
	c.is("pinned", "Starting on a")
}

func TestOnlyAVMThatCouldRunElsewhereHasItsHostFenced(t *testing.T) {
	for _, each := range []struct{ why, spec, config, want string }{
		{"it is not marked", "", "", ""},
		{"its group is", "group: g", "", "Fencing"},
		{"it opts out of that", "group: g, highlyAvailable: false", "", ""},
		{"its disk is local", ha + ", disks: [{pool: local, volume: v}]", "", ""},
		{"the cluster fences nothing", ha, "automatic: false", ""},
		{"it waits longer", ha, "after: 2h", ""},
	} {
		t.Run(each.why, func(t *testing.T) {
			c := settledCluster(t, "a", "b")
			c.facts["a"].Pools = append(c.facts["a"].Pools, &droverv1.Pool{Name: "local", Id: "a", Local: true})
			c.report("a", new(nodev1.Report))
			c.ok(c.apply("{apiVersion: drover/v1, kind: VMGroup, metadata: {name: g}, spec: {availabilityPolicy: HighlyAvailable}}",
				"{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default}, spec: {failover: {"+each.config+"}}}"))
			_, err := call(c, hostctl.Label, &droverv1.LabelRequest{
				Hosts: []string{"a", "b"}, Set: map[string]string{"topology.kubernetes.io/zone": "z"},
			})
			c.ok(err)
			c.run("web", "1Gi", each.spec, "a")
			c.silence("a")
			c.pass(time.Hour)
			c.fenceIs("a", each.want)
		})
	}
}

func TestAHostWhoseLibvirtIsDownIsNotFenced(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("web", "1Gi", ha, "a")
	c.facts["a"] = &droverv1.HostStatus{Phase: droverv1.HostPhase_HOST_PHASE_NOT_READY, JournalId: "a", BootId: "1"}
	c.report("a", new(nodev1.Report))
	c.pass(time.Hour)
	c.fenceIs("a", "")
	c.is("web", "Unknown on a")
}

func TestManySilentHostsAreTakenForTheNetwork(t *testing.T) {
	c := settledCluster(t, strings.Fields("a b c d e f g h i j")...)
	for _, host := range []string{"a", "b", "c"} {
		c.run("on-"+host, "1Gi", ha, host)
	}
	for _, host := range []string{"a", "b", "c"} {
		c.silence(host)
	}
	c.pass(time.Hour)
	c.fenceIs("a", "FenceHeld")
	revision := c.state.Revision()
	c.pass(time.Hour)
	if c.state.Revision() != revision {
		t.Error("holding back writes to the log")
	}

	c.report("c", new(nodev1.Report))
	c.pass(time.Second)
	c.fenceIs("a", "FenceDue")
	c.report("b", new(nodev1.Report))
	c.pass(20 * time.Second)
	c.fenceIs("a", "Fencing")
	c.fenceIs("b", "")
}

func TestANewLeaderHoldsBack(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("web", "1Gi", ha, "a")
	c.silence("a")
	c.ok(c.turn(func(t *txn.Turn) error { return t.OpenTerm("c2", "192.0.2.2:7420") }))
	c.pass(29 * time.Second)
	c.fenceIs("a", "FenceHeld")
	c.pass(time.Second)
	c.fenceIs("a", "Fencing")
}

func TestAFenceThatFailsEndsAndTakesNothing(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("web", "1Gi", ha, "a")
	c.silence("a")
	for attempt := range 5 {
		c.pass(time.Hour)
		c.fenceIs("a", "Fencing")
		c.tried("a", fmt.Errorf("failure %d", attempt))
	}
	c.pass(time.Hour)
	c.fenceIs("a", "FenceFailed")
	c.told("failure 4; drover fence a tries again")
	c.is("web", "Unknown on a")

	c.ok(hostctl.Admit(c.state, "a", &nodev1.Report{Host: c.facts["a"]}))
	c.sees("web", domainRunning)
	c.is("web", "Running on a")
	c.fenceIs("a", "")
}

func TestAFenceIsForOneBoot(t *testing.T) {
	c := settledCluster(t, "a")
	c.run("web", "1Gi", ha, "a")
	c.silence("a")
	c.pass(time.Minute)
	attempt := c.fenceOf("a")

	// The power was read as off, and the host is back before the leader hears that.
	c.reboot("a")
	c.sees("web", domainFailed)
	c.pass(time.Second)
	c.sees("web", domainRunning)
	c.silence("a")
	c.pass(time.Minute)
	c.ok(c.turn(func(t *txn.Turn) error { return hostctl.FenceTried(t, "a", attempt, nil) }))
	c.fenceIs("a", "Fencing")
	c.is("web", "Unknown on a")
}

func TestAnOperatorsWordIsPutDownToThem(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("web", "1Gi", ha, "a")
	c.silence("a")
	c.pass(time.Minute)
	c.tried("a", errors.New("no route"))
	c.ok(c.turn(func(t *txn.Turn) error {
		t.As(pki.Identity{Role: pki.Admin, Name: "alice"})
		_, err := hostctl.Fence(t, &droverv1.FenceRequest{Host: "a", ConfirmOff: true})
		return err
	}))
	c.is("web", "Starting on b")
	for event := range c.state.Events(0) {
		if event.GetReason() == "Fenced" && event.GetUser() == "alice" {
			return
		}
	}
	t.Error("no event names who confirmed it")
}

func TestTheLeaderLeavesItToTheSourceToGiveUpOnAFencedTarget(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("web", "1Gi", ha, "a")
	m := c.begin("web", "b")
	c.reaches(m, "a", nodev1.Stage_STAGE_FINISH_ASKED, "no answer")
	c.silence("b")
	c.pass(time.Minute)
	c.tried("b", nil)
	c.pass(time.Hour)
	if h := control.Assignments(c.state, "a").GetHandovers()[0]; !h.GetWriteOff() || h.GetVerdict() != 0 {
		t.Fatalf("the source is told %v", h)
	}
	c.is("web", "Running on a")

	// It had heard a refusal, which the leader never did.
	c.reaches(m, "a", nodev1.Stage_STAGE_KEPT, "")
	c.pass(time.Minute)
	c.stands(m, "Failed", "stopped being ready")
	c.is("web", "Running on a")
}
