package scheduler_test

import (
	"maps"
	"math"
	"slices"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// reference is the placement rules with no index and no cache: each question is a loop over everything.
// It matches labels with Kubernetes' own code.
type reference struct {
	s  *state.State
	vm *droverv1.VirtualMachine
	// others is every other VM on every host that it counts on.
	others []placed
}

type placed struct {
	vm   *droverv1.VirtualMachine
	host *state.Host
}

func feasibleByReference(s *state.State, vm *droverv1.VirtualMachine) (names []string) {
	r := reference{s: s, vm: vm}
	for other := range s.VMs() {
		for h := range s.Hosts() {
			if other != vm && (other.GetStatus().GetHost() == h.Name || s.Unsettled(other.GetMetadata().GetName(), h.Name) != nil) {
				r.others = append(r.others, placed{other, h})
			}
		}
	}
	for h := range s.Hosts() {
		elsewhere := h.Name != vm.GetStatus().GetHost() && s.Unsettled(vm.GetMetadata().GetName(), h.Name) == nil
		open := !h.Object.GetSpec().GetUnschedulable() && h.HasRoom(state.Requests(vm.GetSpec()))
		if elsewhere && open && r.suits(h) && r.tolerates(h) && r.together(h) && r.apart(h) && r.spread(h) {
			names = append(names, h.Name)
		}
	}
	return names
}

func selects(selector *droverv1.LabelSelector, ownKeys []string, owner, vm *droverv1.VirtualMachine) bool {
	if selector == nil {
		return false
	}
	theirs := &meta.LabelSelector{MatchLabels: map[string]string{}}
	maps.Copy(theirs.MatchLabels, selector.GetMatchLabels())
	for _, e := range selector.GetMatchExpressions() {
		theirs.MatchExpressions = append(theirs.MatchExpressions, meta.LabelSelectorRequirement{
			Key: e.GetKey(), Operator: meta.LabelSelectorOperator(spelling.Of(e.GetOperator())), Values: e.GetValues(),
		})
	}
	for _, key := range ownKeys {
		if value, ok := owner.GetMetadata().GetLabels()[key]; ok {
			theirs.MatchExpressions = append(theirs.MatchExpressions, meta.LabelSelectorRequirement{
				Key: key, Operator: "In", Values: []string{value},
			})
		}
	}
	compiled, _ := meta.LabelSelectorAsSelector(theirs)
	return compiled.Matches(labels.Set(vm.GetMetadata().GetLabels()))
}

func finds(term *droverv1.PodAffinityTerm, owner, vm *droverv1.VirtualMachine) bool {
	return selects(term.GetLabelSelector(), term.GetMatchLabelKeys(), owner, vm)
}

func sameDomain(key string, a, b *state.Host) bool {
	x, hasX := a.Label(key)
	y, hasY := b.Label(key)
	return hasX && hasY && x == y
}

func every[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}

var operators = map[string]selection.Operator{
	"In": selection.In, "NotIn": selection.NotIn, "Exists": selection.Exists, "DoesNotExist": selection.DoesNotExist,
	"Gt": selection.GreaterThan, "Lt": selection.LessThan,
}

func (r reference) suits(h *state.Host) bool {
	own := labels.Set(h.Labels())
	terms := r.vm.GetSpec().GetAffinity().GetNodeAffinity().GetRequiredDuringSchedulingIgnoredDuringExecution().GetNodeSelectorTerms()
	return labels.SelectorFromSet(r.vm.GetSpec().GetNodeSelector()).Matches(own) &&
		(len(terms) == 0 || slices.ContainsFunc(terms, func(term *droverv1.NodeSelectorTerm) bool {
			return every(term.GetMatchExpressions(), func(e *droverv1.Requirement) bool {
				requirement, _ := labels.NewRequirement(e.GetKey(), operators[spelling.Of(e.GetOperator())], e.GetValues())
				return requirement.Matches(own)
			})
		}))
}

// The generated tolerations have a key and nothing else but Exists.
func (r reference) tolerates(h *state.Host) bool {
	return every(h.Object.GetSpec().GetTaints(), func(taint *droverv1.Taint) bool {
		return spelling.Of(taint.GetEffect()) == "PreferNoSchedule" ||
			slices.ContainsFunc(r.vm.GetSpec().GetTolerations(), func(t *droverv1.Toleration) bool { return t.GetKey() == taint.GetKey() })
	})
}

func (r reference) together(h *state.Host) bool {
	terms := r.vm.GetSpec().GetAffinity().GetPodAffinity().GetRequiredDuringSchedulingIgnoredDuringExecution()
	partner := func(vm *droverv1.VirtualMachine) bool {
		return every(terms, func(term *droverv1.PodAffinityTerm) bool { return finds(term, r.vm, vm) })
	}
	first := partner(r.vm) && every(r.others, func(o placed) bool {
		return !partner(o.vm) || every(terms, func(term *droverv1.PodAffinityTerm) bool {
			return !sameDomain(term.GetTopologyKey(), o.host, o.host)
		})
	})
	return every(terms, func(term *droverv1.PodAffinityTerm) bool {
		key := term.GetTopologyKey()
		return sameDomain(key, h, h) && (first || slices.ContainsFunc(r.others, func(o placed) bool {
			return partner(o.vm) && sameDomain(key, h, o.host)
		}))
	})
}

func (r reference) apart(h *state.Host) bool {
	return every(r.others, func(o placed) bool {
		repels := func(owner, vm *droverv1.VirtualMachine) bool {
			return slices.ContainsFunc(owner.GetSpec().GetAffinity().GetPodAntiAffinity().GetRequiredDuringSchedulingIgnoredDuringExecution(),
				func(term *droverv1.PodAffinityTerm) bool {
					return finds(term, owner, vm) && sameDomain(term.GetTopologyKey(), h, o.host)
				})
		}
		return !repels(r.vm, o.vm) && !repels(o.vm, r.vm)
	})
}

// The generated constraints are hard, and their selectors are not empty.
func (r reference) spread(h *state.Host) bool {
	all := r.vm.GetSpec().GetTopologySpreadConstraints()
	return every(all, func(c *droverv1.TopologySpreadConstraint) bool {
		counts := map[string]int32{}
		for host := range r.s.Hosts() {
			if !every(all, func(c *droverv1.TopologySpreadConstraint) bool { return sameDomain(c.GetTopologyKey(), host, host) }) ||
				spelling.Of(c.GetNodeAffinityPolicy()) != "Ignore" && !r.suits(host) ||
				spelling.Of(c.GetNodeTaintsPolicy()) == "Honor" && !r.tolerates(host) {
				continue
			}
			domain, _ := host.Label(c.GetTopologyKey())
			counts[domain] += 0
			for _, o := range r.others {
				if o.host == host && selects(c.GetLabelSelector(), c.GetMatchLabelKeys(), r.vm, o.vm) {
					counts[domain]++
				}
			}
		}
		least := slices.Min(append(slices.Collect(maps.Values(counts)), math.MaxInt32))
		if len(counts) < int(c.GetMinDomains()) {
			least = 0
		}
		domain, labelled := h.Label(c.GetTopologyKey())
		if selects(c.GetLabelSelector(), c.GetMatchLabelKeys(), r.vm, r.vm) {
			counts[domain]++
		}
		return labelled && counts[domain]-least <= c.GetMaxSkew()
	})
}
