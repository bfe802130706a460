package vm

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Observe records what a VM's host has seen of it. An observation of an earlier generation is ignored.
func Observe(d *txn.Draft, stored *droverv1.VirtualMachine, seen *nodev1.Observation) {
	if seen.GetGeneration() != stored.GetStatus().GetHostGeneration() {
		return
	}
	message, hadDeparted := txn.Clip(seen.GetMessage()), object.Departure(stored) != nil
	if hasMoreThanState(stored, seen) {
		vm := txn.Edit(d, stored)
		observeGuest(d, vm, seen)
		if object.Departure(vm) != nil && !seenDeparted(d, vm, hadDeparted, seen) {
			return
		}
	}
	switch phase := stored.GetStatus().GetPhase(); seen.GetState() {
	case nodev1.DomainState_DOMAIN_STATE_RUNNING:
		// An older agent reports no platform, and has not followed the plan for one.
		platform := seen.GetPlatform()
		if (platform != nil || KnownPhase(stored) == Starting) && !object.Same(platform, stored.GetStatus().GetPlatform()) {
			txn.Edit(d, stored).Status.Platform = proto.CloneOf(platform)
		}
		addresses := seen.GetAddresses()
		if !slices.Equal(addresses, stored.GetStatus().GetAddresses()) && len(addresses) <= object.MaxAddresses {
			txn.Edit(d, stored).Status.Addresses = addresses
		}
		if phase == Starting || phase == Unknown || message != stored.GetStatus().GetMessage() || Adopting(stored) {
			seenRunning(d, txn.Edit(d, stored), seen, message)
		}
	case nodev1.DomainState_DOMAIN_STATE_HELD_UP:
		vm := txn.Edit(d, stored)
		ClearUnknown(vm)
		vm.Status.Message = message
	case nodev1.DomainState_DOMAIN_STATE_RELEASED:
		if stored.GetStatus().GetDisposal() == Releasing {
			d.Note(stored, "Released", "it is a libvirt domain on %s", stored.GetStatus().GetHost())
			d.Remove(txn.Edit(d, stored))
		}
	case nodev1.DomainState_DOMAIN_STATE_STOPPED, nodev1.DomainState_DOMAIN_STATE_FAILED:
		// During a migration, a guest that is gone from one host may be on the other.
		if stored.GetStatus().GetMigration() == "" && stored.GetStatus().GetDisposal() != Releasing {
			vm := txn.Edit(d, stored)
			vm.Status.Volumes = slices.DeleteFunc(vm.Status.Volumes, func(v string) bool { return slices.Contains(seen.GetMade(), v) })
			vm.Status.Volumes = append(vm.Status.Volumes, seen.GetMade()...)
			SeenGone(d, vm, Ending{shutDown: seen.GetState() == nodev1.DomainState_DOMAIN_STATE_STOPPED, mayPass: seen.GetMayPass()}, message)
		}
		return
	default:
	}
	if len(stored.GetStatus().GetStorage().GetPending()) > 0 {
		beginPending(d, txn.Edit(d, stored))
	}
}

// seenDeparted handles a guest that was migrated or saved through libvirt. It has not died, so it keeps its host and
// becomes Unknown. The result is true if its user has stopped it and no host has it, so that it can be given up.
func seenDeparted(d *txn.Draft, vm *droverv1.VirtualMachine, known bool, seen *nodev1.Observation) bool {
	status := vm.GetStatus()
	status.LastKnownPhase = KnownPhase(vm)
	status.Phase = Unknown
	status.Message = object.Departure(vm).GetMessage()
	if !known {
		AwaitRollCall(d, vm)
	}
	return seen.GetState() == nodev1.DomainState_DOMAIN_STATE_STOPPED && !state.Wanted(vm) && !MayRunElsewhere(d.Turn, vm)
}

// Adopting reports whether the host of an adopted VM has yet to take the domain over from libvirt.
func Adopting(vm *droverv1.VirtualMachine) bool {
	return vm.GetStatus().GetAdoption() != nil && !vm.GetStatus().GetAdoption().GetComplete()
}

