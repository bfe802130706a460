package scheduler

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/scheduler/summary"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// fewHosts is the most hosts whose reasons WhyNot gives in full.
const fewHosts = 32

// Candidate is a VM that a trial seeks a host for. Its methods answer for the trial as it stands when they are called.
type Candidate struct {
	trial *Trial
	v     *subject
	// arrival is nil unless it is assigned to a host.
	arrival *resident
}

// Name returns the name of the VM.
func (x *Candidate) Name() string { return x.v.name }

// Size returns the room that it takes.
func (x *Candidate) Size() quantity.Resources { return x.v.requests }

// Amounts returns the named amounts that it would take on a host, with its CPUs, pages and devices as totals.
func (x *Candidate) Amounts(h Host) state.Amounts {
	return x.v.copySpace(x.trial.fleet.index.Hosts[h]).Plus(x.v.demand.Totals())
}

// Demand returns the particular parts that it needs of a host, or nil.
func (x *Candidate) Demand() *pinning.Demand { return x.v.demand }

// HasParts reports whether a host has those left. The candidate must not be assigned.
func (x *Candidate) HasParts(h Host) bool {
	return partsFilter.passes(x.v, x.trial.fleet.index.Hosts[h])
}

// Pages returns the part of its Size that is in huge pages.
func (x *Candidate) Pages() quantity.Bytes { return x.v.pages }

// Target returns the host that it is assigned to, or Nowhere.
func (x *Candidate) Target() Host {
	if x.arrival == nil {
		return Nowhere
	}
	return numberOf(x.arrival.Host)
}

// Assign counts the candidate on a host, in place of any that it was assigned to.
func (x *Candidate) Assign(h Host) {
	x.Unassign()
	if h != Nowhere {
		f := x.trial.fleet
		x.arrival = x.v.arrivalOn(f.index.Hosts[h], x.v.requests)
		x.trial.placed[x.v.name] = x
		f.index.Add(x.arrival)
	}
}

// Unassign undoes Assign.
func (x *Candidate) Unassign() {
	if x.arrival != nil {
		x.trial.fleet.index.Remove(x.arrival)
		x.arrival = nil
		delete(x.trial.placed, x.v.name)
	}
}

func (x *Candidate) countNeighbours() {
	if f := x.trial.fleet; x.arrival != nil {
		defer f.index.Add(f.index.Remove(x.arrival)...)
	}
	x.v.countNeighbours()
}

func numbersOf(hosts []*host) []Host {
	numbers := make([]Host, len(hosts))
	for i, h := range hosts {
		numbers[i] = Host(h.Index)
	}
	return numbers
}

// Suitable returns the hosts in service that could take it if there were no other VMs. Its own host may be among them.
func (x *Candidate) Suitable() []Host {
	return numbersOf(x.v.passing(func(f *filter) bool { return f == &closedFilter }))
}

// Shape is equal only for candidates that the same hosts suit.
type Shape struct{ profile *profile }

// Shape returns its shape.
func (x *Candidate) Shape() Shape { return Shape{x.v.profile} }

// DependsOnOtherVMs reports whether it has a rule that may come to be met when other VMs arrive: a spread or an
// affinity.
func (x *Candidate) DependsOnOtherVMs() bool {
	x.countNeighbours()
	return spreadFilter.applies(x.v) || affinityFilter.applies(x.v)
}

// Feasible returns, in order, the hosts that can take it.
func (x *Candidate) Feasible() []Host {
	x.countNeighbours()
	return numbersOf(x.v.feasible())
}

// Possible is Feasible without the rules that other VMs' arrival could satisfy.
func (x *Candidate) Possible() []Host {
	x.countNeighbours()
	return numbersOf(x.v.passing(func(f *filter) bool { return f != &spreadFilter && f != &affinityFilter }))
}

// Best returns the host that a placement would choose, or Nowhere, and how many it chose from.
func (x *Candidate) Best() (best Host, choices int) {
	x.countNeighbours()
	hosts := x.v.feasible()
	return numberOf(x.v.bestOf(hosts)), len(hosts)
}

