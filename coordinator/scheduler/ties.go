package scheduler

import "math"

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
	// MayBeFirst is set if it needs none near it, provided that none has a host at all.
	MayBeFirst bool
}

// Ties returns how its rules tie it to some travellers, none of which is put anywhere, and all of
// which will go to some hosts.
func (x *Candidate) Ties(candidates []*Candidate, hosts []Host) (ties []Tie) {
	x.countNeighbours()
	matching := func(s selector) (others []int) {
		for i, other := range candidates {
			if other != x && s.matches(labelsOf(other.v.vm)) {
				others = append(others, i)
			}
		}
		return others
	}
	for _, c := range affinityTermsOf(x.v.vm, labelsOf(x.v.vm)) {
		if c.exclusive {
			ties = append(ties, Tie{Others: matching(c.selector), Near: x.trial.fleet.topology(c.topologyKey).together, Bounds: func(Host) (int, int) { return 0, 0 }})
		}
	}
	for _, p := range x.v.affinities.partners {
		ties = append(ties, Tie{Others: matching(x.v.affinities.partnerSelector), Near: p.together, Bounds: p.partnerBounds, MayBeFirst: x.v.affinities.first})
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

// partnerBounds gives the bounds of a required affinity, of whose partners p has the count.
func (p perDomain) partnerBounds(h Host) (least, most int) {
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
			coming--
			if coming < 0 || !reached[domain] {
				return rise
			}
		}
	}
	return 0
}
