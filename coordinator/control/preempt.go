package control

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// preempt takes the next step towards room for a VM that fits nowhere, and returns the host to hold
// for it, or "".
//
// No plan is stored. A step begins the migrations of a fresh plan, which reserves their targets, and
// when they are over the next step plans again. A VM is stopped only by a plan with no migration left
// in it, so never for one that then turns out not to work.
func (d *draft) preempt(stored *droverv1.VirtualMachine) string {
	held := stored.GetStatus().GetNominatedHost()
	if d.stepUnderWay(held) {
		return held
	}
	plan, possible := d.fleet.Preempt(stored)
	// Room that is coming free anyway is not held: it goes to the highest that wants it.
	if !possible || len(plan.Victims) == 0 && plan.Host != held {
		return ""
	}
	vm := copyOf(d, stored)
	steps, migrations := d.migrateVictims(vm, plan)
	wait := migrations || slices.ContainsFunc(plan.Victims, func(v scheduler.Victim) bool { return d.awaitsResume(d.state.VM(v.VM)) })
	for i := 0; !wait && i < len(plan.Victims); i++ {
		victim := d.victimize(vm, plan.Victims[i].VM, stepRelocate)
		victim.Status.Phase = stopping
		steps = append(steps, "stopping "+plan.Victims[i].VM)
	}
	if len(steps) > 0 {
		d.note(vm, "Preempting", "making room on %s by %s", plan.Host, spelling.Some(steps, 10))
	}
	return plan.Host
}

func (d *draft) stepUnderWay(host string) bool {
	if !d.ready(host) {
		return false
	}
	for m := range d.state.MigrationsOn(host) {
		if m.GetStatus().GetSource() == host && m.GetStatus().GetPhase() == migrating {
			return true
		}
	}
	for vm := range d.state.VMsOn(host) {
		if vm.GetStatus().GetPhase() == stopping && vm.GetStatus().GetEviction().GetReason() == byPreemption {
			return true
		}
	}
	return false
}

// migrateVictims begins those of a plan's migrations that need not wait, and reports whether it has any.
func (d *draft) migrateVictims(vm *droverv1.VirtualMachine, plan scheduler.Preemption) (begun []string, some bool) {
	budgets := scheduler.BudgetsOf(d.state)
	for _, v := range plan.Victims {
		if v.Target == "" {
			continue
		}
		// A later target was chosen with this VM on its own, so none goes ahead of one that waits.
		if victim := d.state.VM(v.VM); d.checkMovable(victim) != nil || d.held(victim) || !budgets.Migrate(victim) {
			return begun, true
		}
		if vm.Status.PreemptionAttempts == nil {
			vm.Status.PreemptionAttempts = map[string]uint32{}
		}
		vm.Status.PreemptionAttempts[v.VM]++
		d.beginMigration(d.victimize(vm, v.VM, stepMigrate), v.Target, &droverv1.MigrateRequest{Vm: v.VM})
		begun = append(begun, "migrating "+v.VM+" to "+v.Target)
	}
	return begun, len(begun) > 0
}

func (d *draft) victimize(preemptor *droverv1.VirtualMachine, name string, step droverv1.EvictionStep) *droverv1.VirtualMachine {
	victim, cause := copyOf(d, d.state.VM(name)), preemptor.GetMetadata().GetName()
	status := victim.GetStatus()
	if status.GetEviction() == nil { // a taint's goes on as well
		status.Eviction = &droverv1.Eviction{Reason: byPreemption, Host: status.GetHost(), Cause: cause, Step: step}
	}
	d.warn(victim, "Preempted", "%s, of higher priority, needs its room on %s", cause, status.GetHost())
	return victim
}
