package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Sets tells which VMs are meant not to be down together: those of one group, and those that one
// selector spreads or keeps apart. A selector's set has the VMs that it matches, and those whose rule it is.
type Sets struct {
	// byAnchor has each distinct selector once. Those without an anchor are under the zero label.
	byAnchor map[label][]selector
}

// SetsOf reads the rules of all VMs.
func SetsOf(s *state.State) Sets {
	sets, seen := Sets{map[label][]selector{}}, map[string]bool{}
	for vm := range s.VMs() {
		for _, sel := range separators(vm) {
			if !seen[sel.text] {
				seen[sel.text] = true
				sets.byAnchor[sel.anchor] = append(sets.byAnchor[sel.anchor], sel)
			}
		}
	}
	return sets
}

// Of returns the sets that a VM is in, in order. Each is a phrase, such as "the VMs with app=db".
func (s Sets) Of(vm *droverv1.VirtualMachine) []string {
	own, selectors := labelsOf(vm), separators(vm)
	for _, anchor := range append(slices.Collect(own.all()), label{}) {
		for _, sel := range s.byAnchor[anchor] {
			if sel.matches(own) {
				selectors = append(selectors, sel)
			}
		}
	}
	var names []string
	for _, sel := range selectors {
		names = append(names, "the VMs with "+sel.text)
	}
	if own.group != "" {
		names = append(names, "the group "+own.group)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// separators returns the selectors of a VM's own spreads and anti-affinities, required or preferred.
func separators(vm *droverv1.VirtualMachine) (selectors []selector) {
	for _, s := range spreadsOf(vm, nil) {
		if len(s.selector.requirements) > 0 { // an empty one spreads nothing
			selectors = append(selectors, s.selector)
		}
	}
	for _, c := range affinityTermsOf(vm, labelsOf(vm)) {
		if (c.exclusive || c.weight < 0) && c.text != "" {
			selectors = append(selectors, c.selector)
		}
	}
	return selectors
}
