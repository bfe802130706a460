package disruption

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
	"github.com/drover-kvm/drover/coordinator/state"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Sets tells which VMs are meant not to be down together: those of one group, and those that one
// selector spreads or keeps apart. A selector's set has the VMs that it matches, and those whose rule it is.
type Sets struct {
	// byAnchor has each distinct selector once. Those without an anchor are under the zero label.
	byAnchor map[selector.Label][]selector.Selector
}

// SetsOf reads the rules of all VMs.
func SetsOf(s *state.State) Sets {
	sets, seen := Sets{map[selector.Label][]selector.Selector{}}, map[string]bool{}
	for vm := range s.VMs() {
		for _, sel := range separators(vm) {
			if !seen[sel.String()] {
				seen[sel.String()] = true
				sets.byAnchor[sel.Anchor()] = append(sets.byAnchor[sel.Anchor()], sel)
			}
		}
	}
	return sets
}

// Of returns the sets that a VM is in, in order. Each is a phrase, such as "the VMs with app=db".
func (s Sets) Of(vm *droverv1.VirtualMachine) []string {
	own, selectors := selector.LabelsOf(vm), separators(vm)
	for _, anchor := range append(slices.Collect(own.All()), selector.Label{}) {
		for _, sel := range s.byAnchor[anchor] {
			if sel.Matches(own) {
				selectors = append(selectors, sel)
			}
		}
	}
	var names []string
	for _, sel := range selectors {
		names = append(names, "the VMs with "+sel.String())
	}
	if group := vm.GetSpec().GetGroup(); group != "" {
		names = append(names, "the group "+group)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// separators returns the selectors of a VM's own spreads and anti-affinities, required or preferred.
func separators(vm *droverv1.VirtualMachine) (selectors []selector.Selector) {
	for _, c := range vm.GetSpec().GetTopologySpreadConstraints() {
		spread := selector.New(c.GetLabelSelector(), selector.LabelsOf(vm), c.GetMatchLabelKeys(), nil)
		if spread.HasRequirements() { // an empty one spreads nothing
			selectors = append(selectors, spread)
		}
	}
	for _, c := range index.TermsOf(vm) {
		if (c.Exclusive || c.Weight < 0) && c.Selector.String() != "" {
			selectors = append(selectors, c.Selector)
		}
	}
	return selectors
}
