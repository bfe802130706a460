package scheduler

import "slices"

// Shift moves a running VM to the first of some hosts that leaves no other VM breaking a rule that it
// kept. It reports whether there was one.
func (x *Traveller) Shift(hosts ...Host) bool {
	if len(hosts) == 0 {
		return false
	}
	watchers := x.watchers()
	x.trial.Vacate(x.v.name, x.v.source.Name)
	for _, h := range hosts {
		x.Put(h)
		if !slices.ContainsFunc(watchers, func(other *Traveller) bool { return other.Broken() != nil }) {
			return true
		}
	}
	x.Unshift()
	return false
}

// Unshift undoes Shift.
func (x *Traveller) Unshift() {
	x.Take()
	x.trial.Restore(x.v.name)
}

// watch is the VMs whose required affinity or spread depends on where those with some labels are.
type watch struct {
	selector selector
	vms      []string
}

func (t *Trial) findWatches() []*watch {
	watches, byText := []*watch{}, map[string]*watch{}
	for vm := range t.fleet.state.VMs() {
		add := func(s selector) {
			if byText[s.text] == nil {
				byText[s.text] = &watch{selector: s}
				watches = append(watches, byText[s.text])
			}
			byText[s.text].vms = append(byText[s.text].vms, vm.GetMetadata().GetName())
		}
		if vm.GetStatus().GetHost() == "" {
			continue
		}
		for _, c := range claimsOf(vm, labelsOf(vm)) {
			if c.needed {
				add(c.selector)
			}
		}
		for _, s := range spreadsOf(vm, t.fleet.state.Group(vm)) {
			if !s.soft {
				add(s.selector)
			}
		}
	}
	return watches
}

// watchers returns the other VMs that keep their rules now, and that its move could make break them.
func (x *Traveller) watchers() (watchers []*Traveller) {
	t := x.trial
	if t.watches == nil {
		t.watches = t.findWatches()
	}
	var names []string
	for _, w := range t.watches {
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
		if name != x.v.name && other != nil && other.Broken() == nil {
			watchers = append(watchers, other)
		}
	}
	return watchers
}
