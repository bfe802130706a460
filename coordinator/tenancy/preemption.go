package tenancy

import (
	"google.golang.org/protobuf/proto"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The reasons of the events of a preemption, which are the only ones that name a VM other than their own.
const (
	ReasonPreempting = "Preempting"
	ReasonPreempted  = "Preempted"
)

// CensorEvent returns an event as a tenant may see it.
func CensorEvent(event *droverv1.Event) *droverv1.Event {
	switch event.GetReason() {
	case ReasonPreempting:
		event = proto.CloneOf(event)
		event.Message = "making room by moving or stopping VMs of lower priority"
	case ReasonPreempted:
		event = proto.CloneOf(event)
		event.Message = "a VM of higher priority needs its room"
	}
	return event
}

// CensorVM returns a VM without the names of those that it preempts, or that preempt it.
func CensorVM(vm *droverv1.VirtualMachine) *droverv1.VirtualMachine {
	preempted := vm.GetStatus().GetEviction().GetReason() == droverv1.EvictionReason_EVICTION_REASON_PREEMPTION
	if !preempted && len(vm.GetStatus().GetPreemptionAttempts()) == 0 {
		return vm
	}
	vm = proto.CloneOf(vm)
	vm.Status.PreemptionAttempts = nil
	if preempted {
		vm.Status.Eviction.Cause = ""
	}
	return vm
}
