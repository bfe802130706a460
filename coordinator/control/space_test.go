package control_test

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// withLocalDisks runs a VM on a for each size, in GiB, of a local disk. The other hosts' pools have that much free.
func withLocalDisks(t *testing.T, free []string, sizes ...uint64) *cluster {
	c := ranked(t, slices.Repeat([]string{"64Gi"}, 1+len(free))...)
	givePool := func(host, free string) {
		c.facts[host].Pools = []*droverv1.Pool{{Name: "own", Id: host, Local: true, Free: free}}
		c.report(host, new(nodev1.Report))
	}
	givePool("a", "1Ti")
	for i, size := range sizes {
		name := fmt.Sprint("vm", i)
		c.ok(c.apply(vm(name, "1Gi", "disks: [{pool: own, volume: "+name+", size: 1Ti}]")))
		seen := &nodev1.Observation{Uid: c.state.VM(name).GetMetadata().GetUid(), Generation: 1, State: domainRunning}
		seen.PoolSizes = map[string]uint64{"own": size << 30}
		c.report("a", &nodev1.Report{Vms: []*nodev1.Observation{seen}})
		c.is(name, "Running on a")
	}
	for i, space := range free {
		givePool(string(rune('b'+i)), space)
	}
	return c
}

func (c *cluster) reservedSpace(host string, wantGiB int64) {
	c.Helper()
	if got := c.state.Host(host).UsedAmounts[state.PoolSpace("own")]; got != wantGiB<<30 {
		c.Fatalf("%s has %d bytes of its pool reserved, want %d GiB", host, got, wantGiB)
	}
}

func TestAMigrationReservesTheSpaceForItsDisks(t *testing.T) {
	c := withLocalDisks(t, []string{"150Gi"}, 100, 100)
	c.begin("vm0", "b")
	c.reservedSpace("b", 100)
	_, err := c.migrate("vm1", "b")
	c.refused(err, apierror.NoFeasibleHost, "its pool own has 150Gi free, other moves have reserved 102400 MiB of that")
	c.ends("vm0", false)
	c.reservedSpace("b", 0)
	c.begin("vm1", "b")
}

func TestADrainDoesNotSendTwoDisksIntoTheSpaceForOne(t *testing.T) {
	c := withLocalDisks(t, []string{"150Gi"}, 100, 100)
	c.drain(nil, "a")
	c.reservedSpace("b", 100)
	if moves := len(slices.Collect(c.state.ActiveMigrations())); moves != 1 {
		t.Fatalf("%d migrations have begun", moves)
	}
	c.facts["b"].Pools[0].Free = "50Gi" // as its agent reports once the copy is done
	c.cooperate()
	c.drainIs("Blocked", "would be stopped")
	c.reservedSpace("b", 0)
}

func TestADrainSearchesForAWayToFitTheDisks(t *testing.T) {
	// Only 60+40 on b and 50+30 on c fit.
	c := withLocalDisks(t, []string{"100Gi", "80Gi"}, 30, 60, 40, 50)
	c.configure("evictionPolicy: {}, migrationLimits: {perSource: 1}")
	c.drain(nil, "a")
	c.reservedSpace("b", 100)
	c.reservedSpace("c", 80)
	c.cooperate()
	c.drainIs("Succeeded", "4 VMs moved")
}

func TestTheStateRefusesToOverbookAPool(t *testing.T) {
	c := withLocalDisks(t, []string{"150Gi"}, 100)
	second := proto.CloneOf(c.begin("vm0", "b"))
	second.Metadata = &droverv1.ObjectMeta{Name: "second"}
	write := &storev1.Write{Kind: state.KindMigration, Name: "second", Object: object.Wrap(second)}
	_, err := c.state.Clone().Apply(&storev1.Command{Writes: []*storev1.Write{write}}, nil)
	c.refused(err, apierror.NoFeasibleHost, "pool/own")
}

func TestAnOlderAgentsPoolIsNotCountedTwice(t *testing.T) {
	c := withLocalDisks(t, []string{"250Gi"}, 100, 100)
	c.facts["b"].Level = uint32(version.Platform)
	c.report("b", new(nodev1.Report))
	c.begin("vm0", "b")
	c.facts["b"].Pools[0].Free = "190Gi" // 60Gi of the copy have arrived
	c.report("b", new(nodev1.Report))
	c.begin("vm1", "b")
}
