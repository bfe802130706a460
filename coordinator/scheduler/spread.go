package scheduler

import (
	"fmt"
	"math"
	"slices"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// TopologySpread is the rule of topology spread constraints, and of highly available groups.
const TopologySpread Rule = "topology-spread"

const (
	honor  = droverv1.InclusionPolicy_INCLUSION_POLICY_HONOR
	ignore = droverv1.InclusionPolicy_INCLUSION_POLICY_IGNORE
)

// spread is a constraint, and how the VMs that it selects lie now.
type spread struct {
	*droverv1.TopologySpreadConstraint
	selector selector
	soft     bool

	perDomain
	*eligibility
	// least is the count of the emptiest domain, and most what a domain may have and still take the VM.
	least, most int32
}

// eligibility is the hosts that count for a constraint, and their domains.
type eligibility struct {
	// hosts is by the index of the host.
	hosts   []bool
	domains []int32
}

// spreadsOf returns a VM's constraints, with nothing counted.
func spreadsOf(vm *droverv1.VirtualMachine, group *droverv1.VMGroupSpec) []spread {
	own := labelsOf(vm)
	var spreads []spread
	for _, c := range vm.GetSpec().GetTopologySpreadConstraints() {
		spreads = append(spreads, spread{
			TopologySpreadConstraint: c,
			selector:                 newSelector(c.GetLabelSelector(), own, c.GetMatchLabelKeys(), nil),
			soft:                     c.GetWhenUnsatisfiable() == droverv1.WhenUnsatisfiable_WHEN_UNSATISFIABLE_SCHEDULE_ANYWAY,
		})
	}
	if s, ok := groupSpread(vm, group); ok {
		spreads = append(spreads, s)
	}
	return spreads
}

func (v *subject) countSpreads() []spread {
	own, spreads := labelsOf(v.vm), spreadsOf(v.vm, v.group)
	for i := range spreads {
		// A host counts only if it has the keys of all the constraints that are as hard as this one.
		var keys []string
		for _, other := range spreads {
			if other.soft == spreads[i].soft {
				keys = append(keys, other.GetTopologyKey())
			}
		}
		spreads[i].count(v, v.eligible(&spreads[i], keys), own)
	}
	return spreads
}

func (v *subject) eligible(s *spread, keys []string) *eligibility {
	byAffinity, byTaints := s.GetNodeAffinityPolicy() != ignore, s.GetNodeTaintsPolicy() == honor
	name := fmt.Sprint(s.GetTopologyKey(), keys, byAffinity, byTaints)
	if e := v.profile.domains[name]; e != nil {
		return e
	}
	f := v.fleet
	e, t := &eligibility{hosts: make([]bool, len(f.hosts))}, f.topology(s.GetTopologyKey())
	for i, h := range f.hosts {
		e.hosts[i] = !slices.ContainsFunc(keys, func(key string) bool { return f.topology(key).domainOf[i] == noDomain }) &&
			(!byAffinity || selectorFilter.passes(v, h) && nodeAffinityFilter.passes(v, h)) &&
			(!byTaints || taintFilter.passes(v, h))
		if e.hosts[i] {
			e.domains = append(e.domains, t.domainOf[i])
		}
	}
	slices.Sort(e.domains)
	e.domains = slices.Compact(e.domains)
	v.profile.domains[name] = e
	return e
}

func (s *spread) count(v *subject, e *eligibility, own labels) {
	s.perDomain, s.eligibility = v.fleet.perDomain(s.GetTopologyKey()), e
	// In Kubernetes an empty selector counts nothing here, though it matches everything elsewhere.
	if len(s.selector.requirements) > 0 {
		for _, c := range v.fleet.census.matching(s.selector).entries {
			if e.hosts[c.host] {
				s.n[s.domainOf[c.host]] += c.n
			}
		}
	}
	if s.enoughDomains() {
		s.least = math.MaxInt32
		for _, domain := range e.domains {
			s.least = min(s.least, s.n[domain])
		}
	}
	s.most = s.least + min(s.GetMaxSkew(), math.MaxInt32-s.least)
	if s.selector.matches(own) {
		s.most--
	}
}

func (s *spread) enoughDomains() bool { return len(s.domains) >= max(int(s.GetMinDomains()), 1) }

func (s *spread) forbids(h *host) bool {
	n, inDomain := s.at(h)
	return !s.soft && (!inDomain || n > s.most)
}

var spreadFilter = filter{
	rule:    TopologySpread,
	applies: func(v *subject) bool { return slices.ContainsFunc(v.spreads, func(s spread) bool { return !s.soft }) },
	passes: func(v *subject, h *host) bool {
		for i := range v.spreads {
			if v.spreads[i].forbids(h) {
				return false
			}
		}
		return true
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, s := range v.spreads {
			switch n, inDomain := s.at(h); {
			case !s.forbids(h):
			case !inDomain:
				reasons = append(reasons, fmt.Sprintf("it lacks the label %s, over which the VM is spread", s.key))
			case len(s.domains) < int(s.GetMinDomains()):
				reasons = append(reasons, fmt.Sprintf("%s has %s with %s, maxSkew is %d, and there are only %d of the %d minDomains",
					s.where(h), spelling.Count(int(n), "VM"), s.selector.text, s.GetMaxSkew(), len(s.domains), s.GetMinDomains()))
			default:
				reasons = append(reasons, fmt.Sprintf("%s has %s with %s, the emptiest domain has %d, and maxSkew is %d",
					s.where(h), spelling.Count(int(n), "VM"), s.selector.text, s.least, s.GetMaxSkew()))
			}
		}
		return reasons
	},
	brief: briefly("didn't match the VM's topology spread"),
}

func prefersSpread(v *subject) bool {
	return slices.ContainsFunc(v.spreads, func(s spread) bool { return s.soft })
}

// rateSpread weighs a VM more in a topology of many domains, as Kubernetes does, so that a few
// large zones do not drown out many hosts. A host that lacks a key comes last.
func rateSpread(v *subject, hosts []*host, ratings []int64) {
	const unranked = math.MinInt64
	clear(ratings)
	worst := int64(0)
	for _, s := range v.spreads {
		if !s.soft {
			continue
		}
		weight := int64(100 * math.Log(float64(len(s.domains)+2)))
		for i, h := range hosts {
			if n, inDomain := s.at(h); !inDomain {
				ratings[i] = unranked
			} else if ratings[i] != unranked {
				ratings[i] -= weight * int64(n)
				worst = min(worst, ratings[i])
			}
		}
	}
	for i := range ratings {
		ratings[i] = max(ratings[i], worst-100)
	}
	stretch(ratings)
}
