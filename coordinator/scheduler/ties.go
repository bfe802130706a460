package scheduler

import (
	"math"
	"slices"
)

// Tie is one of a traveller's rules, as it bears on other travellers: how many of them may be near it.
// A tie lets a search see early what the filters would refuse. It never refuses what they would pass.
type Tie struct {
	// Others are indexes into the travellers that were given.
	Others []int
	// Near reports whether another, on its host, counts for this one on its own.
	Near func(own, others Host) bool
	// Bounds are how many must and may be near it on a host.
	Bounds func(Host) (least, most int)
	// Lead, if it is set, is by how many those near it may outnumber those near another host.
	Lead func(own, other Host) int
	// Founder is set if it needs none near it, provided that none has a host at all.
	Founder bool
}

// Ties returns how its rules tie it to some travellers, none of which is put anywhere, and all of
// which will go to some hosts.
func (x *Traveller) Ties(travellers []*Traveller, hosts []Host) (ties []Tie) {
	x.lookAround()
	matching := func(s selector) (others []int) {
		for i, other := range travellers {
			if other != x && s.matches(labelsOf(other.v.vm)) {
				others = append(others, i)
			}
		}
		return others
	}
	for _, c := range claimsOf(x.v.vm, labelsOf(x.v.vm)) {
		if c.exclusive {
			ties = append(ties, Tie{Others: matching(c.selector), Near: x.trial.fleet.topology(c.topologyKey).together, Bounds: func(Host) (int, int) { return 0, 0 }})
		}
	}
	for _, p := range x.v.company.partners {
		ties = append(ties, Tie{Others: matching(x.v.company.sought), Near: p.together, Bounds: p.wanting, Founder: x.v.company.first})
	}
	for _, s := range x.v.spreads {
		switch {
		case s.soft:
		case len(s.selector.requirements) == 0:
			ties = append(ties, s.tie(nil, hosts))
		default:
			ties = append(ties, s.tie(matching(s.selector), hosts))
		}
	}
	return ties
}

func (t *topology) together(a, b Host) bool {
	return t.domainOf[a] != noDomain && t.domainOf[a] == t.domainOf[b]
}

// wanting gives the bounds of a required affinity, of whose partners p has the count.
func (p perDomain) wanting(h Host) (least, most int) {
	switch domain := p.domainOf[h]; {
	case domain == noDomain:
		return 0, -1
	case p.n[domain] == 0:
		return 1, math.MaxInt
	default:
		return 0, math.MaxInt
	}
}

func (s spread) tie(others []int, hosts []Host) Tie {
	rise := s.rise(len(others), hosts)
	return Tie{
		Others: others,
		Near:   func(own, others Host) bool { return s.hosts[others] && s.together(own, others) },
		Bounds: func(h Host) (least, most int) {
			if domain := s.domainOf[h]; domain != noDomain {
				return 0, int(s.most) + rise - int(s.n[domain])
			}
			return 0, -1
		},
		Lead: func(own, other Host) int {
			if s.domainOf[own] == noDomain || !s.hosts[other] {
				return math.MaxInt
			}
			return int(s.most-s.least) + int(s.n[s.domainOf[other]]-s.n[s.domainOf[own]])
		},
	}
}

// rise returns the most that the count of the emptiest domain can go up by, when that many VMs come to the hosts.
func (s spread) rise(coming int, hosts []Host) (rise int) {
	reached := make([]bool, len(s.n))
	for _, h := range hosts {
		if s.hosts[h] {
			reached[s.domainOf[h]] = true
		}
	}
	for ; s.enoughDomains(); rise++ {
		for _, domain := range s.domains {
			if int(s.n[domain]-s.least) > rise {
				continue
			}
			if coming--; coming < 0 || !reached[domain] {
				return rise
			}
		}
	}
	return 0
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

// Shift moves a running VM to the first of some hosts that leaves no other VM breaking a rule that it
// kept. It reports whether there was one.
func (x *Traveller) Shift(hosts ...Host) bool {
	if len(hosts) == 0 {
		return false
	}
	watchers := x.watchers()
	x.trial.Vacate(x.v.name, x.v.source.Name)
	for _, h := range hosts {
		if x.Put(h); !slices.ContainsFunc(watchers, func(other *Traveller) bool { return other.Broken() != nil }) {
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
