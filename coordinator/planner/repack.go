package planner

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/planner/packing"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/pkg/quantity"
)

// quarter is the part of a housing that one search rearranges.
type quarter struct {
	guests []*guest
	hosts  []scheduler.Host
	// partial is set if something that bears on it did not fit into a packing.Problem. A search of it
	// can then prove nothing.
	partial bool
}

// quarterOf gathers what stands between some guests and a host: their mates and hosts, the guests on
// those hosts, and so on.
func (h *housing) quarterOf(waiting []*guest) *quarter {
	q := &quarter{guests: slices.Clone(waiting[:min(len(waiting), packing.Limit/2)])}
	admit := func(g *guest) {
		if len(g.possible) == 0 || slices.Contains(q.guests, g) {
			return
		}
		if len(q.guests) == packing.Limit {
			q.partial = true
			return
		}
		q.guests = append(q.guests, g)
		if g.housed() {
			q.open(g.At())
		}
	}
	q.grow(0, h, admit)
	for _, g := range waiting {
		next := len(q.guests)
		admit(g)
		q.grow(next, h, admit)
	}
	return q
}

// grow admits the mates and the rivals of the quarter's guests, from an index on.
func (q *quarter) grow(from int, h *housing, admit func(*guest)) {
	for i := from; i < len(q.guests); i++ {
		g := q.guests[i]
		for _, mate := range g.mates {
			admit(mate)
		}
		// Where there are too many hosts, each guest gets a share of them.
		hosts := g.possible
		if len(hosts) > packing.Limit {
			hosts, q.partial = roomiest(h.trial, hosts, packing.Limit/8), true
		}
		for _, host := range hosts {
			q.open(host)
		}
		for _, other := range h.guests {
			if other.housed() && slices.Contains(q.hosts, other.At()) {
				admit(other)
			}
		}
	}
}

func (q *quarter) open(host scheduler.Host) {
	switch {
	case slices.Contains(q.hosts, host):
	case len(q.hosts) == packing.Limit:
		q.partial = true
	default:
		q.hosts = append(q.hosts, host)
	}
}

// roomiest returns the n hosts with the most free memory.
func roomiest(trial *scheduler.Trial, hosts []scheduler.Host, n int) (best []scheduler.Host) {
	for _, host := range hosts {
		i := len(best)
		for i > 0 && trial.Free(best[i-1]).Memory < trial.Free(host).Memory {
			i--
		}
		if i < n {
			best = slices.Insert(best, i, host)[:min(len(best)+1, n)]
		}
	}
	return best
}

// repack searches for a housing that has more of the waiting guests, and applies it. Given how many of
// a tier have no host, spare says how many may be left without.
func (h *housing) repack(waiting []*guest, spare func(tier, unhoused int) int) packing.Result {
	q := h.quarterOf(waiting)
	h.budget -= packing.Effort(len(q.guests) * h.trial.Size() * 8)
	if h.budget <= 0 {
		return packing.GaveUp
	}
	limits := make([]int, h.guests[len(h.guests)-1].tier+1)
	for _, g := range where(q.guests, func(g *guest) bool { return !g.housed() }) {
		limits[g.tier]++
	}
	for tier, unhoused := range limits {
		limits[tier] = spare(tier, unhoused)
	}

	reseat := unseat(q.guests)
	problem := h.problemOf(q)
	problem.Spare, problem.Accept = limits, func(p packing.Packing) bool {
		q.apply(p)
		return h.sound()
	}
	allowed := h.budget
	if q.partial {
		allowed = min(allowed, quick/2)
	}
	h.budget -= allowed
	_, result := packing.Solve(problem, &allowed)
	h.budget += allowed

	switch {
	case result == packing.Found:
		for _, g := range q.guests {
			g.choices = 0
		}
		return result
	case q.partial:
		result = packing.GaveUp
	}
	reseat()
	return result
}

func (q *quarter) apply(p packing.Packing) {
	for i, g := range q.guests {
		switch {
		case p[i] == packing.Out:
			g.Take()
		case g.At() != q.hosts[p[i]]:
			g.Put(q.hosts[p[i]])
		}
	}
}

// problemOf describes a quarter whose guests are unseated.
func (h *housing) problemOf(q *quarter) (p packing.Problem) {
	for _, host := range q.hosts {
		p.Bins = append(p.Bins, h.trial.Free(host))
	}
	travellers := travellersOf(q.guests)
	for i, g := range q.guests {
		possible := g.Possible()
		item := packing.Item{Size: g.Size(), Tier: g.tier, Bins: q.bins(func(host scheduler.Host) bool {
			_, found := slices.BinarySearch(possible, host)
			return found
		})}
		for _, tie := range g.Ties(travellers, q.hosts) {
			item.Bins &= q.bins(func(host scheduler.Host) bool { return attainable(tie, host) })
			if len(tie.Others) > 0 {
				p.Ties = append(p.Ties, q.tieOf(i, tie))
			}
		}
		p.Items = append(p.Items, item)
	}
	return p
}

func (q *quarter) bins(chosen func(scheduler.Host) bool) (bins packing.Set) {
	for b, host := range q.hosts {
		if chosen(host) {
			bins |= packing.Only(b)
		}
	}
	return bins
}

func (q *quarter) tieOf(item int, given scheduler.Tie) packing.Tie {
	tie := packing.Tie{Item: item, Founder: given.Founder}
	for _, other := range given.Others {
		tie.Others |= packing.Only(other)
	}
	for _, own := range q.hosts {
		least, most := given.Bounds(own)
		in := packing.Neighbourhood{Bins: q.bins(func(other scheduler.Host) bool { return given.Near(own, other) }), Least: least, Most: most}
		for b := 0; given.Lead != nil && b < len(q.hosts); b++ {
			in.Lead = append(in.Lead, given.Lead(own, q.hosts[b]))
		}
		tie.In = append(tie.In, in)
	}
	return tie
}

// overfull reports whether the guests need more than all of their hosts have. It is the one proof
// that holds for a housing of any size.
func (h *housing) overfull() bool {
	defer unseat(h.guests)()
	var needed, free quantity.Resources
	for _, g := range h.guests {
		needed = needed.Plus(g.Size())
	}
	for _, host := range h.hostsOf(h.guests) {
		free = free.Plus(h.trial.Free(host).AtMost(needed))
	}
	return !needed.FitsIn(free)
}
