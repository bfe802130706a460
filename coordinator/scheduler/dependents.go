package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
)

// TryMove moves a running VM to the first of some hosts on which it makes no other VM break a rule. It reports whether
// there was such a host.
func (x *Candidate) TryMove(hosts ...Host) bool {
	if len(hosts) == 0 {
		return false
	}
	dependents := x.dependents()
	x.trial.Vacate(x.v.name, x.v.source.Name)
	for _, h := range hosts {
		x.Assign(h)
		if !slices.ContainsFunc(dependents, func(other *Candidate) bool { return other.BrokenRules() != nil }) {
			return true
		}
	}
	x.UndoMove()
	return false
}

// UndoMove undoes TryMove.
func (x *Candidate) UndoMove() {
	x.Unassign()
	x.trial.Restore(x.v.name)
}

// dependency lists the VMs whose required affinity or spread depends on where the VMs that a selector matches are.
type dependency struct {
	selector selector.Selector
	vms      []string
}

func (t *Trial) findDependencies() []*dependency {
	dependencies, byText := []*dependency{}, map[string]*dependency{}
	for vm := range t.fleet.state.VMs() {
		add := func(s selector.Selector) {
			if byText[s.String()] == nil {
				byText[s.String()] = &dependency{selector: s}
				dependencies = append(dependencies, byText[s.String()])
			}
			byText[s.String()].vms = append(byText[s.String()].vms, vm.GetMetadata().GetName())
		}
		if vm.GetStatus().GetHost() == "" {
			continue
		}
		for _, c := range index.TermsOf(vm) {
			if c.Required {
				add(c.Selector)
			}
		}
		for _, s := range spreadsOf(vm, t.fleet.state.Group(vm)) {
			if !s.soft {
				add(s.selector)
			}
		}
	}
	return dependencies
}

// dependents returns the other VMs that keep their rules now, and that its move could make break them.
func (x *Candidate) dependents() (dependents []*Candidate) {
	t := x.trial
	if t.dependencies == nil {
		t.dependencies = t.findDependencies()
	}
	var names []string
	for _, w := range t.dependencies {
		if w.selector.Matches(selector.LabelsOf(x.v.vm)) {
			names = append(names, w.vms...)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		other := t.placed[name]
		if other == nil && slices.ContainsFunc(t.fleet.index.ResidentsOf(name), func(r *resident) bool {
			return r.Role == index.Owned && r.Present()
		}) {
			other = t.Live(t.fleet.state.VM(name))
		}
		if name != x.v.name && other != nil && other.BrokenRules() == nil {
			dependents = append(dependents, other)
		}
	}
	return dependents
}
