package scheduler

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// obstacle is what the search has learnt about a possible victim. It only ever rises, so the search ends.
type obstacle int

const (
	// stuck had nowhere to go when it was last tried, so it is the first to be spared.
	stuck obstacle = iota + 1
	// fixed can be neither moved nor stopped.
	fixed
)

// planOn chooses victims as if all could be moved. Whenever one turns out not to be, it chooses again.
func (p *preemptor) planOn(h *host) (Preemption, bool) {
	leaving, lesser := p.classify(h)
	for known := map[*resident]obstacle{}; ; {
		victims, enough := p.fewestVictims(h, leaving, lesser, known)
		if !enough {
			return Preemption{}, false
		}
		if plan, valid := p.findTargets(h, leaving, victims, known); valid {
			return plan, true
		}
	}
}

// fits reports whether the VM could go to a host if some residents were gone.
func (p *preemptor) fits(h *host, gone ...*resident) bool {
	defer p.index.Add(p.index.Remove(gone...)...)
	p.v.countNeighbours()
	return p.v.firstBroken(h, isDynamic) == nil
}

// fewestVictims removes every VM of lower priority, and then puts back each one that leaves enough room.
func (p *preemptor) fewestVictims(h *host, leaving, lesser []*resident, known map[*resident]obstacle) (victims []*resident, enough bool) {
	order := slices.DeleteFunc(slices.Clone(lesser), func(r *resident) bool { return known[r] == fixed })
	slices.SortStableFunc(order, func(a, b *resident) int { return cmp.Compare(known[b], known[a]) })
	defer p.index.Add(p.index.Remove(slices.Concat(leaving, order)...)...)
	if !p.fits(h) {
		return nil, false
	}
	for _, r := range order {
		p.index.Add(r)
		if !p.fits(h) {
			victims = append(victims, p.index.Remove(r)...)
		}
	}
	return victims, true
}

// findTargets finds each victim a target, as the real migrations will: with the nomination in place and every victim
// still on the host. If it learns of a new obstacle, the plan is not valid and has to be made again.
func (p *preemptor) findTargets(h *host, leaving, victims []*resident, known map[*resident]obstacle) (plan Preemption, valid bool) {
	added := []*resident{index.NewResident(p.v.vm, h, index.Nominated, p.v.requests)}
	p.index.Add(added...)
	defer func() { p.index.Remove(added...) }()
	gone := slices.Concat(leaving, victims, added)

	plan = Preemption{Host: h.Name}
	var stopped []*droverv1.VirtualMachine
	for _, r := range slices.SortedStableFunc(slices.Values(victims), func(a, b *resident) int {
		return cmp.Compare(b.Size.Memory, a.Size.Memory)
	}) {
		vm := p.state.VM(r.Name)
		victim := Victim{VM: r.Name, priority: p.priorities[r.Rank]}
		switch arrival := p.findTarget(r, func() bool { return p.fits(h, gone...) }); {
		case arrival != nil:
			victim.Target, added = arrival.Host.Name, append(added, arrival)
		case known[r] < stuck:
			known[r] = stuck
			return plan, false
		case !disruption.MayStop(p.state, vm) || disruption.AwaitedCondition(p.state, vm) != nil || p.budgets.AgainstStop(vm, stopped...) != "":
			known[r] = fixed
			return plan, false
		default:
			stopped = append(stopped, vm)
		}
		plan.Victims = append(plan.Victims, victim)
	}
	return plan, true
}

// findTarget adds a victim to the best target on which it is no longer in the way. It returns nil if there is none.
func (p *preemptor) findTarget(r *resident, outOfTheWay func() bool) *resident {
	vm := p.state.VM(r.Name)
	if vm.GetSpec().GetEvictionStrategy() == droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART {
		return nil
	}
	v := p.subject(vm)
	targets := v.feasible()
	// Once its attempts are spent, only a VM that cannot be stopped is still tried, on hosts that are new to it.
	if failed := v.status.GetFailedTargets(); p.state.AttemptsSpent(vm, p.v.status.GetPreemptionAttempts()[r.Name]) {
		targets = slices.DeleteFunc(targets, func(h *host) bool {
			return disruption.MayStop(p.state, vm) || len(failed) == 0 || slices.Contains(failed, h.Name)
		})
	}
	for len(targets) > 0 {
		target := v.bestOf(targets)
		arrival := v.arrivalOn(target, r.Size)
		p.index.Add(arrival)
		if outOfTheWay() {
			return arrival
		}
		// It still counts against the VM's spread, and would from any host in the same domains.
		p.index.Remove(arrival)
		targets = slices.DeleteFunc(targets, func(h *host) bool {
			return !slices.ContainsFunc(p.v.spreads, func(s spread) bool { return s.DomainOf[h.Index] != s.DomainOf[target.Index] })
		})
	}
	return nil
}