// FirstFeasible returns a host that can take it, or Nowhere. It searches from a given host on, and wraps around.
func (x *Candidate) FirstFeasible(from Host) Host {
	x.countNeighbours()
	candidates, passes := x.v.profile.suitable.Hosts, x.v.dynamicTest()
	first, _ := slices.BinarySearchFunc(candidates, from, func(h *host, from Host) int { return cmp.Compare(Host(h.Index), from) })
	for i := range candidates {
		if h := candidates[(first+i)%len(candidates)]; passes(h) {
			return numberOf(h)
		}
	}
	return Nowhere
}

// Rank sorts hosts from Feasible, the best first.
func (x *Candidate) Rank(hosts []Host) {
	if len(hosts) == 0 {
		return
	}
	candidates, score := make([]*host, len(hosts)), map[Host]int64{}
	for i, h := range hosts {
		candidates[i] = x.trial.fleet.index.Hosts[h]
	}
	for i, total := range x.v.totals(candidates, func(Rule, []int64) {}) {
		score[hosts[i]] = total
	}
	slices.SortStableFunc(hosts, func(a, b Host) int { return cmp.Compare(score[b], score[a]) })
}

// Preferences compares a host with its source by its preferred rules. The result is positive if the host is better.
func (x *Candidate) Preferences(h Host) (gain int64) {
	x.countNeighbours()
	pair, ratings := []*host{x.trial.fleet.index.Hosts[h], x.v.source}, make([]int64, 2)
	for _, s := range scores {
		if s.weight >= preference && s.applies(x.v) {
			s.rate(x.v, pair, ratings)
			gain += s.weight * (ratings[0] - ratings[1])
		}
	}
	return gain
}

// Objections returns what keeps it from a host.
func (x *Candidate) Objections(h Host) []*droverv1.Reason {
	x.countNeighbours()
	return x.v.reasons(x.trial.fleet.index.Hosts[h], anyFilter)
}

// Fits reports whether a host can take it.
func (x *Candidate) Fits(h Host) bool {
	x.countNeighbours()
	return x.v.firstBroken(x.trial.fleet.index.Hosts[h], anyFilter) == nil
}

// isPlacement is true of the rules that a running VM can come to break, as labels change and others move.
func isPlacement(f *filter) bool {
	return f == &selectorFilter || f == &nodeAffinityFilter || f == &aggregateFilter || f == &traitFilter || f == &spreadFilter ||
		f == &affinityFilter || f == &antiAffinityFilter
}

// BrokenRules returns the placement rules that it breaks on its target or, if it has none, on its own host.
func (x *Candidate) BrokenRules() []*droverv1.Reason {
	x.countNeighbours()
	if x.arrival != nil {
		return x.v.reasons(x.arrival.Host, isPlacement)
	}
	return x.v.reasons(x.v.source, isPlacement)
}

// WhyNot says in a line why no host takes it, and by which rules.
func (x *Candidate) WhyNot() string {
	x.countNeighbours()
	f := x.trial.fleet
	if len(x.v.feasible()) > 0 {
		return "wherever it went, it would break another VM's rules"
	}
	if len(f.index.Hosts) > fewHosts {
		return x.v.countRejections()
	}
	rejected := slices.DeleteFunc(x.v.rejections(anyFilter), func(r *droverv1.Rejection) bool { return f.closed[f.index.Host(r.GetHost())] })
	for _, rejection := range rejected {
		// Load is beside the point on a host that could never have it.
		if h := f.index.Host(rejection.GetHost()); h != x.v.source && x.v.firstBroken(h, isStatic) != nil {
			rejection.Reasons = x.v.reasons(h, isStatic)
		}
	}
	var rules []string
	for _, filter := range filters {
		name := string(filter.rule)
		if filter.rule != CurrentHost && !slices.Contains(rules, name) && slices.ContainsFunc(rejected, filter.rule.Rejects) {
			rules = append(rules, name)
		}
	}
	for _, row := range hazard.List(nil) {
		if slices.ContainsFunc(rejected, Rule(row.GetName()).Rejects) {
			rules = append(rules, row.GetName())
		}
	}
	if len(rules) == 0 {
		return "no other host would be in service"
	}
	_, noun, _ := strings.Cut(spelling.Count(len(rules), "rule"), " ")
	return "the " + noun + " " + spelling.Some(rules, len(rules)) + " " + summary.Of(rejected)
}
