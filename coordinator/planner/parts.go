package planner

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/planner/packing"
	"github.com/drover-kvm/drover/coordinator/scheduler"
)

// The search goes by the totals of a host's CPUs, pages and devices, but a guest has to fit particular NUMA nodes. Which ones are left
// depends on the order of arrival, so an assignment is checked in the order in which its job will reserve them.

// inPinningOrder returns those of some evacuees that need particular parts of a host, in that order.
func inPinningOrder(evacuees []*evacuee) (pinned []*evacuee) {
	for _, g := range evacuees {
		if g.Demand() != nil {
			pinned = append(pinned, g)
		}
	}
	slices.SortStableFunc(pinned, func(a, b *evacuee) int { return pinning.LargestFirst(a.Demand(), b.Demand()) })
	return pinned
}

// withoutParts returns an evacuee whose host would have no node or device left for it, or nil.
func (h *assignment) withoutParts() *evacuee {
	pinned := where(inPinningOrder(h.evacuees), (*evacuee).assigned)
	targets := make([]scheduler.Host, len(pinned))
	for i, g := range pinned {
		targets[i] = g.Target()
	}
	unassign(pinned)
	var first *evacuee
	for i, g := range pinned {
		if first == nil && !g.HasParts(targets[i]) {
			first = g
		}
		g.Assign(targets[i])
	}
	return first
}

func (g *evacuee) competesForParts(other *evacuee) bool {
	return g.Demand() != nil && other.Demand() != nil && g.Target() == other.Target()
}

// ordinaryMemory returns the memory outside huge pages as a dimension of a subproblem, or nothing if no host has idle pages.
func (h *assignment) ordinaryMemory(q *subproblem) []packing.Extra {
	if !slices.ContainsFunc(q.hosts, func(host scheduler.Host) bool { return h.trial.IdlePages(host) > 0 }) {
		return nil
	}
	var extra packing.Extra
	for _, host := range q.hosts {
		extra.Free = append(extra.Free, int64(max(h.trial.Free(host).Memory-h.trial.IdlePages(host), 0)))
	}
	for _, g := range q.evacuees {
		extra.Need = append(extra.Need, int64(max(g.Size().Memory-g.Pages(), 0)))
	}
	return []packing.Extra{extra}
}
