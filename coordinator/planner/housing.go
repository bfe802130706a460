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

// guest is a VM that has to find another host.
type guest struct {
	*scheduler.Traveller
	vm *droverv1.VirtualMachine
	// cold is set if it goes by a stop and a start, and mayGoCold if it will should it find no live target.
	cold, mayGoCold bool
	// shelter puts it ahead of others of its priority.
	shelter shelter

	// tier is 0 for the most important.
	tier int
	// possible has the hosts that could take it if no other guest were in the way.
	possible []scheduler.Host
	// mates have a rule about it, or it about them.
	mates []*guest
	fussy bool
	// choices is how many hosts its own was the best of, or 0 if the search chose it.
	choices int
}

// shelter is what speaks against stopping a guest.
type shelter int64

const (
	exposed shelter = iota
	// budgeted is under a budget that does not let all of its guests be stopped.
	budgeted
	unstoppable
)

// tactic is what a search tries first. Each finds housings that the others miss.
type tactic struct {
	// roomFirst makes room for the guests that have no host at all before the others take it.
	roomFirst bool
	// coldFirst seeks hosts for all that may go cold as if they did.
	coldFirst bool
}

func (g *guest) housed() bool { return g.At() != nowhere }

// housing finds hosts for guests, all together. They have been taken off their own.
//
// A housing is sound if no guest breaks a rule once all have arrived. Between its steps, it always is.
type housing struct {
	state  *state.State
	trial  *scheduler.Trial
	guests []*guest
	tactic
	// mayMakeRoom allows shifts, which are other hosts' VMs that move to make room.
	mayMakeRoom bool
	shifts      []shift
	budget      packing.Effort
}

// solve houses every guest, or else as many of each tier as it can without cost to a higher one.
func (h *housing) solve() droverv1.Evacuation {
	tiers := h.rank()
	flexible := where(h.guests, func(g *guest) bool { return g.mayGoCold })
	for _, g := range flexible {
		if h.coldFirst || len(g.Suitable()) == 0 {
			h.goCold(g)
		}
	}
	defer h.warmUp(flexible)
	h.survey()
	if h.roomFirst {
		h.houseByTier(tiers)
		return h.verdict(packing.GaveUp)
	}
	h.seat(h.guests, largestFirst)
	result := packing.Found
	for waiting := h.waiting(tiers); len(waiting) > 0 && result == packing.Found; waiting = h.waiting(tiers) {
		result = h.repack(waiting, func(int, int) int { return 0 })
	}
	if result != packing.Found && h.overfull() {
		result = packing.Impossible
	}

	h.budget = max(h.budget/4, 2*quick)
	switch {
	case result != packing.Found || slices.ContainsFunc(h.guests, func(g *guest) bool { return !g.housed() && g.mayGoCold }):
		h.houseByTier(tiers)
	default:
		h.rescue(h.guests)
	}
	return h.verdict(result)
}

// warmUp lets those migrate after all that can, to where they were to start or elsewhere.
func (h *housing) warmUp(guests []*guest) {
	for _, g := range where(guests, func(g *guest) bool { return h.coldFirst && g.cold && g.housed() }) {
		cold, target := g.Traveller, g.At()
		g.Take()
		g.Traveller = h.trial.Live(g.vm)
		if best, _ := g.Best(); g.Fits(target) {
			g.Put(target)
		} else {
			g.Put(best)
		}
		g.cold = !g.housed() || !h.sound()
		if g.cold {
			g.Take()
			g.Traveller = cold
			g.Put(target)
		}
	}
}

// verdict takes the result of the search for all of the guests.
func (h *housing) verdict(result packing.Result) droverv1.Evacuation {
	switch {
	case !slices.ContainsFunc(h.guests, func(g *guest) bool { return !g.housed() }):
		return droverv1.Evacuation_EVACUATION_FULL
	case result == packing.GaveUp && !slices.ContainsFunc(h.guests, func(g *guest) bool { return !g.housed() && len(g.possible) == 0 }):
		return droverv1.Evacuation_EVACUATION_UNDECIDED
	default:
		return droverv1.Evacuation_EVACUATION_IMPOSSIBLE
	}
}

// rank sorts the guests into tiers, and returns how many there are.
func (h *housing) rank() (tiers int) {
	importance := func(g *guest) int64 {
		return int64(h.state.Class(g.vm).GetValue())*int64(unstoppable+1) + int64(g.shelter)
	}
	slices.SortStableFunc(h.guests, func(a, b *guest) int { return cmp.Compare(importance(b), importance(a)) })
	for i, g := range h.guests {
		if i == 0 || importance(g) != importance(h.guests[i-1]) {
			tiers++
		}
		g.tier = tiers - 1
	}
	return tiers
}

func (h *housing) goCold(g *guest) {
	g.Traveller = h.trial.Cold(g.vm)
	g.cold = true
	g.mayGoCold = false
}

// survey works out what is open to each guest, and whom it is tied to.
func (h *housing) survey() {
	defer unseat(h.guests)()
	for _, g := range h.guests {
		g.possible = g.Possible()
		g.fussy = g.Fussy()
		g.mates = nil
	}
	hosts, travellers := h.hostsOf(h.guests), travellersOf(h.guests)
	for _, g := range h.guests {
		for _, tie := range g.Ties(travellers, hosts) {
			for _, i := range tie.Others {
				g.mates, h.guests[i].mates = append(g.mates, h.guests[i]), append(h.guests[i].mates, g)
			}
			g.possible = slices.DeleteFunc(g.possible, func(host scheduler.Host) bool { return !attainable(tie, host) })
		}
	}
}

