package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The rules about being with, or apart from, other VMs. PodAffinity is also the score of both.
const (
	PodAffinity     Rule = "pod-affinity"
	PodAntiAffinity Rule = "pod-anti-affinity"
)

// affinityTerm is what a VM asks of the VMs that a selector matches, within its domain.
type affinityTerm struct {
	selector
	topologyKey string
	// weight draws them, or repels them if it is negative. With exclusive, it keeps them out.
	weight    int32
	exclusive bool
	// required is set for a required affinity. Towards a newcomer that is only a faint attraction.
	required bool
}

type termKey struct {
	selector, topologyKey string
	weight                int32
	exclusive             bool
}

func (c affinityTerm) key() termKey { return termKey{c.text, c.topologyKey, c.weight, c.exclusive} }

func affinityTermsOf(vm *droverv1.VirtualMachine, own labels) (claims []affinityTerm) {
	add := func(term *droverv1.PodAffinityTerm, c affinityTerm) {
		c.selector = newSelector(term.GetLabelSelector(), own, term.GetMatchLabelKeys(), term.GetMismatchLabelKeys())
		c.topologyKey = term.GetTopologyKey()
		claims = append(claims, c)
	}
	with, apart := vm.GetSpec().GetAffinity().GetPodAffinity(), vm.GetSpec().GetAffinity().GetPodAntiAffinity()
	for _, term := range with.GetRequiredDuringSchedulingIgnoredDuringExecution() {
		add(term, affinityTerm{weight: 1, required: true})
	}
	for _, term := range apart.GetRequiredDuringSchedulingIgnoredDuringExecution() {
		add(term, affinityTerm{exclusive: true})
	}
	for _, term := range with.GetPreferredDuringSchedulingIgnoredDuringExecution() {
		add(term.GetPodAffinityTerm(), affinityTerm{weight: term.GetWeight()})
	}
	for _, term := range apart.GetPreferredDuringSchedulingIgnoredDuringExecution() {
		add(term.GetPodAffinityTerm(), affinityTerm{weight: -term.GetWeight()})
	}
	return claims
}

// affinities is where the VMs are that this one's claims are about, and those with a claim on it.
type affinities struct {
	// partners has, for each required affinity, the VMs that match all of them.
	partners        []perDomain
	partnerSelector selector
	// first is set if there are none yet, and this VM would be one.
	first bool

	rivals []rivals
	// weights has a sum of weights for each topology.
	weights []perDomain
}

// rivals counts the VMs that one anti-affinity keeps this one from.
type rivals struct {
	perDomain
	selector selector
	// theirs is set if the rule is the other VMs'.
	theirs bool
}

func (v *subject) countAffinities() affinities {
	f, own := v.fleet, labelsOf(v.vm)
	c := affinities{partnerSelector: selectorOf(nil)}
	count := func(rule affinityTerm, where *perHost, theirs bool) {
		if len(where.entries) == 0 {
			return
		}
		if rule.exclusive {
			c.rivals = append(c.rivals, rivals{f.perDomain(rule.topologyKey), rule.selector, theirs})
			c.rivals[len(c.rivals)-1].add(where, 1)
			return
		}
		i := slices.IndexFunc(c.weights, func(p perDomain) bool { return p.key == rule.topologyKey })
		if i < 0 {
			i, c.weights = len(c.weights), append(c.weights, f.perDomain(rule.topologyKey))
		}
		c.weights[i].add(where, rule.weight)
	}
	for _, rule := range affinityTermsOf(v.vm, own) {
		if rule.required {
			c.partners, c.partnerSelector = append(c.partners, f.perDomain(rule.topologyKey)), c.partnerSelector.and(rule.selector)
		} else {
			count(rule, f.census.matching(rule.selector), false)
		}
	}
	for t := range f.census.terms.matching(own) {
		count(t.affinityTerm, &t.perHost, true)
	}
	c.first = c.partnerSelector.matches(own)
	for _, p := range c.partners {
		p.add(f.census.matching(c.partnerSelector), 1)
		// A VM that only has room being made for it may never come, so it is nobody's partner.
		for r := range f.census.nominees {
			if domain := p.domainOf[r.host.index]; domain != noDomain && c.partnerSelector.matches(r.labels) {
				p.n[domain]--
			}
		}
		c.first = c.first && !slices.ContainsFunc(p.n, func(n int32) bool { return n > 0 })
	}
	return c
}

func (c *affinities) lacksPartner(p perDomain, h *host) bool {
	n, inDomain := p.at(h)
	return !inDomain || n == 0 && !c.first
}

var affinityFilter = filter{
	rule:    PodAffinity,
	applies: func(v *subject) bool { return len(v.affinities.partners) > 0 },
	passes: func(v *subject, h *host) bool {
		return !slices.ContainsFunc(v.affinities.partners, func(p perDomain) bool { return v.affinities.lacksPartner(p, h) })
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, p := range v.affinities.partners {
			if _, inDomain := p.at(h); !inDomain {
				reasons = append(reasons, fmt.Sprintf("it lacks the label %s, the topologyKey of the VM's pod affinity", p.key))
			} else if v.affinities.lacksPartner(p, h) {
				reasons = append(reasons, fmt.Sprintf("%s has no VM with %s, as the VM's pod affinity requires", p.where(h), cmp.Or(v.affinities.partnerSelector.text, "a missing labelSelector")))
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
			if n, _ := v.affinities.rivals[i].at(h); n > 0 {
				return false
			}
		}
		return true
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, r := range v.affinities.rivals {
			if n, _ := r.at(h); n > 0 && r.theirs {
				reasons = append(reasons, fmt.Sprintf("%s has a VM whose pod anti-affinity keeps out VMs with %s", r.where(h), r.selector.text))
			} else if n > 0 {
				reasons = append(reasons, fmt.Sprintf("%s has a VM with %s, which the VM's pod anti-affinity forbids", r.where(h), r.selector.text))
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
			weight, _ := p.at(h)
			ratings[i] += int64(weight)
		}
	}
	stretch(ratings)
}
