package scheduler

import (
	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// NUMA is the rule that a guest with dedicated CPUs, huge pages or nodes of its own must fit its host's nodes.
const NUMA Rule = "numa"

// layoutFilter judges a host as if it were empty, and partsFilter by what its VMs have left.
var (
	layoutFilter = pinningFilter(true, func(h *host) *pinning.Room { return h.Layout.Empty() })
	partsFilter  = pinningFilter(false, (*host).Parts)
)

func pinningFilter(empty bool, room func(*host) *pinning.Room) filter {
	// A host that is only described may leave its topology out, and an older agent is left to the rule agent-level.
	return filter{
		rule: NUMA, lasting: empty, static: empty,
		applies: func(v *subject) bool { return v.demand != nil },
		passes:  func(v *subject, h *host) bool { return room(h) == nil || room(h).Fits(v.demand) },
		named: func(v *subject, h *host) (reasons []*droverv1.Reason) {
			if !empty && !h.Layout.Empty().Fits(v.demand) {
				return nil // layoutFilter has said why
			}
			if lack := room(h).NodesLack(v.demand); lack != "" {
				reasons = append(reasons, &droverv1.Reason{Rule: string(NUMA), Message: lack})
			}
			for _, lack := range room(h).DevicesLack(v.demand) {
				reasons = append(reasons, &droverv1.Reason{Rule: string(Devices), Message: lack})
			}
			return reasons
		},
		brief: func(v *subject, h *host) string {
			if len(room(h).DevicesLack(v.demand)) > 0 {
				return "have too few free PCI devices"
			}
			return "have too little room in their NUMA nodes"
		},
	}
}

// partsOn returns the parts that the VM would take of a host, as things stand.
func (v *subject) partsOn(h *host) state.Amounts {
	if v.demand == nil || h.Parts() == nil {
		return nil
	}
	return pinning.AmountsOf(h.Parts().Pin(v.demand))
}
