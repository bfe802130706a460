package selector

import (
	"fmt"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// HostHas reports whether a host has all of a nodeSelector's labels.
func HostHas(h *state.Host, wanted map[string]string) bool {
	for key, want := range wanted {
		if value, ok := h.Label(key); !ok || value != want {
			return false
		}
	}
	return true
}

// HostLacks says which of them it lacks. whose is the owner of the selector, such as "the VM's".
func HostLacks(h *state.Host, wanted map[string]string, whose string) (reasons []string) {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if value, ok := h.Label(key); !ok {
			reasons = append(reasons, fmt.Sprintf("it lacks the label %s=%s of %s nodeSelector", key, wanted[key], whose))
		} else if value != wanted[key] {
			reasons = append(reasons, fmt.Sprintf("its label %s is %q and %s nodeSelector wants %q", key, value, whose, wanted[key]))
		}
	}
	return reasons
}

// HostMatches reports whether a host meets a term of a node affinity. None meets an empty term.
func HostMatches(h *state.Host, term *droverv1.NodeSelectorTerm) bool {
	return len(term.GetMatchExpressions())+len(term.GetMatchFields()) > 0 && FirstUnmet(h, term) == nil
}

// FirstUnmet returns the first requirement of a term that a host does not meet, or nil.
func FirstUnmet(h *state.Host, term *droverv1.NodeSelectorTerm) *droverv1.Requirement {
	for _, r := range term.GetMatchExpressions() {
		if value, present := h.Label(r.GetKey()); !Meets(r, value, present) {
			return r
		}
	}
	for _, r := range term.GetMatchFields() {
		if !Meets(r, h.Name, true) {
			return r
		}
	}
	return nil
}