func attainable(tie scheduler.Tie, host scheduler.Host) bool {
	least, most := tie.Bounds(host)
	return most >= 0 && (least <= len(tie.Others) || tie.Founder)
}

func travellersOf(guests []*guest) []*scheduler.Traveller {
	travellers := make([]*scheduler.Traveller, len(guests))
	for i, g := range guests {
		travellers[i] = g.Traveller
	}
	return travellers
}

// hostsOf returns the hosts that are possible for any of the guests.
func (h *housing) hostsOf(guests []*guest) (hosts []scheduler.Host) {
	seen := make([]bool, h.trial.Size())
	for _, g := range guests {
		for _, host := range g.possible {
			if !seen[host] {
				seen[host], hosts = true, append(hosts, host)
			}
		}
	}
	return hosts
}

// unseat takes guests off their new hosts, and returns how to put them back as they were.
func unseat(guests []*guest) (reseat func()) {
	were := make([]scheduler.Host, len(guests))
	for i, g := range guests {
		were[i] = g.At()
		g.Take()
	}
	return func() {
		for i, g := range guests {
			g.Put(were[i])
		}
	}
}

func where(guests []*guest, chosen func(*guest) bool) []*guest {
	return slices.DeleteFunc(slices.Clone(guests), func(g *guest) bool { return !chosen(g) })
}

// waiting returns the guests above a tier that have no host and might have, the lowest first.
func (h *housing) waiting(below int) []*guest {
	waiting := where(h.guests, func(g *guest) bool { return g.tier < below && !g.housed() && len(g.possible) > 0 })
	slices.Reverse(waiting)
	return waiting
}

func smallestFirst(a, b *guest) int {
	return cmp.Or(cmp.Compare(a.Size().Memory, b.Size().Memory), cmp.Compare(a.Size().CPU, b.Size().CPU))
}

func largestFirst(a, b *guest) int {
	return cmp.Or(cmp.Compare(len(a.possible), len(b.possible)), smallestFirst(b, a))
}

// seat gives each guest that has none the host that a placement would. That is all that most drains need.
func (h *housing) seat(guests []*guest, order func(a, b *guest) int) {
	guests = where(guests, func(g *guest) bool { return !g.housed() && len(g.possible) > 0 })
	slices.SortStableFunc(guests, order)
	undo := unseat(guests)
	for progress := true; progress; {
		progress = false
		for _, g := range guests {
			if !g.housed() {
				var best scheduler.Host
				best, g.choices = g.Best()
				g.Put(best)
				progress = progress || g.housed()
			}
		}
	}
	for culprit := h.culprit(); culprit != nil; culprit = h.culprit() {
		if !slices.Contains(guests, culprit) {
			// One that was housed before is upset, by a newcomer among its mates.
			i := slices.IndexFunc(guests, func(g *guest) bool { return g.housed() && slices.Contains(culprit.mates, g) })
			if i < 0 {
				undo()
				return
			}
			culprit = guests[i]
		}
		culprit.Take()
	}
}

// culprit returns a guest that makes the housing unsound, or nil.
func (h *housing) culprit() *guest {
	for _, g := range slices.Backward(h.guests) {
		if g.housed() && g.fussy && g.Broken() != nil {
			return g
		}
	}
	return nil
}

func (h *housing) sound() bool { return h.culprit() == nil }

// arrivals returns the housed guests in an order in which, as far as can be, each meets its rules when it arrives.
func (h *housing) arrivals() (order []*guest) {
	left, hosts := where(h.guests, (*guest).housed), map[*guest]scheduler.Host{}
	for _, g := range left {
		hosts[g] = g.At()
	}
	for unseat(left); len(left) > 0; {
		i := slices.IndexFunc(left, func(g *guest) bool { return g.fussy && g.Fits(hosts[g]) })
		if i < 0 {
			i = max(slices.IndexFunc(left, func(g *guest) bool { return !g.fussy }), 0)
		}
		left[i].Put(hosts[left[i]])
		order, left = append(order, left[i]), slices.Delete(left, i, i+1)
	}
	return order
}

// houseByTier starts again, and lets each tier have what it can before the next is looked at.
func (h *housing) houseByTier(tiers int) {
	unseat(h.guests)
	for tier := range tiers {
		peers := where(h.guests, func(g *guest) bool { return g.tier == tier })
		if h.roomFirst {
			h.rescue(where(peers, func(g *guest) bool { return len(g.possible) == 0 }))
		}
		h.fill(tier, peers)
		h.rescue(peers)
		if cold := where(peers, func(g *guest) bool { return !g.housed() && g.mayGoCold }); len(cold) > 0 {
			for _, g := range cold {
				h.goCold(g)
			}
			h.survey()
			h.fill(tier, peers)
		}
	}
}

// fill houses as many of a tier as it can, and no fewer of the higher ones than there are.
func (h *housing) fill(tier int, peers []*guest) {
	fresh := where(peers, func(g *guest) bool { return !g.housed() })
	h.seat(fresh, largestFirst)
	if most := len(where(fresh, (*guest).housed)); most < len(fresh) {
		unseat(fresh)
		h.seat(fresh, smallestFirst)
		if len(where(fresh, (*guest).housed)) <= most {
			unseat(fresh)
			h.seat(fresh, largestFirst)
		}
	}
	oneMore := func(t, unhoused int) int {
		switch {
		case t < tier:
			return unhoused
		case t == tier:
			return unhoused - 1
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
