package control

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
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
	case object.Departure(vm) != nil && state.Wanted(vm):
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

// observe takes in what a VM's host has seen of it.
func (d *draft) observe(stored *droverv1.VirtualMachine, seen *nodev1.Observation) {
	if seen.GetGeneration() != stored.GetStatus().GetHostGeneration() {
		return
	}
	message, hadDeparted := clip(seen.GetMessage()), object.Departure(stored) != nil
	if eventful(stored, seen) {
		vm := copyOf(d, stored)
		d.observeGuest(vm, seen)
		if object.Departure(vm) != nil && !d.seenDeparted(vm, hadDeparted, seen) {
			return
		}
	}
	switch phase := stored.GetStatus().GetPhase(); seen.GetState() {
	case nodev1.DomainState_DOMAIN_STATE_RUNNING:
		if phase == starting || phase == unknown || message != stored.GetStatus().GetMessage() || adopting(stored) {
			d.seenRunning(copyOf(d, stored), seen, message)
		}
	case nodev1.DomainState_DOMAIN_STATE_HELD_UP:
		vm := copyOf(d, stored)
		regainSight(vm)
		vm.Status.Message = message
	case nodev1.DomainState_DOMAIN_STATE_RELEASED:
		if stored.GetStatus().GetDisposal() == release {
			d.note(stored, "Released", "it is a libvirt domain on %s", stored.GetStatus().GetHost())
			d.remove(copyOf(d, stored))
		}
	case nodev1.DomainState_DOMAIN_STATE_STOPPED, nodev1.DomainState_DOMAIN_STATE_FAILED:
		// During a migration, gone from one host is not gone.
		if stored.GetStatus().GetMigration() == "" && stored.GetStatus().GetDisposal() != release {
			vm := copyOf(d, stored)
			vm.Status.Volumes = append(slices.DeleteFunc(vm.Status.Volumes, func(v string) bool { return slices.Contains(seen.GetMade(), v) }), seen.GetMade()...)
			d.seenGone(vm, ending{shutDown: seen.GetState() == nodev1.DomainState_DOMAIN_STATE_STOPPED, mayPass: seen.GetMayPass()}, message)
		}
	default:
	}
}

// seenDeparted keeps a guest that has left or been saved on its host, as Unknown: it has not died.
// It reports true once a stop may give the guest up, as no host has it.
func (d *draft) seenDeparted(vm *droverv1.VirtualMachine, known bool, seen *nodev1.Observation) bool {
	status := vm.GetStatus()
	status.LastKnownPhase, status.Phase, status.Message = knownPhase(vm), unknown, object.Departure(vm).GetMessage()
	if !known {
		d.awaitRollCall(vm)
	}
	return seen.GetState() == nodev1.DomainState_DOMAIN_STATE_STOPPED && !d.unaccounted(vm)
}

// adopting is true until a VM's host has reported on it, which it does only once it has claimed the domain.
func adopting(vm *droverv1.VirtualMachine) bool {
	return vm.GetStatus().GetAdoption() != nil && !vm.GetStatus().GetAdoption().GetComplete()
}

func (d *draft) seenRunning(vm *droverv1.VirtualMachine, seen *nodev1.Observation, message string) {
	if adopting(vm) {
		vm.Status.Adoption.Complete = true
	}
	regainSight(vm)
	status := vm.GetStatus()
	status.Message = message
	if status.GetPhase() == starting {
		status.Phase, status.StartTime, status.Cpu = running, d.timestamp(), cmp.Or(seen.GetCpu(), status.GetCpu())
		if len(status.GetFailedTargets()) > 0 {
			status.Restarts = 0 // those were tries to boot, and no crashes
		}
		status.FailedTargets, status.Recovering = nil, false
		d.noteDisks(vm, seen)
		d.note(vm, "Started", "booted on %s with a %s CPU: %s with %s", status.GetHost(),
			spelling.Of(status.GetCpu().GetMode()), status.GetCpu().GetModel(), spelling.Count(len(status.GetCpu().GetFeatures()), "feature"))
	}
}

// unhost leaves of a VM's status what outlasts a boot.
func unhost(vm *droverv1.VirtualMachine, phase droverv1.VirtualMachinePhase, message string) {
	before := vm.GetStatus()
	vm.Status = &droverv1.VirtualMachineStatus{
		Phase: phase, Message: message, HostGeneration: before.GetHostGeneration(), LastHost: cmp.Or(before.GetHost(), before.GetLastHost()),
		Pools: before.GetPools(), Volumes: before.GetVolumes(), Adoption: before.GetAdoption(), Disposal: before.GetDisposal(),
		DriveChanges: before.GetDriveChanges(), Conditions: lasting(before),
	}
}

// ending is how a guest, or its boot, has ended.
type ending struct {
	shutDown bool
	// mayPass is set if a boot has failed for a cause that may go away by itself.
	mayPass bool
	// final is set if the guest may have gone elsewhere, and so is not started again unasked.
	final bool
}

func (d *draft) seenGone(vm *droverv1.VirtualMachine, end ending, message string) {
	before, asked, departed := vm.GetStatus(), knownPhase(vm) == stopping, object.Departure(vm) != nil
	if adopting(vm) {
		before.Adoption.Complete = true
	}
	unhost(vm, stopped, message)
	if before.GetStartTime() == nil && before.GetAdoption() == nil && before.GetDisposal() != deletingDisks {
		forgetEmptyPools(vm.GetStatus())
	}
	switch {
	case before.GetDisposal() == deletingDisks:
	case asked:
		vm.Status.Eviction, vm.Status.Recovering = afterStop(before.GetEviction()), before.GetEviction() != nil
		d.note(vm, "Stopped", "stopped on %s: %s", before.GetHost(), message)
	case !end.final && d.restart(vm, before, end):
	case end.shutDown:
		vm.Spec.PowerState = powerOff
		d.note(vm, "Stopped", "stopped on %s: %s", before.GetHost(), message)
	default:
		vm.Status.Phase, vm.Status.Message = failed, "on "+before.GetHost()+": "+message
		d.warn(vm, "Failed", "failed %s", vm.GetStatus().GetMessage())
	}
	if state.Wanted(vm) || departed || !end.shutDown {
		d.awaitRollCall(vm)
	}
	d.steer(vm)
}

// forgetEmptyPools frees a VM that has not booted from the storage in which it has no volume.
func forgetEmptyPools(status *droverv1.VirtualMachineStatus) {
	status.Pools = slices.DeleteFunc(status.Pools, func(pool *droverv1.Pool) bool {
		return !slices.ContainsFunc(status.GetVolumes(), func(volume string) bool { return strings.HasPrefix(volume, pool.GetName()+"/") })
	})
}
