package scheduler

import (
	"fmt"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The rules about size.
const (
	Resources Rule = "resources"
	VCPUs     Rule = "vcpus"
	Balance   Rule = "balance"
)

var resourcesFilter = filter{
	rule:   Resources,
	passes: func(v *subject, h *host) bool { return v.requests.CPU <= max(h.Room.CPU, 0) && v.hasMemory(h) },
	reasons: func(v *subject, h *host) (reasons []string) {
		if free := max(h.Room.CPU, 0); v.requests.CPU > free {
			reasons = append(reasons, fmt.Sprintf("it has %s CPU free and the VM needs %s", free, v.requests.CPU))
		}
		if free := max(h.Room.Memory, 0); v.requests.Memory > free {
			reasons = append(reasons, fmt.Sprintf("it has %s of memory free and the VM needs %s", free, v.requests.Memory))
		} else if !v.hasMemory(h) {
			reasons = append(reasons, fmt.Sprintf("it has %s of memory free outside its huge pages and the VM needs %s",
				max(free-h.IdlePages, 0), v.requests.Memory-v.pages))
		}
		return reasons
	},
	brief: func(v *subject, h *host) string {
		if !v.hasMemory(h) {
			return "have too little free memory"
		}
		return "have too little free CPU"
	},
}

func (v *subject) hasMemory(h *host) bool {
	return v.requests.Memory <= max(h.Room.Memory, 0) && v.requests.Memory-v.pages <= max(h.Room.Memory-h.IdlePages, 0)
}

// hugePages also counts those that an adopted domain has by its own definition.
func (v *subject) hugePages() quantity.Bytes {
	if len(v.needs.GetHugePages()) > 0 {
		return object.Memory(v.hardware)
	}
	return v.demand.Pages()
}

// Overcommit lets guests share CPUs with each other. One guest with more than its host has would
// wait for itself.
var vcpusFilter = filter{
	rule:    VCPUs,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		return quantity.MilliCPU(v.hardware.GetVcpus())*quantity.CPU <= h.CPUsFor(v.hardware)
	},
	reasons: func(v *subject, h *host) []string {
		kind, cpus := "real", h.CPUsFor(v.hardware)
		if cpus < h.Capacity.CPU {
			kind = "shared"
		}
		return one(fmt.Sprintf("the VM has %d virtual CPUs and it has only %s %s ones", v.hardware.GetVcpus(), cpus, kind))
	},
	brief: briefly("have fewer CPUs than the VM"),
}

// rateBalance goes by the share of its CPU and memory that a host would have left.
func rateBalance(v *subject, hosts []*host, ratings []int64) {
	pack := v.state.Config().GetSpec().GetBalance() == droverv1.Balance_BALANCE_PACK
	for i, h := range hosts {
		left := h.Room.Minus(v.requests)
		share := float32(float32(max(left.CPU, 0))*h.PerCPU) + float32(float32(max(left.Memory, 0))*h.PerByte)
		ratings[i] = int64(share*(maxScore/2) + 0.5)
		if pack {
			ratings[i] = maxScore - ratings[i]
		}
	}
}
