package vm

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// onlyByApply keeps callers from asking for a hot-plug by itself, which would bypass the spec and the reservation.
func onlyByApply(*droverv1.VirtualMachine, *droverv1.OperationAction) string {
	return "apply the VM with the size, the interface or the limits that it should have"
}

// plugEnded takes in the result of a hot-plug. One with an unknown outcome stays pending, and package hotplug begins it again.
func plugEnded(d *txn.Draft, vm *droverv1.VirtualMachine, result *droverv1.OperationResult) {
	change, status := actionOf(vm).GetHotPlug(), vm.GetStatus()
	switch result.GetOutcome() {
	case outcomeSucceeded:
		setRunningSpec(d, vm, hardware.Plugged(object.RunningSpec(vm), change))
		d.Note(vm, "HotPlugged", "it now has %s", hardware.Describe(change))
	case outcomeFailed:
	default:
		mayHave := hardware.Plugged(object.RunningSpec(vm), status.GetMaybePlugged()...)
		if len(hardware.Enlarging(mayHave, change)) > 0 {
			status.MaybePlugged = hardware.Enlarging(hardware.Plugged(object.RunningSpec(vm), change), status.GetMaybePlugged()...)
			status.MaybePlugged = append(status.MaybePlugged, proto.CloneOf(change))
		}
		return
	}
	status.MaybePlugged = hardware.Enlarging(object.RunningSpec(vm), status.GetMaybePlugged()...)
	// Even an empty record has package hotplug bring the reservation in line.
	ended := func(other *droverv1.HotPlugAction) bool { return proto.Equal(other, change) }
	pending := slices.DeleteFunc(status.GetHotPlug().GetPending(), ended)
	status.HotPlug = &droverv1.HotPlug{Pending: pending, Moves: status.GetHotPlug().GetMoves()}
}
