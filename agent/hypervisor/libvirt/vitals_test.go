package libvirt

import (
	"testing"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/go-cmp/cmp"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

func TestCountersAreReadInTheTypesThatLibvirtSends(t *testing.T) {
	var stats []virt.TypedParam
	for name, count := range map[string]uint32{"vcpu.maximum": 2, "block.count": 1, "net.count": 1} {
		stats = append(stats, virt.TypedParam{Field: name, Value: *virt.NewTypedParamValueUint(count)})
	}
	for name, value := range map[string]uint64{
		"balloon.last-update": 1000, "vcpu.0.time": 3e9, "vcpu.0.delay": 1e9, "vcpu.1.time": 2e9,
		"block.0.rd.reqs": 1, "block.0.wr.reqs": 2, "net.0.tx.pkts": 4, "net.0.rx.pkts": 8,
	} {
		stats = append(stats, virt.TypedParam{Field: name, Value: *virt.NewTypedParamValueUllong(value)})
	}
	var got hypervisor.Vitals
	readCounters(stats, &got)
	want := hypervisor.Vitals{
		BalloonAnswer: 1000, Requests: 7, VCPUs: []hypervisor.VCPUTime{{Ran: 3 * time.Second, Waited: time.Second}, {Ran: 2 * time.Second}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
