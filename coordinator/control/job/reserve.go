package job

import (
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// reserve gives each waiting step of the jobs, in order, as much room on its target as is free or was the jobs' already.
func reserve(d *txn.Draft, jobs ...object.Job) {
	// These are what the jobs have given back to each host, less what they have taken again.
	room, amounts := map[string]quantity.Resources{}, map[string]state.Amounts{}
	for _, job := range jobs {
		stored := d.State().Get(object.KindOf(job), job.GetMetadata().GetName())
		for host, held := range state.Reservations(stored) {
			room[host] = room[host].Plus(held)
		}
		for host, held := range state.ReservedAmounts(stored) {
			amounts[host] = amounts[host].Plus(held)
		}
	}
	for _, job := range jobs {
		for _, step := range job.GetStatus().GetSteps() {
			release(step)
		}
	}
	for _, job := range jobs {
		for _, step := range job.GetStatus().GetSteps() {
			target := d.State().Host(step.GetTarget())
			holds := step.GetPhase() == waiting || step.GetPhase() == underWay && step.GetAction() == relocate
			if !holds || target == nil || awaitsRestart(d, target.Name) {
				continue
			}
			size := roomNeeded(d.State(), step).AtMost(target.Free().Plus(room[target.Name]))
			step.Reserved, room[target.Name] = size.Proto(), room[target.Name].Minus(size)
			for name, needed := range amountsNeeded(d, step) {
				free := target.Offers(name) - target.UsedAmounts[name] + amounts[target.Name][name]
				step.ReservedAmounts = state.Amounts{name: max(min(needed, free), 0)}.Plus(step.GetReservedAmounts())
			}
			amounts[target.Name] = amounts[target.Name].Minus(step.GetReservedAmounts())
			// It gets all of its CPUs, pages and devices, or none.
			parts := pinning.AmountsOf(d.Pin(hardwareOf(d.State(), step), target.Name))
			step.ReservedAmounts = state.Amounts(step.GetReservedAmounts()).Plus(parts)
		}
	}
}

// amountsNeeded returns the named amounts that a step's VM will take on its target.
func amountsNeeded(d *txn.Draft, step *droverv1.Step) state.Amounts {
	vm := d.State().VM(step.GetVm())
	if step.GetAction() != migrate || !slices.ContainsFunc(vm.GetStatus().GetPools(), (*droverv1.Pool).GetLocal) {
		return nil
	}
	return d.Fleet().CopySpace(vm, step.GetTarget())
}

// hardwareOf returns the hardware that a step's VM will have on its target.
func hardwareOf(s *state.State, step *droverv1.Step) *droverv1.VirtualMachineSpec {
	if step.GetAction() == relocate {
		return s.NextHardware(s.VM(step.GetVm()))
	}
	return s.Hardware(s.VM(step.GetVm()))
}

// lacksParts reports whether a step's VM needs particular parts of its target, and the step holds none.
func lacksParts(s *state.State, step *droverv1.Step) bool {
	return pinning.DemandOf(hardwareOf(s, step)).NeedsLayout() &&
		!slices.ContainsFunc(slices.Collect(maps.Keys(step.GetReservedAmounts())), pinning.IsPart)
}

// roomNeeded returns what a step's VM will take on its target.
func roomNeeded(s *state.State, step *droverv1.Step) quantity.Resources {
	vm := s.VM(step.GetVm())
	if step.GetAction() == relocate {
		return state.Requests(s.NextHardware(vm))
	}
	_, amount := state.Reservation(vm)
	return amount
}

// awaitsRestart reports whether a VM that a drain stopped on a host is about to start there again. It gets the room first.
func awaitsRestart(d *txn.Draft, host string) bool {
	if h := d.State().Host(host); h == nil || h.Object.GetSpec().GetUnschedulable() {
		return false
	}
	for vm := range d.State().RestartingOn(host) {
		if d.Fleet().Target(vm) != "" {
			return true
		}
	}
	return false
}

// release gives up what a step has reserved.
func release(step *droverv1.Step) { step.Reserved, step.ReservedAmounts = nil, nil }
