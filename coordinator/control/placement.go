package control

import (
	"cmp"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Settle draws the consequences of the turn so far: it takes evictions and jobs further, and seeks
// hosts for the pending VMs that something has changed for, or for all of them if everything is
// set. It reports whether the turn filled up first, in which case the next should ask for everything.
func (t *Turn) Settle(everything bool) (unfinished bool, err error) {
	if t.state.Restoring() {
		return false, nil
	}
	// One decision can open the way for another, as the first VM of a set does for the rest.
	for ; everything || t.considered < len(t.changes); everything = false {
		news := t.changes[t.considered:]
		t.considered = len(t.changes)
		if unfinished, err := t.advanceEvictions(); unfinished || err != nil {
			return unfinished, err
		}
		if unfinished, err := t.advanceJobs(); unfinished || err != nil {
			return unfinished, err
		}
		var steps []func(*draft)
		for _, vm := range t.hopefuls(news, everything) {
			steps = append(steps, func(d *draft) { d.place(vm) })
		}
		if unfinished, err := t.each(steps); unfinished || err != nil {
			return unfinished, err
		}
	}
	return false, nil
}

// hopefuls returns the pending VMs whose answer the changes may have altered: the highest priority
// first, and then the oldest.
func (t *Turn) hopefuls(changes []state.Change, everything bool) []*droverv1.VirtualMachine {
	arrivals, changed := false, map[string]bool{}
	for _, change := range changes {
		before, _ := change.Before.(*droverv1.VirtualMachine)
		after, isVM := change.After.(*droverv1.VirtualMachine)
		switch {
		case !isVM || mayFree(before, after):
			everything = true
		case after.GetStatus().GetPhase() == pending:
			// Its own message and nomination are the result of a try, and no reason for another.
			if before.GetStatus().GetPhase() != pending || heldBack(before) || redefined(before, after) {
				changed[after.GetMetadata().GetName()] = true
			}
		default:
			arrivals = true
		}
	}
	var vms []*droverv1.VirtualMachine
	if everything || arrivals {
		for vm := range t.state.Pending() {
			if everything || changed[vm.GetMetadata().GetName()] || t.mindsOthers(vm) {
				vms = append(vms, vm)
			}
		}
	} else {
		for _, name := range slices.Sorted(maps.Keys(changed)) {
			if vm := t.state.VM(name); vm.GetStatus().GetPhase() == pending {
				vms = append(vms, vm)
			}
		}
	}
	return t.byPriority(vms)
}

// heldBack reports whether a pending VM waited for something other than room.
func heldBack(vm *droverv1.VirtualMachine) bool {
	return vm.GetStatus().GetRestartTime() != nil || vm.GetStatus().GetRollCall() != 0 || object.Condition(vm, conflict) != nil
}

func redefined(before, after *droverv1.VirtualMachine) bool {
	was, is := before.GetMetadata(), after.GetMetadata()
	return was.GetGeneration() != is.GetGeneration() || !maps.Equal(was.GetLabels(), is.GetLabels())
}

// mayFree reports whether a change to a VM may take it out of the way of any other.
func mayFree(before, after *droverv1.VirtualMachine) bool {
	was, is := before.GetStatus(), after.GetStatus()
	on := cmp.Or(was.GetHost(), was.GetNominatedHost())
	freer := was.GetHoldTime() != nil && is.GetHoldTime() == nil || len(is.GetConditions()) < len(was.GetConditions()) || outstanding(was) && !outstanding(is)
	return on != "" && (was.GetHost() != is.GetHost() || was.GetNominatedHost() != is.GetNominatedHost() || redefined(before, after) || freer)
}

// mindsOthers reports whether another VM's arrival can help a pending one: as a partner, by evening
// out a spread, or as a victim.
func (t *Turn) mindsOthers(vm *droverv1.VirtualMachine) bool {
	spec := vm.GetSpec()
	return spec.GetAffinity().GetPodAffinity() != nil || len(spec.GetTopologySpreadConstraints()) > 0 || spec.GetGroup() != "" || t.fleet.MayPreempt(vm)
}

// place records the choice and its reservation in one command.
func (d *draft) place(stored *droverv1.VirtualMachine) {
	if stored.GetStatus().GetRestartTime() != nil || d.unaccounted(stored) {
		d.showConflict(copyOf(d, stored))
		return
	}
	placement, whyNot := d.fleet.Place(stored)
	vm := copyOf(d, stored)
	if whyNot != "" {
		if vm.GetStatus().GetMessage() == "" {
			d.warn(vm, "Unschedulable", "%s", whyNot)
		}
		if vm.Status.NominatedHost = d.preempt(stored); vm.GetStatus().GetNominatedHost() != "" {
			whyNot += "; room is being made on " + vm.GetStatus().GetNominatedHost()
		}
		vm.Status.Message = clip(whyNot)
		return
	}
	d.start(vm, placement)
}

func (d *draft) start(vm *droverv1.VirtualMachine, placement scheduler.Placement) {
	d.setCondition(vm, conflict, "") // it is started only once that is over
	vm.Status = &droverv1.VirtualMachineStatus{
		Phase:          starting,
		Host:           placement.Host.Name,
		HostGeneration: vm.GetStatus().GetHostGeneration() + 1,
		ArrivalTime:    d.timestamp(),
		PlacementTime:  d.timestamp(),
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
		DriveChanges:   vm.GetStatus().GetDriveChanges(),
		Conditions:     lasting(vm.GetStatus()),
	}
	if vm.GetSpec().GetFlavor() != "" {
		vm.Status.RunningSpec = placement.Hardware
	}
	d.note(vm, "Placed", "placed on %s", placement.Host.Name)
}
