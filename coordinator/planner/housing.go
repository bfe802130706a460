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
	// unstoppable puts it ahead of others of its priority.
	unstoppable bool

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

func (g *guest) housed() bool { return g.At() != nowhere }

// housing finds hosts for guests, all together. They have been taken off their own.
//
// A housing is sound if the guests can arrive one after another, each by the rules of placement, and
// none breaks a rule once all have. Between its steps, it always is.
type housing struct {
	state  *state.State
	trial  *scheduler.Trial
	guests []*guest
	// mayMakeRoom allows shifts, which are other hosts' VMs that move to make room.
	mayMakeRoom bool
	shifts      []shift
	budget      packing.Effort
}

// solve houses every guest, or else as many of each tier as it can without cost to a higher one.
func (h *housing) solve() droverv1.Evacuation {
	tiers := h.rank()
	for _, g := range h.guests {
		if g.mayGoCold && len(g.Suitable()) == 0 {
			h.goCold(g)
		}
	}
	h.survey()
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
		if g.unstoppable {
			return 2*int64(h.state.Class(g.vm).GetValue()) + 1
		}
		return 2 * int64(h.state.Class(g.vm).GetValue())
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
	g.Traveller, g.cold, g.mayGoCold = h.trial.Cold(g.vm), true, false
}

// survey works out what is open to each guest, and whom it is tied to.
func (h *housing) survey() {
	defer unseat(h.guests)()
	for _, g := range h.guests {
		g.possible, g.fussy, g.mates = g.Possible(), g.Fussy(), nil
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
	for _, culprit := h.arrivals(); culprit != nil; _, culprit = h.arrivals() {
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

// arrivals returns an order in which the housed guests can arrive, or a guest that makes the housing unsound.
func (h *housing) arrivals() (order []*guest, culprit *guest) {
	order = where(h.guests, func(g *guest) bool { return g.housed() && !g.fussy })
	fussy := where(h.guests, func(g *guest) bool { return g.housed() && g.fussy })
	hosts := map[*guest]scheduler.Host{}
	for _, g := range fussy {
		if hosts[g] = g.At(); g.Broken() != nil {
			return nil, g
		}
	}
	defer unseat(fussy)()
	for left := slices.Clone(fussy); len(left) > 0; {
		i := slices.IndexFunc(left, func(g *guest) bool { return g.Fits(hosts[g]) })
		if i < 0 {
			return nil, left[len(left)-1]
		}
		left[i].Put(hosts[left[i]])
		order, left = append(order, left[i]), slices.Delete(left, i, i+1)
	}
	return order, nil
}

func (h *housing) sound() bool {
	_, culprit := h.arrivals()
	return culprit == nil
}

// houseByTier starts again, and lets each tier have what it can before the next is looked at.
func (h *housing) houseByTier(tiers int) {
	unseat(h.guests)
	for tier := range tiers {
		peers := where(h.guests, func(g *guest) bool { return g.tier == tier })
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
		if h.seat(fresh, smallestFirst); len(where(fresh, (*guest).housed)) <= most {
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
