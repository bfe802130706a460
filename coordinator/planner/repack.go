package planner

import (
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/planner/packing"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
)

// subproblem is the part of an assignment that one search rearranges.
type subproblem struct {
	evacuees []*evacuee
	hosts    []scheduler.Host
	// partial is set if something that bears on it did not fit into a packing.Problem. A search of it
	// can then prove nothing.
	partial bool
}

// subproblemFor collects what stands between some evacuees and a host: their possible hosts, the evacuees that are
// related to them or assigned to those hosts, and so on.
func (h *assignment) subproblemFor(waiting []*evacuee) *subproblem {
	q := &subproblem{evacuees: slices.Clone(waiting[:min(len(waiting), packing.Limit/2)])}
	admit := func(g *evacuee) {
		if len(g.possible) == 0 || slices.Contains(q.evacuees, g) {
			return
		}
		if len(q.evacuees) == packing.Limit {
			q.partial = true
			return
		}
		q.evacuees = append(q.evacuees, g)
		if g.assigned() {
			q.open(g.Target())
		}
	}
	q.grow(0, h, admit)
	for _, g := range waiting {
		next := len(q.evacuees)
		admit(g)
		q.grow(next, h, admit)
	}
	return q
}

// grow admits the evacuees that are related to the subproblem's, or compete with them for a host. It begins at an
// index.
func (q *subproblem) grow(from int, h *assignment, admit func(*evacuee)) {
	for i := from; i < len(q.evacuees); i++ {
		g := q.evacuees[i]
		for _, related := range g.related {
			admit(related)
		}
		// Where there are too many hosts, each evacuee gets a share of them.
		hosts := g.possible
		if len(hosts) > packing.Limit {
			hosts, q.partial = roomiest(h.trial, hosts, packing.Limit/8), true
		}
		for _, host := range hosts {
			q.open(host)
		}
		for _, other := range h.evacuees {
			if other.assigned() && slices.Contains(q.hosts, other.Target()) {
				admit(other)
			}
		}
	}
}

func (q *subproblem) open(host scheduler.Host) {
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

// repack searches for an assignment that includes more of the waiting evacuees, and applies it. spare is given the
// number of a tier that have no host now, and returns how many may be left without one.
func (h *assignment) repack(waiting []*evacuee, spare func(tier, unassigned int) int) packing.Result {
	q := h.subproblemFor(waiting)
	h.budget -= packing.Effort(len(q.evacuees) * h.trial.Size() * 8)
	if h.budget <= 0 {
		return packing.GaveUp
	}
	limits := make([]int, h.evacuees[len(h.evacuees)-1].tier+1)
	for _, g := range where(q.evacuees, func(g *evacuee) bool { return !g.assigned() }) {
		limits[g.tier]++
	}
	for tier, unassigned := range limits {
		limits[tier] = spare(tier, unassigned)
	}

	undo := unassign(q.evacuees)
	problem := h.problemOf(q)
	problem.Spare, problem.Accept = limits, func(p packing.Packing) bool {
		q.apply(p)
		if h.valid() {
			return true
		}
		// Another order of arrival might have had the nodes.
		q.partial = q.partial || h.withoutParts() != nil
		return false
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
		for _, g := range q.evacuees {
			g.choices = 0
		}
		return result
	case q.partial:
		result = packing.GaveUp
	}
	undo()
	return result
}

func (q *subproblem) apply(p packing.Packing) {
	for i, g := range q.evacuees {
		switch {
		case p[i] == packing.Out:
			g.Unassign()
		case g.Target() != q.hosts[p[i]]:
			g.Assign(q.hosts[p[i]])
		}
	}
}

// problemOf describes a subproblem whose evacuees are unassigned.
func (h *assignment) problemOf(q *subproblem) (p packing.Problem) {
	for _, host := range q.hosts {
		p.Bins = append(p.Bins, h.trial.Free(host))
	}
	candidates := candidatesOf(q.evacuees)
	for i, g := range q.evacuees {
		possible := g.Possible()
		item := packing.Item{Size: g.Size(), Tier: g.tier, Bins: q.bins(func(host scheduler.Host) bool {
			_, found := slices.BinarySearch(possible, host)
			return found
		})}
		for _, tie := range g.Ties(candidates, q.hosts) {
			item.Bins &= q.bins(func(host scheduler.Host) bool { return attainable(tie, host) })
			if len(tie.Others) > 0 {
				p.Ties = append(p.Ties, q.tieOf(i, tie))
			}
		}
		p.Items = append(p.Items, item)
	}
	p.Extras = append(h.extrasOf(q), h.ordinaryMemory(q)...)
	return p
}

func (q *subproblem) bins(chosen func(scheduler.Host) bool) (bins packing.Set) {
	for b, host := range q.hosts {
		if chosen(host) {
			bins |= packing.Only(b)
		}
	}
	return bins
}

func (q *subproblem) tieOf(item int, given scheduler.Tie) packing.Tie {
	tie := packing.Tie{Item: item, MayBeFirst: given.MayBeFirst}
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

// overfull reports whether the evacuees together need more than their possible hosts have free. That proves an
// assignment of any size impossible.
func (h *assignment) overfull() bool {
	defer unassign(h.evacuees)()
	var needed, free quantity.Resources
	for _, g := range h.evacuees {
		needed = needed.Plus(g.Size())
	}
	for _, host := range h.hostsOf(h.evacuees) {
		free = free.Plus(h.trial.Free(host).AtMost(needed))
	}
	return !needed.FitsIn(free)
}

// extrasOf returns the named amounts that a subproblem's evacuees need, such as space in pools.
func (h *assignment) extrasOf(q *subproblem) (extras []packing.Extra) {
	needs := map[state.AmountName][]int64{}
	for i, g := range q.evacuees {
		// It needs the same of every host of which it needs anything.
		some := slices.IndexFunc(q.hosts, func(host scheduler.Host) bool { return len(g.Amounts(host)) > 0 })
		if some < 0 {
			continue
		}
		for name, need := range g.Amounts(q.hosts[some]) {
			if needs[name] == nil {
				needs[name] = make([]int64, len(q.evacuees))
			}
			needs[name][i] = need
		}
	}
	for _, name := range slices.Sorted(maps.Keys(needs)) {
		extra := packing.Extra{Need: needs[name]}
		for _, host := range q.hosts {
			extra.Free = append(extra.Free, h.trial.Left(host, name))
		}
		extras = append(extras, extra)
	}
	return extras
}