func seenRunning(d *txn.Draft, vm *droverv1.VirtualMachine, seen *nodev1.Observation, message string) {
	if Adopting(vm) {
		vm.Status.Adoption.Complete = true
	}
	ClearUnknown(vm)
	status := vm.GetStatus()
	status.Message = message
	if status.GetPhase() == Starting {
		status.Phase = Running
		status.StartTime, status.ReservedAmounts = d.Timestamp(), nil
		status.Cpu = cmp.Or(seen.GetCpu(), status.GetCpu())
		if len(status.GetFailedTargets()) > 0 {
			status.Restarts = 0 // those were tries to boot, and no crashes
		}
		status.FailedTargets, status.Recovering = nil, false
		if d.State().Host(status.GetHost()).Level() < version.Operations {
			status.DriveNames = nil // an older agent has named the drives by their positions
		}
		noteDisks(d, vm, seen)
		d.Note(vm, "Started", "booted on %s with a %s CPU: %s with %s", status.GetHost(),
			spelling.Of(status.GetCpu().GetMode()), status.GetCpu().GetModel(), spelling.Count(len(status.GetCpu().GetFeatures()), "feature"))
	}
}

// RemoveFromHost takes a VM off its host, and keeps only the part of its status that outlasts a boot.
func RemoveFromHost(vm *droverv1.VirtualMachine, phase droverv1.VirtualMachinePhase, message string) {
	before := vm.GetStatus()
	interruptWork(vm)
	work := workOf(vm)
	if work == nil {
		archiveOperation(before)
	}
	status := state.WithoutHost(before)
	status.Phase = phase
	status.Message = message
	status.Conditions = LastingConditions(before)
	if work != nil { // it goes on with the drives that it began with, once Reconcile has found it a host
		work.Host = ""
		status.Operation, status.RunningSpec = before.GetOperation(), before.GetRunningSpec()
		status.Conditions = append(status.Conditions, object.Condition(vm, Operating))
	}
	vm.Status = status
}

// Ending is how a guest, or its boot, has ended.
type Ending struct {
	shutDown bool
	// mayPass is set if a boot has failed for a cause that may go away by itself.
	mayPass bool
	// Final is set if the guest may have gone elsewhere, and so is not started again unasked.
	Final bool
}

// SeenGone records that a VM's guest has ended, and starts it again if its policy says so.
func SeenGone(d *txn.Draft, vm *droverv1.VirtualMachine, end Ending, message string) {
	before := vm.GetStatus()
	asked := KnownPhase(vm) == Stopping
	departed := object.Departure(vm) != nil
	if Adopting(vm) {
		before.Adoption.Complete = true
	}
	RemoveFromHost(vm, Stopped, message)
	if before.GetStartTime() == nil && before.GetAdoption() == nil && before.GetDisposal() != DeletingDisks {
		forgetEmptyPools(vm.GetStatus())
	}
	switch {
	case before.GetDisposal() == DeletingDisks:
	case asked && (!end.Final || !state.Wanted(vm)):
		vm.Status.Eviction, vm.Status.Recovering = afterStop(before.GetEviction()), before.GetEviction() != nil
		d.Note(vm, "Stopped", "stopped on %s: %s", before.GetHost(), message)
	case !end.Final && restart(d, vm, before, end):
	case end.shutDown:
		vm.Spec.PowerState = PowerOff
		d.Note(vm, "Stopped", "stopped on %s: %s", before.GetHost(), message)
	default:
		vm.Status.Phase, vm.Status.Message = Failed, "on "+before.GetHost()+": "+message
		d.Warn(vm, "Failed", "failed %s", vm.GetStatus().GetMessage())
	}
	if state.Wanted(vm) || departed || !end.shutDown {
		AwaitRollCall(d, vm)
	}
	Reconcile(d, vm)
}

// forgetEmptyPools is for a VM whose boot has failed. It forgets the pools in which no volume was made, so that other
// hosts can be tried.
func forgetEmptyPools(status *droverv1.VirtualMachineStatus) {
	status.Pools = slices.DeleteFunc(status.Pools, func(pool *droverv1.Pool) bool {
		return !slices.ContainsFunc(status.GetVolumes(), func(volume string) bool { return strings.HasPrefix(volume, pool.GetName()+"/") })
	})
}
