package scheduler

import (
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
		return selector.HostHas(h.Host, v.vm.GetSpec().GetNodeSelector()) && selector.HostHas(h.Host, v.group.GetNodeSelector())
	},
	reasons: func(v *subject, h *host) []string {
		return append(selector.HostLacks(h.Host, v.vm.GetSpec().GetNodeSelector(), "the VM's"),
			selector.HostLacks(h.Host, v.group.GetNodeSelector(), "its group's")...)
	},
	brief: briefly(didNotMatch),
}

var nodeAffinityFilter = filter{
	rule:    NodeAffinity,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		terms := v.requiredTerms()
		matches := func(term *droverv1.NodeSelectorTerm) bool { return selector.HostMatches(h.Host, term) }
		return len(terms) == 0 || slices.ContainsFunc(terms, matches)
	},
	reasons: func(v *subject, h *host) []string {
		var unmet []string
		for _, term := range v.requiredTerms() {
			if r := selector.FirstUnmet(h.Host, term); r != nil {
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

func (v *subject) preferences() []int64 {
	return v.profile.preferences.Get(v.fleet.index, func(h *host) int64 {
		sum := dedication(h, v.vm.GetSpec().GetGroup())
		for _, term := range v.vm.GetSpec().GetAffinity().GetNodeAffinity().GetPreferredDuringSchedulingIgnoredDuringExecution() {
			if selector.HostMatches(h.Host, term.GetPreference()) {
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
