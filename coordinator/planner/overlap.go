package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Overlap is a set of which a wave would have more VMs down at once than the maintenance allows.
type Overlap struct {
	// Set is a phrase from disruption.Sets.
	Set string
	// Stopped has the VMs that the wave stops, and Hosts the hosts that they are on.
	Stopped, Hosts []string
	// Awaited has the VMs that were down before the wave, and will start again by themselves.
	Awaited []string
	// Held has those that cannot, as they wait for a host that stays cordoned.
	Held []string
}

// Unavoidable reports whether one host alone has all of the VMs, so that no choice of waves parts them.
func (o Overlap) Unavoidable() bool { return len(o.Hosts) == 1 && len(o.Awaited)+len(o.Held) == 0 }

func (o Overlap) String() string {
	stopped, hosts := spelling.Some(o.Stopped, 5), spelling.Some(o.Hosts, 5)
	switch {
	case len(o.Held) > 0:
		return fmt.Sprintf("Of %s, %s cannot be stopped while a cordoned host keeps %s down", o.Set, stopped, spelling.Some(o.Held, 5))
	case len(o.Awaited) > 0:
		return fmt.Sprintf("Of %s, %s must run again before this wave stops %s", o.Set, spelling.Some(o.Awaited, 5), stopped)
	case o.Unavoidable():
		return fmt.Sprintf("Of %s, %s alone has %s, which will be down together", o.Set, hosts, stopped)
	default:
		return fmt.Sprintf("Of %s, %s on %s would be down together", o.Set, stopped, hosts)
	}
}

// Returning reports whether a VM is down, or going down, and is meant to run again. One that has
// never found a host is not, or it would hold up maintenance for ever.
func Returning(vm *droverv1.VirtualMachine) bool {
	switch vm.GetStatus().GetPhase() {
	case droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING:
		return state.Wanted(vm)
	case droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING, droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING:
		return state.Wanted(vm) && vm.GetStatus().GetEviction() != nil
	default:
		return false
	}
}

// outage is a VM that is down and is meant to run again.
type outage struct {
	// host is the one that evicted it, if any did.
	host string
	// sameHost is set if it can start nowhere else.
	sameHost bool
}

func (o outage) held(s *state.State) bool { return o.sameHost && cordoned(s.Host(o.host)) }

func cordoned(h *state.Host) bool { return h != nil && h.Object.GetSpec().GetUnschedulable() }

// outages counts what is down of each set, as the waves go by.
type outages struct {
	sets disruption.Sets
	// limit is how many VMs of a set may be down at once.
	limit int
	down  map[string]outage
}

func outagesOf(s *state.State, limit int) outages {
	o := outages{disruption.SetsOf(s), max(limit, 1), map[string]outage{}}
	for vm := range s.VMs() {
		if e := vm.GetStatus().GetEviction(); Returning(vm) && o.sets.Of(vm) != nil {
			o.down[vm.GetMetadata().GetName()] = outage{e.GetHost(), e.GetStep() == droverv1.EvictionStep_EVICTION_STEP_RESTART}
		}
	}
	return o
}

// causedBy returns the VMs of sets that some steps stop, and that are to run again.
func (o outages) causedBy(s *state.State, steps []*droverv1.Step) map[string]outage {
	caused := map[string]outage{}
	for _, step := range steps {
		if vm := s.VM(step.GetVm()); object.Stops(step) && vm != nil && state.Wanted(vm) && o.sets.Of(vm) != nil {
			strategy := s.EvictionPolicy(vm).GetEvictionStrategy()
			caused[step.GetVm()] = outage{step.GetSource(), strategy != relocateStrategy && strategy != noPolicy}
		}
	}
	return caused
}

// overlaps returns the sets that the steps on some hosts take over the limit.
func (o outages) overlaps(s *state.State, hosts []string, steps []*droverv1.Step) (overlaps []Overlap) {
	caused, bySet := o.causedBy(s, steps), map[string]*Overlap{}
	for vm := range caused {
		for _, set := range o.sets.Of(s.VM(vm)) {
			bySet[set] = &Overlap{Set: set}
		}
	}
	if len(bySet) == 0 {
		return nil
	}
	all := maps.Clone(o.down)
	maps.Copy(all, caused)
	for _, vm := range slices.Sorted(maps.Keys(all)) {
		for _, set := range o.sets.Of(s.VM(vm)) {
			switch overlap, out := bySet[set], all[vm]; {
			case overlap == nil:
			case slices.Contains(hosts, out.host):
				overlap.Stopped = append(overlap.Stopped, vm)
				overlap.Hosts = append(overlap.Hosts, out.host)
			case out.held(s):
				overlap.Held = append(overlap.Held, vm)
			default:
				overlap.Awaited = append(overlap.Awaited, vm)
			}
		}
	}
	for _, set := range slices.Sorted(maps.Keys(bySet)) {
		overlap := *bySet[set]
		if len(overlap.Stopped)+len(overlap.Awaited)+len(overlap.Held) <= o.limit {
			continue
		}
		if len(overlap.Stopped)+len(overlap.Held) <= o.limit {
			overlap.Held = nil // waiting for the others is enough
		}
		overlap.Hosts = slices.Compact(slices.Sorted(slices.Values(overlap.Hosts)))
		overlaps = append(overlaps, overlap)
	}
	return overlaps
}

// leavesHeld reports whether some steps stop a VM of a set that does not start again after the wave.
func (o outages) leavesHeld(s *state.State, steps []*droverv1.Step) bool {
	for _, out := range o.causedBy(s, steps) {
		if out.held(s) {
			return true
		}
	}
	return false
}

// pass goes on to s, the state after a wave with these steps. Whatever can start again has by then.
func (o outages) pass(s *state.State, steps []*droverv1.Step) {
	maps.Copy(o.down, o.causedBy(s, steps))
	maps.DeleteFunc(o.down, func(_ string, out outage) bool { return !out.held(s) })
}
