package placement

import (
	"cmp"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// PendingToRetry returns the pending VMs whose answer the changes may have altered: the highest priority
// first, and then the oldest.
func PendingToRetry(t *txn.Turn, changes []state.Change, everything bool) []*droverv1.VirtualMachine {
	arrivals, changed := false, map[string]bool{}
	for _, change := range changes {
		before, _ := change.Before.(*droverv1.VirtualMachine)
		after, isVM := change.After.(*droverv1.VirtualMachine)
		switch {
		case !isVM || mayFree(before, after):
			everything = true
		case after.GetStatus().GetPhase() == vmctl.Pending:
			// Its own message and nomination are the result of a try, and no reason for another.
			if before.GetStatus().GetPhase() != vmctl.Pending || heldBack(before) || redefined(before, after) {
				changed[after.GetMetadata().GetName()] = true
			}
		default:
			arrivals = true
		}
	}
	var vms []*droverv1.VirtualMachine
	if everything || arrivals {
		for vm := range t.State().Pending() {
			if everything || changed[vm.GetMetadata().GetName()] || dependsOnOtherVMs(t, vm) {
				vms = append(vms, vm)
			}
		}
	} else {
		for _, name := range slices.Sorted(maps.Keys(changed)) {
			if vm := t.State().VM(name); vm.GetStatus().GetPhase() == vmctl.Pending {
				vms = append(vms, vm)
			}
		}
	}
	return vmctl.ByPriority(t, vms)
}

// heldBack reports whether a pending VM waited for something other than room.
func heldBack(vm *droverv1.VirtualMachine) bool {
	return vm.GetStatus().GetRestartTime() != nil || vm.GetStatus().GetRollCall() != 0 || object.Condition(vm, vmctl.Conflict) != nil
}

func redefined(before, after *droverv1.VirtualMachine) bool {
	was, is := before.GetMetadata(), after.GetMetadata()
	return was.GetGeneration() != is.GetGeneration() || !maps.Equal(was.GetLabels(), is.GetLabels())
}

// mayFree reports whether a change to a VM may take it out of the way of any other.
func mayFree(before, after *droverv1.VirtualMachine) bool {
	was, is := before.GetStatus(), after.GetStatus()
	on := cmp.Or(was.GetHost(), was.GetNominatedHost())
	freer := was.GetHoldTime() != nil && is.GetHoldTime() == nil || len(is.GetConditions()) < len(was.GetConditions())
	return on != "" && (was.GetHost() != is.GetHost() || was.GetNominatedHost() != is.GetNominatedHost() || redefined(before, after) || freer)
}

// dependsOnOtherVMs reports whether another VM's arrival can help a pending one: as a partner, by evening
// out a spread, or as a victim.
func dependsOnOtherVMs(t *txn.Turn, vm *droverv1.VirtualMachine) bool {
	spec := vm.GetSpec()
	return spec.GetAffinity().GetPodAffinity() != nil || len(spec.GetTopologySpreadConstraints()) > 0 || spec.GetGroup() != "" || t.Fleet().MayPreempt(vm)
}

// Place records the choice and its reservation in one command.
func Place(d *txn.Draft, stored *droverv1.VirtualMachine) {
	if stored.GetStatus().GetRestartTime() != nil || vmctl.MayRunElsewhere(d.Turn, stored) {
		vmctl.ShowConflict(d, txn.Edit(d, stored))
		return
	}
	placement, whyNot := d.Fleet().Place(stored)
	vm := txn.Edit(d, stored)
	if whyNot != "" {
		if vm.GetStatus().GetMessage() == "" {
			d.Warn(vm, "Unschedulable", "%s", whyNot)
		}
		vm.Status.NominatedHost = preempt(d, stored)
		if vm.GetStatus().GetNominatedHost() != "" {
			whyNot += "; room is being made on " + vm.GetStatus().GetNominatedHost()
		}
		vm.Status.Message = txn.Clip(whyNot)
		return
	}
	StartAt(d, vm, placement)
}

func StartAt(d *txn.Draft, vm *droverv1.VirtualMachine, placement scheduler.Placement) {
	vmctl.SetCondition(d, vm, vmctl.Conflict, "") // it is started only once that is over
	vm.Status = &droverv1.VirtualMachineStatus{
		Phase:          vmctl.Starting,
		Host:           placement.Host.Name,
		HostGeneration: vm.GetStatus().GetHostGeneration() + 1,
		ArrivalTime:    d.Timestamp(),
		PlacementTime:  d.Timestamp(),
		Reserved:       placement.Requests.Proto(),
		Cpu:            placement.CPU.Proto(),
		MachineType:    placement.MachineType,
		Platform:       placement.Platform,
		HardwareLevel:  vm.GetStatus().GetHardwareLevel(),
		Accelerator:    placement.Accelerator,
		Pools:          placement.Pools,
		Adoption:       vm.GetStatus().GetAdoption(),
		Volumes:        vm.GetStatus().GetVolumes(),
		Restarts:       vm.GetStatus().GetRestarts(),
		Recovering:     vm.GetStatus().GetRecovering(),
		FailedTargets:  vm.GetStatus().GetFailedTargets(),
		EarlierResults: vm.GetStatus().GetEarlierResults(),
		DriveChanges:   vm.GetStatus().GetDriveChanges(),
		Conditions:     vmctl.LastingConditions(vm.GetStatus()),
	}
	if vm.GetSpec().GetFlavor() != "" {
		vm.Status.RunningSpec = placement.Hardware
	}
	d.Note(vm, "Placed", "placed on %s", placement.Host.Name)
}
