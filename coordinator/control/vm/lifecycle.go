package vm

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The phases and power states of a VM, by shorter names.
const (
	Pending  = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING
	Starting = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING
	Running  = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING
	Stopping = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING
	Stopped  = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPED
	Failed   = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED
	Unknown  = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_UNKNOWN

	PowerOn  = droverv1.PowerState_POWER_STATE_RUNNING
	PowerOff = droverv1.PowerState_POWER_STATE_STOPPED
)

// Start asks for a VM to run.
func Start(t *txn.Turn, request *droverv1.StartRequest) (*droverv1.StartResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, request.GetVm())
		if err != nil {
			return err
		}
		if err := prepareStart(d, vm, request); err != nil {
			return err
		}
		vm.Spec.PowerState = PowerOn
		if vm.GetStatus().GetPhase() == Failed {
			vm.Status.Phase = Stopped
		}
		Reconcile(d, vm)
		return nil
	})
	return &droverv1.StartResponse{Vm: t.State().VM(request.GetVm())}, err
}

func prepareStart(d *txn.Draft, vm *droverv1.VirtualMachine, request *droverv1.StartRequest) error {
	status := vm.GetStatus()
	refuse := func(why string) error {
		return apierror.New(apierror.WrongPhase, "cannot start %s: %s", request.GetVm(), why)
	}
	switch {
	case vm.GetMetadata().GetDeletionTimestamp() != nil:
		return refuse("it is being deleted")
	case object.Departure(vm) != nil:
		return refuse(object.Departure(vm).GetMessage())
	case status.GetHost() == "" && object.Condition(vm, Conflict) != nil:
		return refuse(object.Condition(vm, Conflict).GetMessage())
	case request.GetRecordedDrives() && status.GetHost() != "" && len(status.GetDriveChanges()) > 0:
		return refuse("it has its drives open; stop it first")
	case request.GetRecordedDrives():
		status.DriveChanges = nil
		SetCondition(d, vm, DriveChanged, "")
	}
	if status.GetRestartTime() != nil {
		status.RestartTime, status.Message = nil, ""
	}
	return nil
}

// Stop asks for a VM to be shut down.
func Stop(t *txn.Turn, request *droverv1.StopRequest) (*droverv1.StopResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, request.GetVm())
		if vm.GetStatus().GetDisposal() == Releasing {
			return apierror.New(apierror.WrongPhase, "cannot stop %s: it is being released", request.GetVm())
		}
		if err != nil {
			return err
		}
		vm.Spec.PowerState = PowerOff
		Reconcile(d, vm)
		if !request.GetForce() || vm.GetStatus().GetHost() == "" {
			return nil
		}
		vm.Status.ForceStop = true
		return txn.CheckLevel(d.State(), version.Conditions, "stop "+request.GetVm()+" by force")
	})
	return &droverv1.StopResponse{Vm: t.State().VM(request.GetVm())}, err
}

// Reconcile takes a VM one step towards the state that its user wants. Call it after any change to the VM's spec or
// phase.
func Reconcile(d *txn.Draft, vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	unwanted := !state.Wanted(vm)
	if unwanted {
		status.Eviction = nil
		status.NominatedHost = ""
		status.PreemptionAttempts = nil
		status.RestartTime = nil
		status.Restarts = 0
		status.Recovering = false
		clearReboot(d, vm)
	} else if KnownPhase(vm) != Stopping {
		status.ForceStop = false
	}
	if !unwanted || status.GetHost() == "" { // a guest that is to stop gets no new work
		advanceWork(d, vm)
	}
	deleted := vm.GetMetadata().GetDeletionTimestamp() != nil
	switch {
	case status.GetDisposal() == Releasing:
	case status.GetMigration() != "":
		// Until the migration ends, nobody knows which host to tell.
		if m := d.State().Migration(status.GetMigration()); deleted || unwanted && !m.GetStatus().GetCold() {
			AbortMigration(txn.Edit(d, m), droverv1.AbortReason_ABORT_REASON_CANCELLED)
		}
	case status.GetHost() != "":
		if unwanted && KnownPhase(vm) != Stopping {
			interruptWork(vm)
			setKnownPhase(vm, Stopping)
			d.Note(vm, "Stopping", "shutting down on %s", status.GetHost())
		}
	case deleted:
		dispose(d, vm)
	case unwanted:
		if status.GetPhase() != Stopped {
			status.Phase, status.Message = Stopped, ""
		}
	case status.GetPhase() != Pending && status.GetPhase() != Failed:
		status.Phase, status.Message = Pending, ""
	}
}

// KnownPhase returns a VM's phase or, if that is Unknown, its phase before. A silent host still has the orders that it
// had.
func KnownPhase(vm *droverv1.VirtualMachine) droverv1.VirtualMachinePhase {
	return knownPhaseOf(vm.GetStatus())
}

func knownPhaseOf(status *droverv1.VirtualMachineStatus) droverv1.VirtualMachinePhase {
	return cmp.Or(status.GetLastKnownPhase(), status.GetPhase())
}

func setKnownPhase(vm *droverv1.VirtualMachine, phase droverv1.VirtualMachinePhase) {
	if vm.GetStatus().GetPhase() == Unknown {
		vm.Status.LastKnownPhase = phase
	} else {
		vm.Status.Phase = phase
	}
}

// MarkUnknown gives a VM the phase Unknown, because its host is not ready.
func MarkUnknown(vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	status.LastKnownPhase, status.Phase = KnownPhase(vm), Unknown
	status.Message = "host " + status.GetHost() + " is not ready; the guest may be running"
}

// ClearUnknown undoes MarkUnknown.
func ClearUnknown(vm *droverv1.VirtualMachine) {
	if status := vm.GetStatus(); status.GetPhase() == Unknown {
		status.Phase = status.GetLastKnownPhase()
		status.LastKnownPhase = 0
		status.Message = ""
	}
}

// ByPriority sorts VMs in place, the highest priority first, and returns them.
func ByPriority(t *txn.Turn, vms []*droverv1.VirtualMachine) []*droverv1.VirtualMachine {
	slices.SortStableFunc(vms, func(a, b *droverv1.VirtualMachine) int {
		return cmp.Compare(t.State().Class(b).GetValue(), t.State().Class(a).GetValue())
	})
	return vms
}

// AbortMigration tells both hosts to give a migration up. They still decide which of them has the guest.
func AbortMigration(m *droverv1.Migration, why droverv1.AbortReason) {
	if status := m.GetStatus(); status.GetVerdict() == droverv1.Verdict_VERDICT_UNSPECIFIED && status.GetAbort() == 0 {
		status.Abort = why
	}
}

// Arrive gives a running VM to another host.
func Arrive(d *txn.Draft, vm *droverv1.VirtualMachine, host string) {
	status := vm.GetStatus()
	status.Host = host
	status.HostGeneration = status.GetHostGeneration() + 1
	status.ArrivalTime = d.Timestamp()
	status.Eviction = nil
	status.FailedTargets = nil
	status.FailedMigrations = 0
	status.HoldTime = nil
	status.Followed = false
	status.MaybePlugged = nil // a guest that has more than its spec does not migrate
	ClearUnknown(vm)
	if !d.HostReady(host) {
		MarkUnknown(vm)
	}
}
