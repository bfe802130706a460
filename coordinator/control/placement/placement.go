package placement

import (
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// place gives a pending VM a host, or records why there is none and begins to make room.
func place(d *txn.Draft, stored *droverv1.VirtualMachine) {
	status := stored.GetStatus()
	if c := vmctl.Busy(stored); c != nil {
		txn.Edit(d, stored).Status.Message = c.GetMessage()
		return
	}
	if status.GetRestartTime() != nil || vmctl.MayRunElsewhere(d.Turn, stored) {
		vmctl.ShowConflict(d, txn.Edit(d, stored))
		return
	}
	placement, whyNot := d.Fleet().Place(stored)
	if placement.Host != nil {
		StartAt(d, txn.Edit(d, stored), placement)
		return
	}
	if status.GetMessage() == "" {
		d.Warn(stored, "Unschedulable", "%s", whyNot)
	}
	nominated := preempt(d, stored)
	if nominated != "" {
		whyNot += "; room is being made on " + nominated
	}
	// Most tries change nothing, and are spared the copy.
	if message := txn.Clip(whyNot); message != status.GetMessage() || nominated != status.GetNominatedHost() {
		vm := txn.Edit(d, stored)
		vm.Status.Message, vm.Status.NominatedHost = message, nominated
	}
}

// StartAt tells a host to boot a VM, and reserves its room there.
func StartAt(d *txn.Draft, vm *droverv1.VirtualMachine, placement scheduler.Placement) {
	vmctl.SetCondition(d, vm, vmctl.Conflict, "") // a VM is placed only once its conflict is over
	vm.Status = &droverv1.VirtualMachineStatus{
		Pinning:         d.Pin(placement.Hardware, placement.Host.Name),
		Phase:           vmctl.Starting,
		Host:            placement.Host.Name,
		HostGeneration:  vm.GetStatus().GetHostGeneration() + 1,
		ArrivalTime:     d.Timestamp(),
		PlacementTime:   d.Timestamp(),
		Reserved:        placement.Requests.Proto(),
		Cpu:             placement.CPU.Proto(),
		MachineType:     placement.MachineType,
		Platform:        placement.Platform,
		HardwareLevel:   vm.GetStatus().GetHardwareLevel(),
		Accelerator:     placement.Accelerator,
		Pools:           placement.Pools,
		Adoption:        vm.GetStatus().GetAdoption(),
		Volumes:         vm.GetStatus().GetVolumes(),
		Restarts:        vm.GetStatus().GetRestarts(),
		Recovering:      vm.GetStatus().GetRecovering(),
		FailedTargets:   vm.GetStatus().GetFailedTargets(),
		DriveNames:      vmctl.NameDrives(vm, placement.Host),
		EarlierResults:  vm.GetStatus().GetEarlierResults(),
		DriveChanges:    vm.GetStatus().GetDriveChanges(),
		Storage:         vm.GetStatus().GetStorage(),
		ReservedAmounts: placement.Space,
		Conditions:      vmctl.LastingConditions(vm.GetStatus()),
	}
	if vm.GetSpec().GetFlavor() != "" {
		vm.Status.RunningSpec = placement.Hardware
	}
	d.Note(vm, "Placed", "placed on %s", placement.Host.Name)
	vmctl.WarnOfOvercommit(d, vm, placement.Host)
}
