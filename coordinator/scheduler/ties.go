package scheduler

import (
	"math"

	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
)

// Tie is one of a candidate's rules as it bears on other candidates: how many of them must, and may, be near it. It
// lets a search see early what the filters would refuse, and never refuses what they would pass.
type Tie struct {
	// Others are indexes into the candidates that were given.
	Others []int
	// Near reports whether a candidate on one host counts for this candidate on another.
	Near func(own, others Host) bool
	// Bounds are how many must and may be near it on a host.
	Bounds func(Host) (least, most int)
	// Lead, if it is set, is by how many those near it may outnumber those near another host.
	Lead func(own, other Host) int
	// MayBeFirst waives the lower bound while none of the others has a host.
	MayBeFirst bool
}

// Ties returns how the candidate's rules tie it to other candidates. None of those may be assigned yet, and all will go
// to the given hosts.
func (x *Candidate) Ties(candidates []*Candidate, hosts []Host) (ties []Tie) {
	x.countNeighbours()
	matching := func(s selector.Selector) (others []int) {
		for i, other := range candidates {
			if other != x && s.Matches(selector.LabelsOf(other.v.vm)) {
				others = append(others, i)
			}
		}
		return others
	}
	for _, c := range index.TermsOf(x.v.vm) {
		if c.Exclusive {
			ties = append(ties, Tie{
				Others: matching(c.Selector), Near: sameDomain(x.trial.fleet.index.Topology(c.TopologyKey)),
				Bounds: func(Host) (int, int) { return 0, 0 },
			})
		}
	}
	for _, p := range x.v.affinities.partners {
		ties = append(ties, Tie{
			Others: matching(x.v.affinities.partnerSelector), Near: sameDomain(p.Topology), Bounds: partnerBounds(p),
			MayBeFirst: x.v.affinities.first,
		})
	}
	for _, s := range x.v.spreads {
		switch {
		case s.soft:
		case !s.selector.HasRequirements():
			ties = append(ties, s.tie(nil, hosts))
		default:
			ties = append(ties, s.tie(matching(s.selector), hosts))
		}
	}
	return ties
}

func sameDomain(t *index.Topology) func(a, b Host) bool {
	return func(a, b Host) bool { return t.Together(int32(a), int32(b)) }
}

// partnerBounds returns the bounds of a required affinity, given how many partners each domain has already.
func partnerBounds(partners index.PerDomain) func(Host) (least, most int) {
	return func(h Host) (least, most int) {
		switch domain := partners.DomainOf[h]; {
		case domain == index.NoDomain:
			return 0, -1
		case partners.N[domain] == 0:
			return 1, math.MaxInt
		default:
			return 0, math.MaxInt
		}
	}
}

func (s spread) tie(others []int, hosts []Host) Tie {
	rise := s.rise(len(others), hosts)
	return Tie{
		Others: others,
		Near:   func(own, others Host) bool { return s.counted.Has[others] && s.Together(int32(own), int32(others)) },
		Bounds: func(h Host) (least, most int) {
			if domain := s.DomainOf[h]; domain != index.NoDomain {
				return 0, int(s.most) + rise - int(s.N[domain])
			}
			return 0, -1
		},
		Lead: func(own, other Host) int {
			if s.DomainOf[own] == index.NoDomain || !s.counted.Has[other] {
				return math.MaxInt
			}
			return int(s.most-s.least) + int(s.N[s.DomainOf[other]]-s.N[s.DomainOf[own]])
		},
	}
}

// rise returns the most that the count of the emptiest domain can go up by, when that many VMs come to the hosts.
func (s spread) rise(coming int, hosts []Host) (rise int) {
	reached := make([]bool, len(s.N))
	for _, h := range hosts {
		if s.counted.Has[h] {
			reached[s.DomainOf[h]] = true
		}
	}
	for ; s.enoughDomains(); rise++ {
		for _, domain := range s.domains {
			if int(s.N[domain]-s.least) > rise {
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
