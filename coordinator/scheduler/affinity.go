package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
)

// The rules about being with, or apart from, other VMs. PodAffinity is also the score of both.
const (
	PodAffinity     Rule = "pod-affinity"
	PodAntiAffinity Rule = "pod-anti-affinity"
)

// affinities counts the VMs that this VM's terms are about, and the VMs whose terms are about this one.
type affinities struct {
	// partners has, for each required affinity, the VMs that match all of them.
	partners        []index.PerDomain
	partnerSelector selector.Selector
	// first is set if no partner exists yet and this VM would be one itself. It may then go anywhere.
	first bool

	rivals []rivals
	// weights has, for each topology, the sum of the preferred terms' weights in each domain.
	weights []index.PerDomain
}

// rivals counts the VMs that one anti-affinity keeps this one from.
type rivals struct {
	index.PerDomain
	selector selector.Selector
	// theirs is set if the rule is the other VMs'.
	theirs bool
}

func (v *subject) countAffinities() affinities {
	x, own := v.fleet.index, selector.LabelsOf(v.vm)
	a := affinities{partnerSelector: selector.Of(nil)}
	count := func(term index.Term, where []index.HostCount, theirs bool) {
		if len(where) == 0 {
			return
		}
		if term.Exclusive {
			r := rivals{x.PerDomain(term.TopologyKey), term.Selector, theirs}
			r.Add(where, 1)
			a.rivals = append(a.rivals, r)
			return
		}
		i := slices.IndexFunc(a.weights, func(p index.PerDomain) bool { return p.Key == term.TopologyKey })
		if i < 0 {
			i, a.weights = len(a.weights), append(a.weights, x.PerDomain(term.TopologyKey))
		}
		a.weights[i].Add(where, term.Weight)
	}
	for _, term := range index.TermsOf(v.vm) {
		if term.Required {
			a.partners = append(a.partners, x.PerDomain(term.TopologyKey))
			a.partnerSelector = a.partnerSelector.And(term.Selector)
		} else {
			count(term, x.Matching(term.Selector), false)
		}
	}
	for term, where := range x.TermsAbout(own) {
		count(term, where, true)
	}
	a.first = a.partnerSelector.Matches(own)
	for _, p := range a.partners {
		p.Add(x.Matching(a.partnerSelector), 1)
		// A nominated VM may never get its host, so it is nobody's partner.
		for r := range x.Nominees() {
			if domain := p.DomainOf[r.Host.Index]; domain != index.NoDomain && a.partnerSelector.Matches(r.Labels) {
				p.N[domain]--
			}
		}
		a.first = a.first && !slices.ContainsFunc(p.N, func(n int32) bool { return n > 0 })
	}
	return a
}

func (c *affinities) lacksPartner(p index.PerDomain, h *host) bool {
	n, inDomain := p.At(h)
	return !inDomain || n == 0 && !c.first
}

var affinityFilter = filter{
	rule:    PodAffinity,
	applies: func(v *subject) bool { return len(v.affinities.partners) > 0 },
	passes: func(v *subject, h *host) bool {
		return !slices.ContainsFunc(v.affinities.partners, func(p index.PerDomain) bool { return v.affinities.lacksPartner(p, h) })
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, p := range v.affinities.partners {
			if _, inDomain := p.At(h); !inDomain {
				reasons = append(reasons, fmt.Sprintf("it lacks the label %s, the topologyKey of the VM's pod affinity", p.Key))
			} else if v.affinities.lacksPartner(p, h) {
				reasons = append(reasons, fmt.Sprintf("%s has no VM with %s, as the VM's pod affinity requires",
					p.Where(h), cmp.Or(v.affinities.partnerSelector.String(), "a missing labelSelector")))
			}
		}
		return slices.Compact(reasons)
	},
	brief: briefly("didn't match the VM's pod affinity"),
}

var antiAffinityFilter = filter{
	rule:    PodAntiAffinity,
	applies: func(v *subject) bool { return len(v.affinities.rivals) > 0 },
	passes: func(v *subject, h *host) bool {
		for i := range v.affinities.rivals {
			if n, _ := v.affinities.rivals[i].At(h); n > 0 {
				return false
			}
		}
		return true
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, r := range v.affinities.rivals {
			if n, _ := r.At(h); n > 0 && r.theirs {
				reasons = append(reasons, fmt.Sprintf("%s has a VM whose pod anti-affinity keeps out VMs with %s", r.Where(h), r.selector.String()))
			} else if n > 0 {
				reasons = append(reasons, fmt.Sprintf("%s has a VM with %s, which the VM's pod anti-affinity forbids", r.Where(h), r.selector.String()))
			}
		}
		slices.Sort(reasons)
		return slices.Compact(reasons)
	},
	brief: briefly("didn't match a pod anti-affinity"),
}

func hasPreferredAffinity(v *subject) bool { return len(v.affinities.weights) > 0 }

func ratePodAffinity(v *subject, hosts []*host, ratings []int64) {
	clear(ratings)
	for _, p := range v.affinities.weights {
		for i, h := range hosts {
			weight, _ := p.At(h)
			ratings[i] += int64(weight)
		}
	}
	stretch(ratings)
}
