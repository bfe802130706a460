package scheduler

import (
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Network is the rule that a host must have all of a VM's networks.
const Network Rule = "network"

func hasNetwork(h *host, nic *droverv1.Interface) bool {
	networks := h.Status().GetNetworks()
	return slices.Contains(networks, nic.GetNetwork()) || !h.Reported() && len(networks) == 0
}

var networkFilter = filter{
	rule:    Network,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		return !slices.ContainsFunc(v.hardware.GetInterfaces(), func(nic *droverv1.Interface) bool { return !hasNetwork(h, nic) })
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, nic := range v.hardware.GetInterfaces() {
			if reason := "it has no network " + nic.GetNetwork(); !hasNetwork(h, nic) && !slices.Contains(reasons, reason) {
				reasons = append(reasons, reason)
			}
		}
		return reasons
	},
	brief: briefly("lack a network of the VM's"),
}
