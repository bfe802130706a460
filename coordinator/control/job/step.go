package job

import (
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/placement"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// beginNext begins the first of a job's steps that need not wait. A plan is only advice: each step is
// judged again, by the rules and budgets of the moment.
func beginNext(d *txn.Draft, job object.Job) {
	budgets, traffic := scheduler.BudgetsOf(d.State()), migration.CountTraffic(d)
	for i, step := range job.GetStatus().GetSteps() {
		vm := d.State().VM(step.GetVm())
		var acted bool
		switch {
		case step.GetPhase() == underWay && step.GetAction() == relocate && vm.GetStatus().GetPhase() == vmctl.Pending:
			acted = !vmctl.MayRunElsewhere(d.Turn, vm)
			if acted {
				startOnTarget(d, job, i)
			}
		case step.GetPhase() != waiting || vm.GetStatus().GetHost() != step.GetSource():
		case step.GetAction() == migrate:
			acted = traffic.Admits(step.GetSource(), step.GetTarget()) && tryMigration(d, job, i, budgets)
		default:
			drain, _ := job.(*droverv1.Drain)
			acted = tryStop(d, drain, i, budgets)
		}
		if acted {
			return
		}
	}
}

// tryMigration reports false if the step has to wait.
func tryMigration(d *txn.Draft, job object.Job, i int, budgets *scheduler.Budgets) bool {
	step := job.GetStatus().GetSteps()[i]
	vm := d.State().VM(step.GetVm())
	switch {
	case !d.HostReady(step.GetSource()):
		return abandonStep(d, job, step, step.GetSource()+" is not ready")
	case movesWithOthers(job, step) && attemptsSpent(d, step):
		return false
	case waitsForResume(d, step):
		return false
	case migration.CheckMovable(d, vm) != nil || vmctl.OnHold(d.Turn, vm) || awaitsRestart(d, step.GetTarget()):
		return false
	case d.HostReady(step.GetTarget()) && d.State().Unsettled(step.GetVm(), step.GetTarget()) != nil:
		return false
	case !budgets.MayMigrate(vm):
		return false
	}
	if objection := findObjection(d, job, i); objection != "" {
		return !obstacleMayClear(d, job, i) && abandonStep(d, job, step, objection)
	}
	vm, former := txn.Edit(d, vm), vm.GetStatus().GetRebalancedFrom()
	migration.Begin(d, vm, step.GetTarget(), &droverv1.MigrateRequest{Vm: step.GetVm()})
	step.Phase = underWay
	step.Reserved = nil
	step.Migration = vm.GetStatus().GetMigration()
	step.Attempts = step.GetAttempts() + 1
	if object.KindOf(job) == state.KindRebalance && returnHost(job) == "" {
		vm.Status.RebalancedFrom = append(slices.DeleteFunc(slices.Clone(former), func(host string) bool { return host == step.GetSource() }), step.GetSource())
	}
	return true
}

// waitsForResume also has the step say so.
func waitsForResume(d *txn.Draft, step *droverv1.Step) bool {
	waits := vmctl.AwaitsResume(d.Turn, d.State().VM(step.GetVm()))
	if waits {
		step.Message = fmt.Sprintf("someone has paused it, and has up to %s to resume it first", vmctl.PauseWait)
	}
	return waits
}

// abandonStep deals with a step that can no longer be done as it was planned. It reports whether the job's steps have changed.
func abandonStep(d *txn.Draft, job object.Job, step *droverv1.Step, why string) bool {
	if drain, ok := job.(*droverv1.Drain); ok {
		return replan(d, drain, false)
	}
	step.Phase = dropped
	step.Reserved = nil
	step.Message = txn.Clip(why)
	return true
}

// movesWithOthers reports whether a step was planned with others as one move of many VMs, off a host or back to
// it. Such VMs are judged by where all of them will be. Any other step is judged as things are.
func movesWithOthers(job object.Job, step *droverv1.Step) bool {
	return returnHost(job) != "" || object.KindOf(job) == state.KindDrain && step.GetSource() == job.GetMetadata().GetName()
}

// findObjection returns what now keeps a step's VM from its target, or "".
func findObjection(d *txn.Draft, job object.Job, i int) string {
	steps := job.GetStatus().GetSteps()
	step, trial := steps[i], d.Fleet().Try()
	defer trial.End()
	if trial.Host(step.GetTarget()) == scheduler.Nowhere {
		return step.GetTarget() + " is gone"
	}
	trial.Release(step)
	if movesWithOthers(job, step) {
		vacateSources(d, trial)
	} else {
		for _, later := range steps[i+1:] {
			trial.Release(later)
		}
	}
	x := trial.Live(d.State().VM(step.GetVm()))
	if step.GetAction() == relocate {
		x = trial.Cold(d.State().VM(step.GetVm()))
	}
	if reasons := x.Objections(trial.Host(step.GetTarget())); len(reasons) > 0 {
		return fmt.Sprintf("%s cannot take it: %s", step.GetTarget(), scheduler.Clauses(reasons))
	}
	if !x.Size().FitsIn(quantity.Read(step.GetReserved(), quantity.Resources{})) {
		return step.GetTarget() + " has no room for it"
	}
	return ""
}

// vacateSources takes the VMs of every joint step off their sources.
func vacateSources(d *txn.Draft, trial *scheduler.Trial) {
	for job := range d.State().ActiveJobs() {
		for _, step := range job.GetStatus().GetSteps() {
			if movesWithOthers(job, step) && step.GetPhase() != blocked && step.GetPhase() != dropped {
				trial.Vacate(step.GetVm(), step.GetSource())
			}
		}
	}
}

// obstacleMayClear reports whether what is in a step's way could be an earlier step's VM, or one that is leaving its target.
func obstacleMayClear(d *txn.Draft, job object.Job, i int) bool {
	steps := job.GetStatus().GetSteps()
	if !d.HostReady(steps[i].GetTarget()) {
		return false
	}
	for m := range d.State().MigrationsOn(steps[i].GetTarget()) {
		if m.GetStatus().GetSource() == steps[i].GetTarget() && m.GetStatus().GetPhase() == migration.Migrating {
			return true
		}
	}
	return slices.ContainsFunc(inPhase(steps[:i], waiting, underWay), func(earlier *droverv1.Step) bool { return !movesWithOthers(job, earlier) })
}

// tryStop reports false if the step has to wait. A VM is stopped only when no migration is left that
// could change the need, and only if a plan made this moment still says so.
func tryStop(d *txn.Draft, drain *droverv1.Drain, i int, budgets *scheduler.Budgets) bool {
	steps := drain.GetStatus().GetSteps()
	step, vm := steps[i], d.State().VM(steps[i].GetVm())
	switch {
	case slices.ContainsFunc(inPhase(steps, waiting, underWay), func(other *droverv1.Step) bool { return other.GetAction() == migrate }):
		return false
	case !d.HostReady(step.GetSource()):
		return replan(d, drain, false)
	case len(inPhase(steps[:i], waiting)) > 0 || migration.CheckMovable(d, vm) != nil || waitsForResume(d, step):
		return false
	}
	if against := budgets.AgainstStop(vm); against != "" {
		step.Message = "it waits for the disruption budget " + against
		return scheduler.BudgetsSoon(d.State()).AgainstStop(vm) != "" && replan(d, drain, false)
	}
	if replan(d, drain, false) {
		return true
	}
	vm = txn.Edit(d, vm)
	vm.Status.Eviction = &droverv1.Eviction{Reason: vmctl.ByDrain, Host: step.GetSource(), Step: placement.FirstStep(d, vm)}
	placement.StopEvicted(d, vm)
	step.Phase, step.Message = underWay, ""
	return true
}

// startOnTarget starts a relocated VM on its target. If that can no longer take it, it is left to placement.
func startOnTarget(d *txn.Draft, job object.Job, i int) {
	step := job.GetStatus().GetSteps()[i]
	if objection := findObjection(d, job, i); objection != "" {
		step.Target, step.Message = "", txn.Clip(objection)
	} else {
		vm := d.State().VM(step.GetVm())
		placement.StartAt(d, txn.Edit(d, vm), d.Fleet().PlaceOn(vm, step.GetTarget()))
	}
	step.Phase, step.Reserved = done, nil
}
