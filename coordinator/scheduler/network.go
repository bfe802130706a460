package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Network is the rule that a host must have all of a VM's networks.
const Network Rule = "network"

func hasNetwork(h *state.Host, nic *droverv1.Interface) bool {
	networks := h.Status().GetNetworks()
	return slices.Contains(networks, nic.GetNetwork()) || !h.Reported() && len(networks) == 0
}

var networkFilter = filter{
	rule:   Network,
	nature: lasting,
	passes: func(v *subject, h *state.Host) bool {
		return !slices.ContainsFunc(v.hardware.GetInterfaces(), func(nic *droverv1.Interface) bool { return !hasNetwork(h, nic) })
	},
	reasons: func(v *subject, h *state.Host) (reasons []string) {
		for _, nic := range v.hardware.GetInterfaces() {
			if reason := "it has no network " + nic.GetNetwork(); !hasNetwork(h, nic) && !slices.Contains(reasons, reason) {
				reasons = append(reasons, reason)
			}
		}
		return reasons
	},
}
