package job

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/hotplug"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const restart = droverv1.Action_ACTION_RESTART

// restartsToTry bounds the VMs for which one pass asks the scheduler in vain.
const restartsToTry = 16

// restartSteps yields the steps of the rolling restarts that have not ended.
func restartSteps(s *state.State) iter.Seq2[object.Job, *droverv1.Step] {
	return func(yield func(object.Job, *droverv1.Step) bool) {
		for job := range s.ActiveJobs() {
			for _, step := range job.GetStatus().GetSteps() {
				if step.GetAction() == restart && !yield(job, step) {
					return
				}
			}
		}
	}
}

// followRestarts is refresh for a rolling restart. A VM that does not come back gives the job up, but those that are on their way
// are seen through.
func followRestarts(d *txn.Draft, job *droverv1.RollingRestart) {
	status := job.GetStatus()
	if status.GetAbort() == 0 && d.Now().After(status.GetDeadline().AsTime()) {
		status.Abort, status.Message = migration.AbortDeadline, txn.Join("it did not finish by its deadline", status.GetMessage())
	}
	for _, step := range inPhase(status.GetSteps(), underWay) {
		followComeback(d, job, step)
		if step.GetPhase() == dropped && status.GetAbort() == 0 {
			status.Abort, status.Message = migration.AbortCasualty, step.GetVm()+" "+step.GetMessage()+"; no more VMs are restarted"
		}
	}
	for _, step := range inPhase(status.GetSteps(), waiting, blocked) {
		switch vm := d.State().VM(step.GetVm()); {
		case status.GetAbort() != 0:
			step.Phase, step.Message = dropped, ""
		case vm.GetStatus().GetHost() == "" || !state.Wanted(vm):
			step.Phase, step.Message = done, "no longer runs"
		case vm.GetStatus().GetStartTime().AsTime().After(job.GetMetadata().GetCreationTimestamp().AsTime()):
			step.Phase, step.Message = done, "has been restarted by something else"
		}
	}
	switch stuck := inPhase(status.GetSteps(), blocked); {
	case len(inPhase(status.GetSteps(), underWay, waiting)) > 0:
		status.Phase = jobRunning
		if status.GetAbort() == 0 {
			status.Message = ""
		}
	case len(stuck) > 0:
		status.Message = txn.Clip(stuck[0].GetVm() + " waits: " + stuck[0].GetMessage())
		if status.GetPhase() != jobBlocked {
			d.Warn(job, "Blocked", "%s", status.GetMessage())
		}
		status.Phase = jobBlocked
	case status.GetAbort() == migration.AbortCancelled:
		endJob(d, job, jobCancelled, "cancelled")
	case status.GetAbort() != 0:
		endJob(d, job, jobFailed, txn.Clip(status.GetMessage()))
	default:
		endJob(d, job, jobSucceeded, spelling.Count(countRestarted(job), "VM")+" restarted")
	}
}

func countRestarted(job *droverv1.RollingRestart) int {
	return len(slices.DeleteFunc(inPhase(job.GetStatus().GetSteps(), done), func(step *droverv1.Step) bool { return step.GetTarget() == "" }))
}

func followComeback(d *txn.Draft, job *droverv1.RollingRestart, step *droverv1.Step) {
	vm := d.State().VM(step.GetVm())
	status, unhealthy := vm.GetStatus(), whyUnhealthy(d, job, step, vm)
	hasRebooted := status.GetHostGeneration() > step.GetComeback().GetGeneration()
	switch {
	case status.GetPhase() == vmctl.Failed || hasRebooted && (status.GetRestarts() > 0 || status.GetPhase() == vmctl.Stopped):
		step.Phase, step.Message = dropped, txn.Clip("did not stay up after its restart: "+cmp.Or(status.GetMessage(), "its guest has ended"))
	case vm == nil || !state.Wanted(vm):
		step.Phase, step.Message = done, "has been stopped or deleted meanwhile"
	case unhealthy == "":
		step.Phase, step.Target = done, status.GetHost()
	case d.Now().After(step.GetComeback().GetDeadline().AsTime()):
		step.Phase, step.Message = dropped, txn.Clip("was not healthy in time, as "+unhealthy)
	}
}

