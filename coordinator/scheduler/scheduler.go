// Package scheduler chooses hosts: a VM's first, and the targets of its migrations.
//
// Every host is passed through the filters, and those that are left are ranked by the scores. The
// same two lists answer placement, migration, explanation and dry runs, so they cannot disagree.
// A filter decides without allocating, and words its reasons only when someone asks. The package
// only proposes: state.Apply checks the room again when it commits a choice.
package scheduler

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Rule is the name of a filter, as explanations give it.
type Rule string

// Rejects reports whether the rule is among the reasons for a rejection.
func (r Rule) Rejects(rejection *droverv1.Rejection) bool {
	return slices.ContainsFunc(rejection.GetReasons(), func(reason *droverv1.Reason) bool { return Rule(reason.GetRule()) == r })
}

// filter is a rule that a host must pass.
type filter struct {
	rule   Rule
	nature nature
	passes func(*subject, *state.Host) bool
	// reasons is called for a host that does not pass. Each is a clause about it: "it is cordoned".
	reasons func(*subject, *state.Host) []string
}

// nature says whether a filter's verdict is expected to last.
type nature bool

const (
	// lasting rules say where a VM belongs. They narrow its baseline, and measure its mobility.
	lasting nature = true
	// passing rules are about load, cordons and outages, and do neither.
	passing nature = false
)

var filters = []filter{
	currentHostFilter,
	readyFilter,
	cordonFilter,
	unsettledFilter,
	resourcesFilter,
	vcpusFilter,
	selectorFilter,
	cpuFilter,
	vetoFilter,
	acceleratorFilter,
	machineFilter,
	uuidFilter,
	storageFilter,
	networkFilter,
}

// score rates a feasible host from 0 to maxScore.
type score struct {
	weight int64
	rate   func(*subject, *state.Host) int64
}

const maxScore = 1000

var scores = []score{
	{weight: 1, rate: leastAllocated},
	// More than the rest together: a target that has failed is the last resort.
	{weight: 10, rate: notFailedBefore},
}

func (v *subject) feasible(h *state.Host) bool {
	for i := range filters {
		if !filters[i].passes(v, h) {
			return false
		}
	}
	return true
}

func (v *subject) admits(h *state.Host) bool {
	for i := range filters {
		if filters[i].nature == lasting && !filters[i].passes(v, h) {
			return false
		}
	}
	return true
}

func (v *subject) score(h *state.Host) (total int64) {
	for _, s := range scores {
		total += s.weight * s.rate(v, h)
	}
	return total
}

// best returns nil if no host is feasible. Among equals it takes the first by name.
func (v *subject) best() (best *state.Host) {
	var bestScore int64
	for h := range v.state.Hosts() {
		if !v.feasible(h) {
			continue
		}
		if score := v.score(h); best == nil || score > bestScore {
			best, bestScore = h, score
		}
	}
	return best
}

func (v *subject) reasons(h *state.Host) []*droverv1.Reason { return v.broken(filters, h) }

func (v *subject) broken(rules []filter, h *state.Host) []*droverv1.Reason {
	var reasons []*droverv1.Reason
	for _, f := range rules {
		if f.passes(v, h) {
			continue
		}
		for _, message := range f.reasons(v, h) {
			reasons = append(reasons, &droverv1.Reason{Rule: string(f.rule), Message: message})
		}
		if f.rule == CurrentHost {
			break // the rest would judge the VM against itself
		}
	}
	return reasons
}

// Target returns the best host to migrate a running VM to, or nil.
func Target(s *state.State, vm *droverv1.VirtualMachine) *state.Host { return newSubject(s, vm).best() }

// Judge returns every reason why a VM cannot go to one host.
func Judge(s *state.State, vm *droverv1.VirtualMachine, h *state.Host) []*droverv1.Reason {
	return newSubject(s, vm).reasons(h)
}

// Explain judges every host: as a target for a VM that has a host, and otherwise as its first.
func Explain(s *state.State, vm *droverv1.VirtualMachine) *droverv1.Explanation {
	v := newSubject(s, vm)
	explanation := new(droverv1.Explanation)
	scored := map[string]int64{}
	for h := range s.Hosts() {
		if reasons := v.reasons(h); len(reasons) > 0 {
			explanation.Rejected = append(explanation.Rejected, &droverv1.Rejection{Host: h.Name, Reasons: reasons})
		} else {
			explanation.Feasible, scored[h.Name] = append(explanation.Feasible, h.Name), v.score(h)
		}
	}
	slices.SortStableFunc(explanation.GetFeasible(), func(a, b string) int { return cmp.Compare(scored[b], scored[a]) })
	return explanation
}

func one(reason string) []string { return []string{reason} }
