package control

import (
	"cmp"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Settle draws the consequences of the turn so far: it takes evictions a step further, and seeks
// hosts for the pending VMs that something has changed for, or for all of them if everything is
// set. It reports whether the turn filled up first, in which case the next should ask for everything.
func (t *Turn) Settle(everything bool) (unfinished bool, err error) {
	// One decision can open the way for another, as the first VM of a set does for the rest.
	for ; everything || t.considered < len(t.changes); everything = false {
		news := t.changes[t.considered:]
		t.considered = len(t.changes)
		if unfinished, err := t.advanceEvictions(); unfinished || err != nil {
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
			if before.GetStatus().GetPhase() != pending || redefined(before, after) {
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

func redefined(before, after *droverv1.VirtualMachine) bool {
	was, is := before.GetMetadata(), after.GetMetadata()
	return was.GetGeneration() != is.GetGeneration() || !maps.Equal(was.GetLabels(), is.GetLabels())
}

// mayFree reports whether a change to a VM may take it out of the way of any other.
func mayFree(before, after *droverv1.VirtualMachine) bool {
	was, is := before.GetStatus(), after.GetStatus()
	on := cmp.Or(was.GetHost(), was.GetNominatedHost())
	return on != "" && (was.GetHost() != is.GetHost() || was.GetNominatedHost() != is.GetNominatedHost() || redefined(before, after))
}

// mindsOthers reports whether another VM's arrival can help a pending one: as a partner, by evening
// out a spread, or as a victim.
func (t *Turn) mindsOthers(vm *droverv1.VirtualMachine) bool {
	spec := vm.GetSpec()
	return spec.GetAffinity().GetPodAffinity() != nil || len(spec.GetTopologySpreadConstraints()) > 0 || spec.GetGroup() != "" || t.fleet.MayPreempt(vm)
}

// place records the choice and its reservation in one command.
func (d *draft) place(stored *droverv1.VirtualMachine) {
	placement, whyNot := d.fleet.Place(stored)
	vm := copyOf(d, stored)
	if whyNot != "" {
		if vm.GetStatus().GetMessage() == "" {
			d.warn(vm, "Unschedulable", "%s", whyNot)
		}
		vm.Status.Message = clip(whyNot + d.preempt(stored))
		return
	}
	vm.Status = &droverv1.VirtualMachineStatus{
		Phase:          starting,
		Host:           placement.Host.Name,
		HostGeneration: vm.GetStatus().GetHostGeneration() + 1,
		ArrivalTime:    d.timestamp(),
		Reserved:       placement.Requests.Proto(),
		Cpu:            placement.CPU.Proto(),
		MachineType:    placement.MachineType,
		Accelerator:    placement.Host.Status().GetAccelerator(),
		Pools:          placement.Pools,
	}
	if vm.GetSpec().GetFlavor() != "" {
		vm.Status.RunningSpec = placement.Hardware
	}
	d.note(vm, "Placed", "placed on %s", placement.Host.Name)
}

// preempt begins to make room for a VM if that can be done, and returns what to add to its message.
func (d *draft) preempt(stored *droverv1.VirtualMachine) string {
	plan, possible := d.fleet.Preempt(stored)
	vm := copyOf(d, stored)
	// Room that is coming free anyway is not held: it goes to the highest that wants it.
	if !possible || len(plan.Victims) == 0 && plan.Host != vm.GetStatus().GetNominatedHost() {
		vm.Status.NominatedHost = ""
		return ""
	}
	vm.Status.NominatedHost = plan.Host
	var steps []string
	for _, v := range plan.Victims {
		victim, step, what := copyOf(d, d.state.VM(v.VM)), stepMigrate, "migrating "+v.VM+" to "+v.Target
		if v.Target == "" {
			step, what = stepRelocate, "stopping "+v.VM
		}
		victim.Status.Eviction = &droverv1.Eviction{
			Reason: byPreemption, Host: plan.Host, Cause: vm.GetMetadata().GetName(), Step: step, Target: v.Target,
			Attempts: victim.GetStatus().GetEviction().GetAttempts(),
		}
		d.warn(victim, "Preempted", "%s, of higher priority, needs its room on %s", vm.GetMetadata().GetName(), plan.Host)
		steps = append(steps, what)
	}
	if len(steps) > 0 {
		d.note(vm, "Preempting", "making room on %s by %s", plan.Host, spelling.Some(steps, 10))
	}
	return "; room is being made on " + plan.Host
}
