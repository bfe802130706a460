package control

import (
	"cmp"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	pending  = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING
	starting = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING
	running  = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING
	stopping = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING
	stopped  = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPED
	failed   = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED
	unknown  = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_UNKNOWN

	powerOn  = droverv1.PowerState_POWER_STATE_RUNNING
	powerOff = droverv1.PowerState_POWER_STATE_STOPPED
)

// Start asks for a VM to run.
func (t *Turn) Start(request *droverv1.StartRequest) (*droverv1.StartResponse, error) {
	_, err := t.serve(request, func(d *draft) error {
		vm, err := open[*droverv1.VirtualMachine](d, request.GetVm())
		if err != nil {
			return err
		}
		if err := d.prepareStart(vm, request); err != nil {
			return err
		}
		if vm.Spec.PowerState = powerOn; vm.GetStatus().GetPhase() == failed {
			vm.Status.Phase = stopped
		}
		d.steer(vm)
		return nil
	})
	return &droverv1.StartResponse{Vm: t.state.VM(request.GetVm())}, err
}

func (d *draft) prepareStart(vm *droverv1.VirtualMachine, request *droverv1.StartRequest) error {
	status := vm.GetStatus()
	refuse := func(why string) error {
		return apierror.New(apierror.WrongPhase, "cannot start %s: %s", request.GetVm(), why)
	}
	switch {
	case vm.GetMetadata().GetDeletionTimestamp() != nil:
		return refuse("it is being deleted")
	case object.Departure(vm) != nil:
		return refuse(object.Departure(vm).GetMessage())
	case status.GetHost() == "" && object.Condition(vm, conflict) != nil:
		return refuse(object.Condition(vm, conflict).GetMessage())
	case request.GetRecordedDrives() && status.GetHost() != "" && len(status.GetDriveChanges()) > 0:
		return refuse("it has its drives open; stop it first")
	case request.GetRecordedDrives():
		status.DriveChanges = nil
		d.setCondition(vm, driveChanged, "")
	}
	if status.GetRestartTime() != nil {
		status.RestartTime, status.Message = nil, ""
	}
	return nil
}

// Stop asks for a VM to be shut down.
func (t *Turn) Stop(request *droverv1.StopRequest) (*droverv1.StopResponse, error) {
	_, err := t.serve(request, func(d *draft) error {
		vm, err := open[*droverv1.VirtualMachine](d, request.GetVm())
		if vm.GetStatus().GetDisposal() == release {
			return apierror.New(apierror.WrongPhase, "cannot stop %s: it is being released", request.GetVm())
		}
		if err != nil {
			return err
		}
		vm.Spec.PowerState = powerOff
		d.steer(vm)
		if !request.GetForce() || vm.GetStatus().GetHost() == "" {
			return nil
		}
		vm.Status.ForceStop = true
		return CheckLevel(d.state, version.Conditions, "stop "+request.GetVm()+" by force")
	})
	return &droverv1.StopResponse{Vm: t.state.VM(request.GetVm())}, err
}

// steer takes a VM one step towards what its user wants. Whatever changes either calls it.
func (d *draft) steer(vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	deleted := vm.GetMetadata().GetDeletionTimestamp() != nil
	unwanted := !state.Wanted(vm)
	if unwanted {
		status.Eviction, status.NominatedHost, status.PreemptionAttempts, status.RestartTime, status.Restarts = nil, "", nil, nil, 0
		status.Recovering = false
		d.clearReboot(vm)
	} else if knownPhase(vm) != stopping {
		status.ForceStop = false
	}
	switch {
	case status.GetDisposal() == release:
	case status.GetMigration() != "":
		// Until the migration ends, nobody knows which host to tell.
		if m := d.state.Migration(status.GetMigration()); deleted || unwanted && !m.GetStatus().GetCold() {
			abort(copyOf(d, m), abortCancelled)
		}
	case status.GetHost() != "":
		if unwanted && knownPhase(vm) != stopping {
			setKnownPhase(vm, stopping)
			d.note(vm, "Stopping", "shutting down on %s", status.GetHost())
		}
	case deleted:
		d.dispose(vm)
	case unwanted:
		if status.GetPhase() != stopped {
			status.Phase, status.Message = stopped, ""
		}
	case status.GetPhase() != pending && status.GetPhase() != failed:
		status.Phase, status.Message = pending, ""
	}
}

// knownPhase looks through Unknown: a host's silence does not change what it has been told.
func knownPhase(vm *droverv1.VirtualMachine) droverv1.VirtualMachinePhase {
	return knownPhaseOf(vm.GetStatus())
}

func knownPhaseOf(status *droverv1.VirtualMachineStatus) droverv1.VirtualMachinePhase {
	return cmp.Or(status.GetLastKnownPhase(), status.GetPhase())
}

func setKnownPhase(vm *droverv1.VirtualMachine, phase droverv1.VirtualMachinePhase) {
	if vm.GetStatus().GetPhase() == unknown {
		vm.Status.LastKnownPhase = phase
	} else {
		vm.Status.Phase = phase
	}
}

func loseSight(vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	status.LastKnownPhase, status.Phase = knownPhase(vm), unknown
	status.Message = "host " + status.GetHost() + " is not ready; the guest may be running"
}

func regainSight(vm *droverv1.VirtualMachine) {
	if status := vm.GetStatus(); status.GetPhase() == unknown {
		status.Phase, status.LastKnownPhase, status.Message = status.GetLastKnownPhase(), 0, ""
	}
}
