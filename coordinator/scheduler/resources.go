package scheduler

import (
	"fmt"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
)

// The rules about size.
const (
	Resources Rule = "resources"
	VCPUs     Rule = "vcpus"
)

var resourcesFilter = filter{
	rule:   Resources,
	nature: passing,
	passes: func(v *subject, h *state.Host) bool { return h.HasRoom(v.requests) },
	reasons: func(v *subject, h *state.Host) (reasons []string) {
		if free := max(h.Free().CPU, 0); v.requests.CPU > free {
			reasons = append(reasons, fmt.Sprintf("it has %s CPU free and the VM needs %s", free, v.requests.CPU))
		}
		if free := max(h.Free().Memory, 0); v.requests.Memory > free {
			reasons = append(reasons, fmt.Sprintf("it has %s of memory free and the VM needs %s", free, v.requests.Memory))
		}
		return reasons
	},
}

// Overcommit lets guests share CPUs with each other. One guest with more than its host has would
// wait for itself.
var vcpusFilter = filter{
	rule:   VCPUs,
	nature: lasting,
	passes: func(v *subject, h *state.Host) bool {
		return quantity.MilliCPU(v.hardware.GetVcpus())*quantity.CPU <= h.Capacity.CPU
	},
	reasons: func(v *subject, h *state.Host) []string {
		return one(fmt.Sprintf("the VM has %d virtual CPUs and it has only %s real ones", v.hardware.GetVcpus(), h.Capacity.CPU))
	},
}

// leastAllocated spreads VMs out, by the share of CPU and memory that a host would have left.
func leastAllocated(v *subject, h *state.Host) int64 {
	left := h.Free().Minus(v.requests)
	return (share(left.CPU, h.Allocatable.CPU) + share(left.Memory, h.Allocatable.Memory)) / 2
}

func share[T ~int64](part, whole T) int64 {
	if part <= 0 {
		return 0
	}
	return int64(float64(part) / float64(whole) * maxScore)
}
