package planner

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/planner/packing"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const nowhere = scheduler.Nowhere

// The budgets of a search. The first takes about a second to use up.
const (
	thorough packing.Effort = 100_000_000
	quick    packing.Effort = 10_000_000
)

// evacuee is a VM that has to find another host.
type evacuee struct {
	*scheduler.Candidate
	vm *droverv1.VirtualMachine
	// cold is set if it moves by a stop and a start. mayGoCold is set if it will do so should it find no live target.
	cold, mayGoCold bool
	// stopPenalty puts it ahead of others of its priority.
	stopPenalty stopPenalty
	// tier is 0 for the most important.
	tier int

	// possible has the hosts that could take it if no other evacuee were in the way.
	possible []scheduler.Host
	// related has the evacuees that it has a rule about, or that have one about it.
	related         []*evacuee
	dependsOnOthers bool
	// choices is how many hosts its target was the best of, or 0 if the search chose the target.
	choices int
}

// stopPenalty says how bad it is to stop an evacuee, apart from its priority.
type stopPenalty int64

const (
	noPenalty stopPenalty = iota
	// underBudget is under a budget that does not let all of its evacuees be stopped.
	underBudget
	unstoppable
)

// tactic is what a search tries first. Each finds assignments that the others miss.
type tactic struct {
	// roomFirst begins with the evacuees that fit nowhere, and makes room for them before the others take it.
	roomFirst bool
	// coldFirst plans a restart for every evacuee that allows one, and turns those into migrations afterwards.
	coldFirst bool
}

func (g *evacuee) assigned() bool { return g.Target() != nowhere }

// assignment finds hosts for a set of evacuees together. They have been taken off their own hosts in the trial.
//
// An assignment is valid if no evacuee breaks a rule once all have arrived. Every method leaves it valid.
type assignment struct {
	state    *state.State
	trial    *scheduler.Trial
	evacuees []*evacuee
	tactic
	// mayMakeRoom allows shifts, which are other hosts' VMs that move to make room.
	mayMakeRoom bool
	shifts      []shift
	budget      packing.Effort
}

// solve gives every evacuee a host. If it cannot, it assigns as many of each tier as it can without cost to a higher
// tier.
func (h *assignment) solve() droverv1.Evacuation {
	tiers := h.rank()
	flexible := where(h.evacuees, func(g *evacuee) bool { return g.mayGoCold })
	for _, g := range flexible {
		if h.coldFirst || len(g.Suitable()) == 0 {
			h.planRestart(g)
		}
	}
	defer h.preferLive(flexible)
	h.findOptions()
	if h.roomFirst {
		h.assignByTier(tiers)
		return h.verdict(packing.GaveUp)
	}
	h.assignGreedily(h.evacuees, largestFirst)
	result := packing.Found
	for waiting := h.waiting(tiers); len(waiting) > 0 && result == packing.Found; waiting = h.waiting(tiers) {
		result = h.repack(waiting, func(int, int) int { return 0 })
	}
	if result != packing.Found && h.overfull() {
		result = packing.Impossible
	}

	h.budget = max(h.budget/4, 2*quick)
	switch {
	case result != packing.Found || slices.ContainsFunc(h.evacuees, func(g *evacuee) bool { return !g.assigned() && g.mayGoCold }):
		h.assignByTier(tiers)
	default:
		h.makeRoomForAll(h.evacuees)
	}
	return h.verdict(result)
}

// preferLive turns planned restarts back into live migrations where that is possible.
func (h *assignment) preferLive(evacuees []*evacuee) {
	for _, g := range where(evacuees, func(g *evacuee) bool { return h.coldFirst && g.cold && g.assigned() }) {
		cold, target := g.Candidate, g.Target()
		g.Unassign()
		g.Candidate = h.trial.Live(g.vm)
		if best, _ := g.Best(); g.Fits(target) {
			g.Assign(target)
		} else {
			g.Assign(best)
		}
		g.cold = !g.assigned() || !h.valid()
		if g.cold {
			g.Unassign()
			g.Candidate = cold
			g.Assign(target)
		}
	}
}

