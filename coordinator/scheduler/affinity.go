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

// claim is what a VM asks of the VMs that a selector matches, within its domain.
type claim struct {
	selector
	topologyKey string
	// weight draws them, or repels them if it is negative. With exclusive, it keeps them out.
	weight    int32
	exclusive bool
	// needed is set for a required affinity. Towards a newcomer that is only a faint attraction.
	needed bool
}

type claimKey struct {
	selector, topologyKey string
	weight                int32
	exclusive             bool
}

func (c claim) key() claimKey { return claimKey{c.text, c.topologyKey, c.weight, c.exclusive} }

func claimsOf(vm *droverv1.VirtualMachine, own labels) (claims []claim) {
	add := func(term *droverv1.PodAffinityTerm, c claim) {
		c.selector = newSelector(term.GetLabelSelector(), own, term.GetMatchLabelKeys(), term.GetMismatchLabelKeys())
		c.topologyKey = term.GetTopologyKey()
		claims = append(claims, c)
	}
	with, apart := vm.GetSpec().GetAffinity().GetPodAffinity(), vm.GetSpec().GetAffinity().GetPodAntiAffinity()
	for _, term := range with.GetRequiredDuringSchedulingIgnoredDuringExecution() {
		add(term, claim{weight: 1, needed: true})
	}
	for _, term := range apart.GetRequiredDuringSchedulingIgnoredDuringExecution() {
		add(term, claim{exclusive: true})
	}
	for _, term := range with.GetPreferredDuringSchedulingIgnoredDuringExecution() {
		add(term.GetPodAffinityTerm(), claim{weight: term.GetWeight()})
	}
	for _, term := range apart.GetPreferredDuringSchedulingIgnoredDuringExecution() {
		add(term.GetPodAffinityTerm(), claim{weight: -term.GetWeight()})
	}
	return claims
}

// company is where the VMs are that this one's claims are about, and those with a claim on it.
type company struct {
	// partners has, for each required affinity, the VMs that match all of them.
	partners []perDomain
	sought   selector
	// first is set if there are none yet, and this VM would be one.
	first bool

	rivals []rivals
	// pulls has a sum of weights for each topology.
	pulls []perDomain
}

// rivals counts the VMs that one anti-affinity keeps this one from.
type rivals struct {
	perDomain
	selector selector
	// theirs is set if the rule is the other VMs'.
	theirs bool
}

func (v *subject) findCompany() company {
	f, own := v.fleet, labelsOf(v.vm)
	c := company{sought: selectorOf(nil)}
	heed := func(rule claim, where *perHost, theirs bool) {
		if len(where.entries) == 0 {
			return
		}
		if rule.exclusive {
			c.rivals = append(c.rivals, rivals{f.perDomain(rule.topologyKey), rule.selector, theirs})
			c.rivals[len(c.rivals)-1].add(where, 1)
			return
		}
		i := slices.IndexFunc(c.pulls, func(p perDomain) bool { return p.key == rule.topologyKey })
		if i < 0 {
			i, c.pulls = len(c.pulls), append(c.pulls, f.perDomain(rule.topologyKey))
		}
		c.pulls[i].add(where, rule.weight)
	}
	for _, rule := range claimsOf(v.vm, own) {
		if rule.needed {
			c.partners, c.sought = append(c.partners, f.perDomain(rule.topologyKey)), c.sought.and(rule.selector)
		} else {
			heed(rule, f.census.matching(rule.selector), false)
		}
	}
	for t := range f.census.claimed.matching(own) {
		heed(t.claim, &t.perHost, true)
	}
	c.first = c.sought.matches(own)
	for _, p := range c.partners {
		p.add(f.census.matching(c.sought), 1)
		// A VM that only has room being made for it may never come, so it is nobody's partner.
		for r := range f.census.nominees {
			if domain := p.domainOf[r.host.index]; domain != noDomain && c.sought.matches(r.labels) {
				p.n[domain]--
			}
		}
		c.first = c.first && !slices.ContainsFunc(p.n, func(n int32) bool { return n > 0 })
	}
	return c
}

func (c *company) lonely(p perDomain, h *host) bool {
	n, inDomain := p.at(h)
	return !inDomain || n == 0 && !c.first
}

var affinityFilter = filter{
	rule:    PodAffinity,
	applies: func(v *subject) bool { return len(v.company.partners) > 0 },
	passes: func(v *subject, h *host) bool {
		return !slices.ContainsFunc(v.company.partners, func(p perDomain) bool { return v.company.lonely(p, h) })
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, p := range v.company.partners {
			if _, inDomain := p.at(h); !inDomain {
				reasons = append(reasons, fmt.Sprintf("it lacks the label %s, the topologyKey of the VM's pod affinity", p.key))
			} else if v.company.lonely(p, h) {
				reasons = append(reasons, fmt.Sprintf("%s has no VM with %s, as the VM's pod affinity requires", p.where(h), cmp.Or(v.company.sought.text, "a missing labelSelector")))
			}
		}
		return slices.Compact(reasons)
	},
	brief: briefly("didn't match the VM's pod affinity"),
}

var antiAffinityFilter = filter{
	rule:    PodAntiAffinity,
	applies: func(v *subject) bool { return len(v.company.rivals) > 0 },
	passes: func(v *subject, h *host) bool {
		for i := range v.company.rivals {
			if n, _ := v.company.rivals[i].at(h); n > 0 {
				return false
			}
		}
		return true
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, r := range v.company.rivals {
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

func prefersCompany(v *subject) bool { return len(v.company.pulls) > 0 }

func rateCompany(v *subject, hosts []*host, ratings []int64) {
	clear(ratings)
	for _, p := range v.company.pulls {
		for i, h := range hosts {
			weight, _ := p.at(h)
			ratings[i] += int64(weight)
		}
	}
	stretch(ratings)
}
