package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/scheduler/selector"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The rules about the labels of hosts.
const (
	NodeSelector Rule = "node-selector"
	NodeAffinity Rule = "node-affinity"
)

const didNotMatch = "didn't match the VM's node affinity/selector"

var selectorFilter = filter{
	rule:    NodeSelector,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		return hasLabels(h, v.vm.GetSpec().GetNodeSelector()) && hasLabels(h, v.group.GetNodeSelector())
	},
	reasons: func(v *subject, h *host) []string {
		return append(missingLabels(h, v.vm.GetSpec().GetNodeSelector(), "the VM's"),
			missingLabels(h, v.group.GetNodeSelector(), "its group's")...)
	},
	brief: briefly(didNotMatch),
}

func hasLabels(h *host, wanted map[string]string) bool {
	for key, want := range wanted {
		if value, ok := h.Label(key); !ok || value != want {
			return false
		}
	}
	return true
}

func missingLabels(h *host, wanted map[string]string, whose string) (reasons []string) {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if value, ok := h.Label(key); !ok {
			reasons = append(reasons, fmt.Sprintf("it lacks the label %s=%s of %s nodeSelector", key, wanted[key], whose))
		} else if value != wanted[key] {
			reasons = append(reasons, fmt.Sprintf("its label %s is %q and %s nodeSelector wants %q", key, value, whose, wanted[key]))
		}
	}
	return reasons
}

var nodeAffinityFilter = filter{
	rule:    NodeAffinity,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		terms := v.requiredTerms()
		return len(terms) == 0 || slices.ContainsFunc(terms, func(term *droverv1.NodeSelectorTerm) bool { return matchesTerm(h, term) })
	},
	reasons: func(v *subject, h *host) []string {
		var unmet []string
		for _, term := range v.requiredTerms() {
			if r := firstUnmet(h, term); r != nil {
				unmet = append(unmet, selector.Phrase(r))
			} else {
				unmet = append(unmet, "an empty term")
			}
		}
		return one("it does not match the VM's node affinity: " + strings.Join(unmet, ", or "))
	},
	brief: briefly(didNotMatch),
}

func (v *subject) requiredTerms() []*droverv1.NodeSelectorTerm {
	return v.vm.GetSpec().GetAffinity().GetNodeAffinity().GetRequiredDuringSchedulingIgnoredDuringExecution().GetNodeSelectorTerms()
}

func matchesTerm(h *host, term *droverv1.NodeSelectorTerm) bool {
	return len(term.GetMatchExpressions())+len(term.GetMatchFields()) > 0 && firstUnmet(h, term) == nil
}

func firstUnmet(h *host, term *droverv1.NodeSelectorTerm) *droverv1.Requirement {
	for _, r := range term.GetMatchExpressions() {
		if value, present := h.Label(r.GetKey()); !selector.Meets(r, value, present) {
			return r
		}
	}
	for _, r := range term.GetMatchFields() {
		if !selector.Meets(r, h.Name, true) {
			return r
		}
	}
	return nil
}

func (v *subject) preferences() []int64 {
	return v.profile.preferences.get(v.fleet.index, func(h *host) int64 {
		sum := dedication(h, v.vm.GetSpec().GetGroup())
		for _, term := range v.vm.GetSpec().GetAffinity().GetNodeAffinity().GetPreferredDuringSchedulingIgnoredDuringExecution() {
			if matchesTerm(h, term.GetPreference()) {
				sum += int64(term.GetWeight())
			}
		}
		return sum
	})
}

func prefersHosts(v *subject) bool { return len(v.preferences()) > 0 }

// rateNodeAffinity is in proportion to the weights, as in Kubernetes: 90 against 100 is a mild preference.
func rateNodeAffinity(v *subject, hosts []*host, ratings []int64) {
	weights, most := v.preferences(), int64(1)
	for _, h := range hosts {
		most = max(most, weights[h.Index])
	}
	for i, h := range hosts {
		ratings[i] = weights[h.Index] * maxScore / most
	}
}
