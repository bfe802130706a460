package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/scheduler/index"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Held is the rule that keeps others off a host while room is made on it.
const Held Rule = "held"

// maxPlans bounds how many hosts' plans are compared. They are tried in order of promise.
const maxPlans = 64

// classifyWork is what it costs to look up one resident's VM. See Fleet.Work.
const classifyWork = 40

// Preemption is a way to make room for a VM. It has no victims if those that are leaving anyway make enough.
type Preemption struct {
	Host    string
	Victims []Victim
}

// Victim is a VM that has to leave: for the target, or by being stopped if there is none.
type Victim struct {
	VM     string
	Target string

	priority int32
}

// Stops reports whether the plan stops any VM.
func (p Preemption) Stops() bool {
	return slices.ContainsFunc(p.Victims, func(v Victim) bool { return v.Target == "" })
}

// cost orders plans. Any number of migrations is better than one stop. After that, victims of lower priority are
// better, and then fewer victims.
func (p Preemption) cost() []int64 {
	const stops, migrations = 0, 2
	cost := []int64{math.MinInt64, 0, math.MinInt64, 0}
	for _, victim := range p.Victims {
		at := migrations
		if victim.Target == "" {
			at = stops
		}
		cost[at], cost[at+1] = max(cost[at], int64(victim.priority)), cost[at+1]+1
	}
	return cost
}

func (f *Fleet) priority(r index.Rank) int32 {
	return f.state.Class(&droverv1.VirtualMachine{Spec: &droverv1.VirtualMachineSpec{PriorityClassName: r.Class, Group: r.Group}}).GetValue()
}

// MayPreempt reports whether a VM's policy lets it preempt, and any VM with a host is below it.
func (f *Fleet) MayPreempt(vm *droverv1.VirtualMachine) bool {
	f.Prepare()
	class := f.state.Class(vm)
	if cmp.Or(vm.GetSpec().GetPreemptionPolicy(), class.GetPreemptionPolicy()) == droverv1.PreemptionPolicy_PREEMPTION_POLICY_NEVER {
		return false
	}
	for r := range f.index.Ranks() {
		if f.priority(r) < class.GetValue() {
			return true
		}
	}
	return false
}

// Preempt finds the cheapest way to make room for a VM that no host can take. It stays with the host that the VM is
// nominated for, unless that needs a stop and another host does not. The plan's migrations can all begin now, in order.
func (f *Fleet) Preempt(vm *droverv1.VirtualMachine) (best Preemption, found bool) {
	if !f.MayPreempt(vm) {
		return best, false
	}
	p := &preemptor{
		Fleet: f, v: f.subjectAlone(vm), budgets: f.Budgets(), priorities: map[index.Rank]int32{}, own: f.state.Class(vm).GetValue(),
	}
	for r := range f.index.Ranks() {
		p.priorities[r] = f.priority(r)
	}
	defer f.index.Add(f.index.Remove(f.index.ResidentsOf(p.v.name)...)...)

	plans := 0
	for _, h := range p.promising() {
		plan, ok := p.planOn(h)
		if !ok {
			continue
		}
		if !found || slices.Compare(plan.cost(), best.cost()) < 0 {
			best, found = plan, true
		}
		plans++
		if plans == maxPlans || len(plan.Victims) == 0 || h.Name == vm.GetStatus().GetNominatedHost() && !plan.Stops() {
			break
		}
	}
	return best, found
}

// preemptor tries things out on the fleet, and leaves it as it found it.
type preemptor struct {
	*Fleet
	v          *subject
	own        int32
	budgets    *disruption.Budgets
	priorities map[index.Rank]int32
}

// promising returns the hosts that would have room without their VMs of lower priority. Those with the lowest victims
// come first.
func (p *preemptor) promising() []*host {
	var hosts []*host
	lowest := map[*host]int64{}
	for _, h := range p.v.profile.suitable.Hosts {
		leaving, lesser := p.classify(h)
		free := h.Room
		for _, r := range slices.Concat(leaving, lesser) {
			free = free.Plus(r.Size)
		}
		switch {
		case len(leaving)+len(lesser) == 0 || !p.v.requests.FitsIn(free):
			continue
		case h.Name == p.v.status.GetNominatedHost():
			lowest[h] = math.MinInt64
		case len(leaving) > 0:
			lowest[h] = math.MinInt64 + 1
		default:
			lowest[h] = int64(p.priorities[lesser[len(lesser)-1].Rank])
		}
		hosts = append(hosts, h)
	}
	slices.SortStableFunc(hosts, func(a, b *host) int { return cmp.Compare(lowest[a], lowest[b]) })
	return hosts
}

// classify returns the residents that are leaving anyway, and those that could be made to leave. The latter are in the
// order in which to spare them: the highest priority first and then the smallest, so that few have to go.
func (p *preemptor) classify(h *host) (leaving, lesser []*resident) {
	p.index.Work += classifyWork * len(h.Residents)
	for _, r := range h.Residents {
		if r.Role == index.Departed {
			leaving = append(leaving, r)
		}
		if r.Role != index.Owned {
			continue
		}
		status := p.state.VM(r.Name).GetStatus()
		if status.GetMigration() != "" || status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING {
			leaving = append(leaving, r)
		} else if p.priorities[r.Rank] < p.own && status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING {
			lesser = append(lesser, r)
		}
	}
	slices.SortFunc(lesser, func(a, b *resident) int {
		return cmp.Or(cmp.Compare(p.priorities[b.Rank], p.priorities[a.Rank]),
			cmp.Compare(a.Size.Memory, b.Size.Memory), cmp.Compare(a.Size.CPU, b.Size.CPU), cmp.Compare(a.Name, b.Name))
	})
	return leaving, lesser
}

// HeldFor returns the VM for which room is being made on a VM's own host, unless that one outranks it. It returns "" if there is none.
func (f *Fleet) HeldFor(vm *droverv1.VirtualMachine) string {
	v := f.subjectAlone(vm)
	v.countNeighbours()
	return v.held[v.source]
}

// findHeld returns the hosts on which room is being made for other VMs. The caller has removed the nominees that this
// VM outranks.
func (v *subject) findHeld() (held map[*host]string) {
	for r := range v.fleet.index.Nominees() {
		if held == nil {
			held = map[*host]string{}
		}
		held[r.Host] = min(cmp.Or(held[r.Host], r.Name), r.Name)
	}
	return held
}

// outranked returns the nominees of lower priority. This VM may ignore them.
func (v *subject) outranked() (nominees []*resident) {
	for r := range v.fleet.index.Nominees() {
		if v.fleet.priority(r.Rank) < v.state.Class(v.vm).GetValue() {
			nominees = append(nominees, r)
		}
	}
	return nominees
}

var heldFilter = filter{
	rule:    Held,
	applies: func(v *subject) bool { return len(v.held) > 0 },
	passes:  func(v *subject, h *host) bool { return v.held[h] == "" },
	reasons: func(v *subject, h *host) []string { return one("room is being made on it for " + v.held[h]) },
	brief:   briefly("are held for another VM"),
}
