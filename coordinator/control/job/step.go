package job

import (
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/placement"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/scheduler/summary"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// keptFormerHosts bounds a VM's RebalancedFrom, which would otherwise grow for as long as the guest runs.
const keptFormerHosts = 16

// beginNext begins the first of a job's steps that does not have to wait. Each step is judged again first, by the rules
// and budgets as they are now.
func beginNext(d *txn.Draft, job object.Job, justPlanned bool) {
	if restart, ok := job.(*droverv1.RollingRestart); ok {
		beginNextRestart(d, restart)
		return
	}
	budgets, traffic := d.Fleet().Budgets(), migration.CountTraffic(d)
	heldBack := awaitsPlan(d, job) || findScout(d, job) != nil
	for i, step := range job.GetStatus().GetSteps() {
		vm := d.State().VM(step.GetVm())
		result := stepWaits
		switch {
		case step.GetPhase() == underWay && step.GetAction() == relocate && vm.GetStatus().GetPhase() == vmctl.Pending:
			if !vmctl.MayRunElsewhere(d.Turn, vm) {
				startOnTarget(d, job, i)
				result = stepChanged
			}
		case step.GetPhase() != waiting || vm.GetStatus().GetHost() != step.GetSource() || heldBack:
		case step.GetAction() != migrate:
			result = tryStop(d, job, i, budgets, justPlanned)
		case traffic.Admits(step.GetSource(), step.GetTarget()):
			result = tryMigration(d, job, i, budgets)
		}
		drain, isDrain := job.(*droverv1.Drain)
		// A drain that has just been planned does not ask again, so a step that the planner got wrong cannot keep it busy.
		if result == stepChanged || result == needsPlan && isDrain && !justPlanned && requestPlan(d, drain) {
			return
		}
	}
}

// stepResult is what came of trying a step.
type stepResult int

const (
	stepWaits stepResult = iota
	stepChanged
	// needsPlan means that the step's drain has to be planned again first.
	needsPlan
)

func tryMigration(d *txn.Draft, job object.Job, i int, budgets *disruption.Budgets) stepResult {
	step := job.GetStatus().GetSteps()[i]
	vm := d.State().VM(step.GetVm())
	switch {
	case !d.HostReady(step.GetSource()):
		return abandonStep(job, step, step.GetSource()+" is not ready")
	case movesWithOthers(job, step) && attemptsSpent(d, step),
		waitsForResume(d, step),
		migration.CheckMovable(d, vm) != nil || vmctl.OnHold(d.Turn, vm) || awaitsRestart(d, step.GetTarget()),
		d.HostReady(step.GetTarget()) && d.State().Unsettled(step.GetVm(), step.GetTarget()) != nil,
		!budgets.MayMigrate(vm):
		return stepWaits
	}
	if objection := findObjection(d, job, i); objection != "" {
		if obstacleMayClear(d, job, i) {
			return stepWaits
		}
		return abandonStep(job, step, objection)
	}
	vm, formerHosts := txn.Edit(d, vm), slices.Clone(vm.GetStatus().GetRebalancedFrom())
	release(step) // first, so that the migration can take the CPUs and pages that the step has held
	m := migration.Begin(d, vm, step.GetTarget(), &droverv1.MigrateRequest{Vm: step.GetVm()})
	step.Phase, step.Migration = underWay, m.GetMetadata().GetName()
	step.Attempts++
	if object.KindOf(job) == state.KindRebalance && returnHost(job) == "" {
		formerHosts = slices.DeleteFunc(formerHosts, func(host string) bool { return host == step.GetSource() })
		vm.Status.RebalancedFrom = slices.Concat(formerHosts[max(len(formerHosts)-keptFormerHosts+1, 0):], []string{step.GetSource()})
	}
	return stepChanged
}

// waitsForResume reports whether someone has just paused the step's VM and may be about to resume it. If so, it says
// that in the step's message.
func waitsForResume(d *txn.Draft, step *droverv1.Step) bool {
	waits := vmctl.AwaitsResume(d.Turn, d.State().VM(step.GetVm()))
	if waits {
		step.Message = fmt.Sprintf("someone has paused it, and has up to %s to resume it first", vmctl.PauseWait)
	}
	return waits
}

// abandonStep deals with a step that can no longer be done as planned. A drain plans again, and any other job drops it.
func abandonStep(job object.Job, step *droverv1.Step, why string) stepResult {
	if object.KindOf(job) == state.KindDrain {
		return needsPlan
	}
	release(step)
	step.Phase, step.Message = dropped, txn.Clip(why)
	return stepChanged
}

// movesWithOthers reports whether a step is part of a plan that moves many VMs off one host, or back to it. Such a step
// is judged by where all of those VMs will be. Any other step is judged by where VMs are now.
func movesWithOthers(job object.Job, step *droverv1.Step) bool {
	return returnHost(job) != "" || object.KindOf(job) == state.KindDrain && step.GetSource() == job.GetMetadata().GetName()
}

// findObjection says why a step's target cannot take its VM now, or returns "".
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
		return fmt.Sprintf("%s cannot take it: %s", step.GetTarget(), summary.Clauses(reasons))
	}
	if !x.Size().FitsIn(quantity.Read(step.GetReserved(), quantity.Resources{})) || lacksParts(d.State(), step) {
		return step.GetTarget() + " has no room for it"
	}
	return ""
}