// verdict says whether the evacuation is full. result is that of the search for a full one.
func (h *assignment) verdict(result packing.Result) droverv1.Evacuation {
	switch {
	case !slices.ContainsFunc(h.evacuees, func(g *evacuee) bool { return !g.assigned() }):
		return droverv1.Evacuation_EVACUATION_FULL
	case result == packing.GaveUp && !slices.ContainsFunc(h.evacuees, func(g *evacuee) bool { return !g.assigned() && len(g.possible) == 0 }):
		return droverv1.Evacuation_EVACUATION_UNDECIDED
	default:
		return droverv1.Evacuation_EVACUATION_IMPOSSIBLE
	}
}

// rank sorts the evacuees into tiers, and returns how many there are.
func (h *assignment) rank() (tiers int) {
	importance := func(g *evacuee) int64 {
		return int64(h.state.Class(g.vm).GetValue())*int64(unstoppable+1) + int64(g.stopPenalty)
	}
	slices.SortStableFunc(h.evacuees, func(a, b *evacuee) int { return cmp.Compare(importance(b), importance(a)) })
	for i, g := range h.evacuees {
		if i == 0 || importance(g) != importance(h.evacuees[i-1]) {
			tiers++
		}
		g.tier = tiers - 1
	}
	return tiers
}

func (h *assignment) planRestart(g *evacuee) {
	g.Candidate = h.trial.Cold(g.vm)
	g.cold = true
	g.mayGoCold = false
}

// findOptions works out the possible hosts of each evacuee, and which evacuees are related.
func (h *assignment) findOptions() {
	defer unassign(h.evacuees)()
	for _, g := range h.evacuees {
		g.possible = g.Possible()
		g.dependsOnOthers = g.DependsOnOtherVMs()
		g.related = nil
	}
	hosts, candidates := h.hostsOf(h.evacuees), candidatesOf(h.evacuees)
	for _, g := range h.evacuees {
		for _, tie := range g.Ties(candidates, hosts) {
			for _, i := range tie.Others {
				g.related, h.evacuees[i].related = append(g.related, h.evacuees[i]), append(h.evacuees[i].related, g)
			}
			g.possible = slices.DeleteFunc(g.possible, func(host scheduler.Host) bool { return !attainable(tie, host) })
		}
	}
}

func attainable(tie scheduler.Tie, host scheduler.Host) bool {
	least, most := tie.Bounds(host)
	return most >= 0 && (least <= len(tie.Others) || tie.MayBeFirst)
}

func candidatesOf(evacuees []*evacuee) []*scheduler.Candidate {
	candidates := make([]*scheduler.Candidate, len(evacuees))
	for i, g := range evacuees {
		candidates[i] = g.Candidate
	}
	return candidates
}

// hostsOf returns the hosts that are possible for any of the evacuees.
func (h *assignment) hostsOf(evacuees []*evacuee) (hosts []scheduler.Host) {
	seen := make([]bool, h.trial.Size())
	for _, g := range evacuees {
		for _, host := range g.possible {
			if !seen[host] {
				seen[host], hosts = true, append(hosts, host)
			}
		}
	}
	return hosts
}

// unassign takes evacuees off their new hosts, and returns how to put them back as they were.
func unassign(evacuees []*evacuee) (undo func()) {
	were := make([]scheduler.Host, len(evacuees))
	for i, g := range evacuees {
		were[i] = g.Target()
		g.Unassign()
	}
	return func() {
		for i, g := range evacuees {
			g.Assign(were[i])
		}
	}
}

func where(evacuees []*evacuee, chosen func(*evacuee) bool) []*evacuee {
	return slices.DeleteFunc(slices.Clone(evacuees), func(g *evacuee) bool { return !chosen(g) })
}

// waiting returns the evacuees of the first few tiers that have no host yet but could have one, the least important
// first.
func (h *assignment) waiting(below int) []*evacuee {
	waiting := where(h.evacuees, func(g *evacuee) bool { return g.tier < below && !g.assigned() && len(g.possible) > 0 })
	slices.Reverse(waiting)
	return waiting
}

func smallestFirst(a, b *evacuee) int {
	return cmp.Or(cmp.Compare(a.Size().Memory, b.Size().Memory), cmp.Compare(a.Size().CPU, b.Size().CPU))
}

func largestFirst(a, b *evacuee) int {
	return cmp.Or(cmp.Compare(len(a.possible), len(b.possible)), smallestFirst(b, a))
}

