package scheduler

import "slices"

// TryMove moves a running VM to the first of some hosts that leaves no other VM breaking a rule that it
// kept. It reports whether there was one.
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

// UndoMove undoes Shift.
func (x *Candidate) UndoMove() {
	x.Unassign()
	x.trial.Restore(x.v.name)
}

// dependency is the VMs whose required affinity or spread depends on where those with some labels are.
type dependency struct {
	selector selector
	vms      []string
}

func (t *Trial) findDependencies() []*dependency {
	dependencies, byText := []*dependency{}, map[string]*dependency{}
	for vm := range t.fleet.state.VMs() {
		add := func(s selector) {
			if byText[s.text] == nil {
				byText[s.text] = &dependency{selector: s}
				dependencies = append(dependencies, byText[s.text])
			}
			byText[s.text].vms = append(byText[s.text].vms, vm.GetMetadata().GetName())
		}
		if vm.GetStatus().GetHost() == "" {
			continue
		}
		for _, c := range affinityTermsOf(vm, labelsOf(vm)) {
			if c.required {
				add(c.selector)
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
		if w.selector.matches(labelsOf(x.v.vm)) {
			names = append(names, w.vms...)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		other := t.placed[name]
		if other == nil && slices.ContainsFunc(t.fleet.residents[name], func(r *resident) bool { return r.role == owned && r.present }) {
			other = t.Live(t.fleet.state.VM(name))
		}
		if name != x.v.name && other != nil && other.BrokenRules() == nil {
			dependents = append(dependents, other)
		}
	}
	return dependents
}
