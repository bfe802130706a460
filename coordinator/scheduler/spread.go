package scheduler

import (
	"fmt"
	"math"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
	"github.com/drover-kvm/drover/pkg/spelling"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// TopologySpread is the rule of topology spread constraints, and of highly available groups.
const TopologySpread Rule = "topology-spread"

const (
	honor  = droverv1.InclusionPolicy_INCLUSION_POLICY_HONOR
	ignore = droverv1.InclusionPolicy_INCLUSION_POLICY_IGNORE
)

// spread is a constraint, with a count of the VMs that it selects in each domain.
type spread struct {
	*droverv1.TopologySpreadConstraint
	selector selector.Selector
	soft     bool

	index.PerDomain
	*eligibility
	// least is the count of the emptiest domain. A domain with more than most cannot take the VM.
	least, most int32
}

// eligibility is the hosts that count for a constraint, and their domains.
type eligibility struct {
	counted index.HostList
	// domains is for one version of the index.
	domains []int32
	version int
}

// spreadsOf returns a VM's constraints, with nothing counted.
func spreadsOf(vm *droverv1.VirtualMachine, group *droverv1.VMGroupSpec) []spread {
	own := selector.LabelsOf(vm)
	var spreads []spread
	for _, c := range vm.GetSpec().GetTopologySpreadConstraints() {
		spreads = append(spreads, spread{
			TopologySpreadConstraint: c,
			selector:                 selector.New(c.GetLabelSelector(), own, c.GetMatchLabelKeys(), nil),
			soft:                     c.GetWhenUnsatisfiable() == droverv1.WhenUnsatisfiable_WHEN_UNSATISFIABLE_SCHEDULE_ANYWAY,
		})
	}
	if s, ok := groupSpread(vm, group); ok {
		spreads = append(spreads, s)
	}
	return spreads
}

func (v *subject) countSpreads() []spread {
	own, spreads := selector.LabelsOf(v.vm), spreadsOf(v.vm, v.group)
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
	e, x := v.profile.eligible[name], v.fleet.index
	if e == nil {
		e = new(eligibility)
		v.profile.eligible[name] = e
	}
	if e.version == x.Version() {
		return e
	}
	e.counted.Update(x, func(h *host) bool {
		lacksKey := slices.ContainsFunc(keys, func(key string) bool { _, has := h.Label(key); return !has })
		selected := !byAffinity || selectorFilter.passes(v, h) && nodeAffinityFilter.passes(v, h)
		return !lacksKey && selected && (!byTaints || taintFilter.passes(v, h))
	})
	e.domains, e.version = nil, x.Version()
	domainOf := x.Topology(s.GetTopologyKey()).DomainOf
	for _, h := range e.counted.Hosts {
		e.domains = append(e.domains, domainOf[h.Index])
	}
	slices.Sort(e.domains)
	e.domains = slices.Compact(e.domains)
	return e
}

func (s *spread) count(v *subject, e *eligibility, own selector.Labels) {
	s.PerDomain, s.eligibility = v.fleet.index.PerDomain(s.GetTopologyKey()), e
	// In Kubernetes an empty selector counts nothing here, though it matches everything elsewhere.
	if s.selector.HasRequirements() {
		for _, c := range v.fleet.index.Matching(s.selector) {
			if e.counted.Has[c.Host.Index] {
				s.N[s.DomainOf[c.Host.Index]] += c.N
			}
		}
	}
	if s.enoughDomains() {
		s.least = math.MaxInt32
		for _, domain := range e.domains {
			s.least = min(s.least, s.N[domain])
		}
	}
	s.most = s.least + min(s.GetMaxSkew(), math.MaxInt32-s.least)
	if s.selector.Matches(own) {
		s.most--
	}
}

func (s *spread) enoughDomains() bool { return len(s.domains) >= max(int(s.GetMinDomains()), 1) }

func (s *spread) forbids(h *host) bool {
	n, inDomain := s.At(h)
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
			switch n, inDomain := s.At(h); {
			case !s.forbids(h):
			case !inDomain:
				reasons = append(reasons, fmt.Sprintf("it lacks the label %s, over which the VM is spread", s.Key))
			case len(s.domains) < int(s.GetMinDomains()):
				reasons = append(reasons, fmt.Sprintf("%s has %s with %s, maxSkew is %d, and there are only %d of the %d minDomains",
					s.Where(h), spelling.Count(int(n), "VM"), s.selector.String(), s.GetMaxSkew(), len(s.domains), s.GetMinDomains()))
			default:
				reasons = append(reasons, fmt.Sprintf("%s has %s with %s, the emptiest domain has %d, and maxSkew is %d",
					s.Where(h), spelling.Count(int(n), "VM"), s.selector.String(), s.least, s.GetMaxSkew()))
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
			if n, inDomain := s.At(h); !inDomain {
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
