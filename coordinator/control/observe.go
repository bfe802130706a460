package control

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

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
		// An older agent reports no platform, and has not followed the plan for one.
		if platform := seen.GetPlatform(); (platform != nil || knownPhase(stored) == starting) && !object.Same(platform, stored.GetStatus().GetPlatform()) {
			copyOf(d, stored).Status.Platform = proto.CloneOf(platform)
		}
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
// It reports true once a user's stop may give the guest up, as no host has it.
func (d *draft) seenDeparted(vm *droverv1.VirtualMachine, known bool, seen *nodev1.Observation) bool {
	status := vm.GetStatus()
	status.LastKnownPhase, status.Phase, status.Message = knownPhase(vm), unknown, object.Departure(vm).GetMessage()
	if !known {
		d.awaitRollCall(vm)
	}
	return seen.GetState() == nodev1.DomainState_DOMAIN_STATE_STOPPED && !state.Wanted(vm) && !d.unaccounted(vm)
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
	status := state.WithoutHost(before)
	status.Phase, status.Message, status.Conditions = phase, message, lasting(before)
	vm.Status = status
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
	case asked && (!end.final || !state.Wanted(vm)):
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
