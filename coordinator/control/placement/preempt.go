package placement

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// preempt takes the next step towards making room for a VM that fits nowhere. It returns the host to hold for the VM,
// or "".
//
// No plan is stored. Each step makes a fresh plan and begins its migrations, and the next step follows when they are
// over. Victims are stopped only when the plan has no migrations left, so a failed migration never makes a stop
// pointless.
func preempt(d *txn.Draft, stored *droverv1.VirtualMachine) string {
	held := stored.GetStatus().GetNominatedHost()
	if stepUnderWay(d, held) {
		return held
	}
	plan, possible := d.Fleet().Preempt(stored)
	// Room that is coming free anyway is not held, so that it goes to the pending VM with the highest priority.
	if !possible || len(plan.Victims) == 0 && plan.Host != held {
		return ""
	}
	vm := txn.Edit(d, stored)
	steps, migrations := migrateVictims(d, vm, plan)
	wait := migrations || slices.ContainsFunc(plan.Victims, func(v scheduler.Victim) bool {
		return vmctl.AwaitsResume(d.Turn, d.State().VM(v.VM))
	})
	for i := 0; !wait && i < len(plan.Victims); i++ {
		victim := markVictim(d, vm, plan.Victims[i].VM, vmctl.StepRelocate)
		victim.Status.Phase = vmctl.Stopping
		steps = append(steps, "stopping "+plan.Victims[i].VM)
	}
	if len(steps) > 0 {
		d.Note(vm, tenancy.ReasonPreempting, "making room on %s by %s", plan.Host, spelling.Some(steps, 10))
	}
	return plan.Host
}

func stepUnderWay(d *txn.Draft, host string) bool {
	if !d.HostReady(host) {
		return false
	}
	for m := range d.State().MigrationsOn(host) {
		if m.GetStatus().GetSource() == host && m.GetStatus().GetPhase() == migration.Migrating {
			return true
		}
	}
	for vm := range d.State().VMsOn(host) {
		if vm.GetStatus().GetPhase() == vmctl.Stopping && vm.GetStatus().GetEviction().GetReason() == vmctl.ByPreemption {
			return true
		}
	}
	return false
}

// migrateVictims begins those of a plan's migrations that need not wait, and reports whether it has any.
func migrateVictims(d *txn.Draft, vm *droverv1.VirtualMachine, plan scheduler.Preemption) (begun []string, some bool) {
	budgets := d.Fleet().Budgets()
	for _, v := range plan.Victims {
		if v.Target == "" {
			continue
		}
		// Later targets were chosen on the assumption that this victim has moved, so they wait if it has to.
		if victim := d.State().VM(v.VM); migration.CheckMovable(d, victim) != nil || vmctl.OnHold(d.Turn, victim) || !budgets.Migrate(victim) {
			return begun, true
		}
		if vm.Status.PreemptionAttempts == nil {
			vm.Status.PreemptionAttempts = map[string]uint32{}
		}
		vm.Status.PreemptionAttempts[v.VM]++
		migration.Begin(d, markVictim(d, vm, v.VM, vmctl.StepMigrate), v.Target, &droverv1.MigrateRequest{Vm: v.VM})
		begun = append(begun, "migrating "+v.VM+" to "+v.Target)
	}
	return begun, len(begun) > 0
}

func markVictim(d *txn.Draft, preemptor *droverv1.VirtualMachine, name string, step droverv1.EvictionStep) *droverv1.VirtualMachine {
	victim, cause := txn.Edit(d, d.State().VM(name)), preemptor.GetMetadata().GetName()
	status := victim.GetStatus()
	if status.GetEviction() == nil { // an eviction for a taint continues unchanged
		status.Eviction = &droverv1.Eviction{Reason: vmctl.ByPreemption, Host: status.GetHost(), Cause: cause, Step: step}
	}
	d.Warn(victim, tenancy.ReasonPreempted, "%s, of higher priority, needs its room on %s", cause, status.GetHost())
	return victim
}