// assignGreedily gives each unassigned evacuee the host that a placement would choose. Most drains need nothing more.
func (h *assignment) assignGreedily(evacuees []*evacuee, order func(a, b *evacuee) int) {
	evacuees = where(evacuees, func(g *evacuee) bool { return !g.assigned() && len(g.possible) > 0 })
	slices.SortStableFunc(evacuees, order)
	undo := unassign(evacuees)
	for progress := true; progress; {
		progress = false
		for _, g := range evacuees {
			if !g.assigned() {
				var best scheduler.Host
				best, g.choices = g.Best()
				g.Assign(best)
				progress = progress || g.assigned()
			}
		}
	}
	for breaker := h.ruleBreaker(); breaker != nil; breaker = h.ruleBreaker() {
		if !slices.Contains(evacuees, breaker) {
			// A new arrival has made an evacuee that was assigned earlier break a rule.
			i := slices.IndexFunc(evacuees, func(g *evacuee) bool {
				return g.assigned() && (slices.Contains(breaker.related, g) || g.competesForParts(breaker))
			})
			if i < 0 {
				undo()
				return
			}
			breaker = evacuees[i]
		}
		breaker.Unassign()
	}
}

// ruleBreaker returns an evacuee that makes the assignment invalid, or nil.
func (h *assignment) ruleBreaker() *evacuee {
	for _, g := range slices.Backward(h.evacuees) {
		if g.assigned() && g.dependsOnOthers && g.BrokenRules() != nil {
			return g
		}
	}
	return h.withoutParts()
}

func (h *assignment) valid() bool { return h.ruleBreaker() == nil }

// arrivals returns the assigned evacuees in the order in which to move them. As far as possible, each meets its rules
// when it arrives.
func (h *assignment) arrivals() (order []*evacuee) {
	left, hosts := where(h.evacuees, (*evacuee).assigned), map[*evacuee]scheduler.Host{}
	for _, g := range left {
		hosts[g] = g.Target()
	}
	unassign(left)
	for len(left) > 0 {
		i := slices.IndexFunc(left, func(g *evacuee) bool { return g.dependsOnOthers && g.Fits(hosts[g]) })
		if i < 0 {
			i = max(slices.IndexFunc(left, func(g *evacuee) bool { return !g.dependsOnOthers }), 0)
		}
		if next := left[i]; next.Demand() != nil {
			i = slices.Index(left, inPinningOrder(where(left, func(g *evacuee) bool { return hosts[g] == hosts[next] }))[0])
		}
		left[i].Assign(hosts[left[i]])
		order, left = append(order, left[i]), slices.Delete(left, i, i+1)
	}
	return order
}

// assignByTier starts afresh, and does its best for each tier before it looks at the next.
func (h *assignment) assignByTier(tiers int) {
	unassign(h.evacuees)
	for tier := range tiers {
		peers := where(h.evacuees, func(g *evacuee) bool { return g.tier == tier })
		if h.roomFirst {
			h.makeRoomForAll(where(peers, func(g *evacuee) bool { return len(g.possible) == 0 }))
		}
		h.fill(tier, peers)
		h.makeRoomForAll(peers)
		if cold := where(peers, func(g *evacuee) bool { return !g.assigned() && g.mayGoCold }); len(cold) > 0 {
			for _, g := range cold {
				h.planRestart(g)
			}
			h.findOptions()
			h.fill(tier, peers)
		}
	}
}

// fill assigns as many evacuees of a tier as it can, while keeping as many of each higher tier assigned.
func (h *assignment) fill(tier int, peers []*evacuee) {
	fresh := where(peers, func(g *evacuee) bool { return !g.assigned() })
	h.assignGreedily(fresh, largestFirst)
	if most := len(where(fresh, (*evacuee).assigned)); most < len(fresh) {
		unassign(fresh)
		h.assignGreedily(fresh, smallestFirst)
		if len(where(fresh, (*evacuee).assigned)) <= most {
			unassign(fresh)
			h.assignGreedily(fresh, largestFirst)
		}
	}
	oneMore := func(t, unassigned int) int {
		switch {
		case t < tier:
			return unassigned
		case t == tier:
			return unassigned - 1
		default:
			return packing.Limit
		}
	}
	for waiting := h.waiting(tier + 1); len(waiting) > 0 && waiting[0].tier == tier; waiting = h.waiting(tier + 1) {
		if h.repack(waiting, oneMore) != packing.Found {
			return
		}
	}
}
