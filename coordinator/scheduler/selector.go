package scheduler

import (
	"fmt"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
)

// NodeSelector is the rule of spec.nodeSelector. It goes by the current spec, also for a running VM.
const NodeSelector Rule = "node-selector"

var selectorFilter = filter{
	rule:   NodeSelector,
	nature: lasting,
	passes: func(v *subject, h *state.Host) bool {
		for key, want := range v.vm.GetSpec().GetNodeSelector() {
			if value, ok := h.Label(key); !ok || value != want {
				return false
			}
		}
		return true
	},
	reasons: func(v *subject, h *state.Host) (reasons []string) {
		selector := v.vm.GetSpec().GetNodeSelector()
		for _, key := range slices.Sorted(maps.Keys(selector)) {
			if value, ok := h.Label(key); !ok {
				reasons = append(reasons, fmt.Sprintf("it lacks the label %s=%s of the VM's nodeSelector", key, selector[key]))
			} else if value != selector[key] {
				reasons = append(reasons, fmt.Sprintf("its label %s is %q and the VM's nodeSelector wants %q", key, value, selector[key]))
			}
		}
		return reasons
	},
}
