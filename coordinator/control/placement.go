package control

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// PlacePending seeks a host for the VMs that wait for one. Those that were turned down before are
// tried again only if this turn may have made room, or if everything is asked for. It reports
// whether the turn filled up first, in which case the next should ask for everything.
func (t *Turn) PlacePending(everything bool) (unfinished bool, err error) {
	var candidates []*droverv1.VirtualMachine
	if everything || slices.ContainsFunc(t.changes, mayMakeRoom) {
		candidates = slices.Collect(t.state.Pending())
	} else {
		for _, change := range t.changes {
			if vm, ok := change.After.(*droverv1.VirtualMachine); ok && vm.GetStatus().GetPhase() == pending && vm == t.state.VM(vm.GetMetadata().GetName()) {
				candidates = append(candidates, vm)
			}
		}
	}
	for _, vm := range candidates {
		if t.Full() {
			return true, nil
		}
		if err := t.decide(func(d *draft) error { d.place(copyOf(d, vm)); return nil }); err != nil {
			return false, err
		}
	}
	return false, nil
}

func mayMakeRoom(change state.Change) bool {
	switch before := change.Before.(type) {
	case *droverv1.VirtualMachine:
		after, _ := change.After.(*droverv1.VirtualMachine)
		return before.GetStatus().GetHost() != "" && after.GetStatus().GetHost() == ""
	case *droverv1.Migration:
		return before.GetStatus().GetSourceOpen() || before.GetStatus().GetTargetOpen()
	default:
		return change.Kind == state.KindHost || change.Kind == state.KindConfig
	}
}

// place records the choice and its reservation in one command.
func (d *draft) place(vm *droverv1.VirtualMachine) {
	placement, ok := scheduler.Place(d.state, vm)
	if !ok {
		message := clip("no host can take it: " + scheduler.Summarize(scheduler.Explain(d.state, vm).GetRejected()))
		if vm.GetStatus().GetMessage() == "" {
			d.warn(vm, "Unschedulable", "%s", message)
		}
		vm.Status.Message = message
		return
	}
	vm.Status = &droverv1.VirtualMachineStatus{
		Phase:          starting,
		Host:           placement.Host.Name,
		HostGeneration: vm.GetStatus().GetHostGeneration() + 1,
		Reserved:       placement.Requests.Proto(),
		Cpu:            placement.CPU.Proto(),
		MachineType:    placement.MachineType,
		Accelerator:    placement.Host.Status().GetAccelerator(),
		Pools:          placement.Pools,
	}
	d.note(vm, "Placed", "placed on %s", placement.Host.Name)
}