// vacateSources takes every VM that movesWithOthers off its source, in a trial.
func vacateSources(d *txn.Draft, trial *scheduler.Trial) {
	for job := range d.State().ActiveJobs() {
		for _, step := range job.GetStatus().GetSteps() {
			if movesWithOthers(job, step) && step.GetPhase() != blocked && step.GetPhase() != dropped {
				trial.Vacate(step.GetVm(), step.GetSource())
			}
		}
	}
}

// obstacleMayClear reports whether a step should wait rather than give up, because a VM is leaving its target or an
// earlier step has yet to make room.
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
	return slices.ContainsFunc(inPhase(steps[:i], waiting, underWay), func(earlier *droverv1.Step) bool {
		return !movesWithOthers(job, earlier)
	})
}

// tryStop stops a VM of a drain, but only when no migration is left that could make the stop needless, and only if a new
// plan still calls for it.
func tryStop(d *txn.Draft, drain object.Job, i int, budgets *disruption.Budgets, justPlanned bool) stepResult {
	steps := drain.GetStatus().GetSteps()
	step, vm := steps[i], d.State().VM(steps[i].GetVm())
	switch {
	case slices.ContainsFunc(steps, isActiveMigration):
		return stepWaits
	case !d.HostReady(step.GetSource()):
		return needsPlan
	case len(inPhase(steps[:i], waiting)) > 0 || migration.CheckMovable(d, vm) != nil || waitsForResume(d, step):
		return stepWaits
	}
	if against := budgets.AgainstStop(vm); against != "" {
		step.Message = "it waits for the disruption budget " + against
		if d.Fleet().BudgetsSoon().AgainstStop(vm) != "" {
			return needsPlan
		}
		return stepWaits
	}
	if !justPlanned {
		return needsPlan
	}
	vm = txn.Edit(d, vm)
	vm.Status.Eviction = &droverv1.Eviction{Reason: vmctl.ByDrain, Host: step.GetSource(), Step: placement.FirstStep(d, vm)}
	placement.StopEvicted(d, vm)
	step.Phase, step.Message = underWay, ""
	return stepChanged
}

func isActiveMigration(step *droverv1.Step) bool {
	return step.GetAction() == migrate && (step.GetPhase() == waiting || step.GetPhase() == underWay)
}

// startOnTarget starts a relocated VM on its target. If the target can no longer take it, it is placed like any pending
// VM.
func startOnTarget(d *txn.Draft, job object.Job, i int) {
	step := job.GetStatus().GetSteps()[i]
	objection := findObjection(d, job, i)
	release(step)
	if objection != "" {
		step.Target, step.Message = "", txn.Clip(objection)
	} else {
		vm := d.State().VM(step.GetVm())
		placement.StartAt(d, txn.Edit(d, vm), d.Fleet().PlaceOn(vm, step.GetTarget()))
	}
	step.Phase = done
}