// whyUnhealthy returns "" once a VM has booted again, has run for long enough without a fault, and its agent has answered if it did before.
func whyUnhealthy(d *txn.Draft, job *droverv1.RollingRestart, step *droverv1.Step, vm *droverv1.VirtualMachine) string {
	status := vm.GetStatus()
	fault := cmp.Or(object.Condition(vm, droverv1.ConditionType_CONDITION_TYPE_CRASHED),
		object.Condition(vm, droverv1.ConditionType_CONDITION_TYPE_UNRESPONSIVE),
		object.Condition(vm, droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_IO_ERROR))
	switch {
	case status.GetPhase() != vmctl.Running || status.GetHostGeneration() <= step.GetComeback().GetGeneration():
		return txn.Join("it is "+vmctl.DescribePhase(status), status.GetMessage())
	case fault != nil:
		return fault.GetMessage()
	case step.GetComeback().GetAddresses() && len(status.GetAddresses()) == 0:
		return "its guest agent has reported no address"
	case d.Now().Sub(status.GetStartTime().AsTime()) < job.GetSpec().GetSettle().AsDuration():
		return fmt.Sprintf("it has yet to run for %s", job.GetSpec().GetSettle().AsDuration())
	default:
		return ""
	}
}

// beginNextRestart is beginNext for a rolling restart. Until one VM has come back healthy, they go one at a time.
func beginNextRestart(d *txn.Draft, job *droverv1.RollingRestart) {
	steps, limit := job.GetStatus().GetSteps(), int(job.GetSpec().GetMaxParallel())
	if countRestarted(job) == 0 {
		limit = 1
	}
	if len(inPhase(steps, underWay)) >= limit {
		return
	}
	// A guest that runs and has yet to prove healthy counts as away, here though not for drains.
	budgets := d.Fleet().Budgets()
	for _, step := range restartSteps(d.State()) {
		if vm := d.State().VM(step.GetVm()); step.GetPhase() == underWay && vm.GetStatus().GetPhase() == vmctl.Running {
			budgets.CountAway(vm)
		}
	}
	// Blocked steps come last, and each second others of them first, so that none keeps the rest from being tried.
	stuck := inPhase(steps, blocked)
	first, tried := 0, 0
	if len(stuck) > restartsToTry {
		first = int(d.Now().Unix()) * restartsToTry % len(stuck)
	}
	for _, step := range slices.Concat(inPhase(steps, waiting), stuck[first:], stuck[:first]) {
		vm := d.State().VM(step.GetVm())
		if awaitsBudget(d, budgets, step, vm) {
			continue
		}
		tried++
		if tried > restartsToTry || tryRestart(d, job, step, vm) {
			return
		}
	}
}

// awaitsBudget reports whether a budget keeps a VM from being restarted now. The step is blocked if nothing under way will change that.
func awaitsBudget(d *txn.Draft, budgets *disruption.Budgets, step *droverv1.Step, vm *droverv1.VirtualMachine) bool {
	against := budgets.AgainstStop(vm)
	if against != "" {
		step.Phase, step.Message = waiting, "the disruption budget "+against+" does not allow it to stop"
		if d.Fleet().BudgetsSoon().AgainstStop(vm) != "" {
			step.Phase = blocked
		}
	}
	return against != ""
}

// tryRestart judges a step again, and reports whether that has begun or is done.
func tryRestart(d *txn.Draft, job *droverv1.RollingRestart, step *droverv1.Step, vm *droverv1.VirtualMachine) bool {
	if err := hotplug.CheckRestart(d, vm); err != nil {
		step.Phase, step.Message = blocked, txn.ClipTo(apierror.Message(err), reasonsSize/len(job.GetStatus().GetSteps()))
		if vm.GetStatus().GetMigration() != "" || vmctl.Busy(vm) != nil {
			step.Phase = waiting
		}
		return false
	}
	if job.GetSpec().GetOutdated() && !planner.RestartHelps(planner.NewRenewals(d.Fleet()).Of(vm, d.Fleet().Reach(vm).Shape)) {
		step.Phase, step.Message = done, "is no longer outdated"
		return true
	}
	status := vm.GetStatus()
	step.Phase, step.Message, step.Source = underWay, "", status.GetHost()
	step.Comeback = &droverv1.Comeback{
		Generation: status.GetHostGeneration(), Addresses: len(status.GetAddresses()) > 0,
		Deadline: timestamppb.New(d.Now().Add(timeToComeBack(job.GetSpec(), vm))),
	}
	hotplug.BeginRestart(d, txn.Edit(d, vm))
	return true
}
