package job

import (
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	jobRunning   = droverv1.JobPhase_JOB_PHASE_RUNNING
	jobBlocked   = droverv1.JobPhase_JOB_PHASE_BLOCKED
	jobSucceeded = droverv1.JobPhase_JOB_PHASE_SUCCEEDED
	jobFailed    = droverv1.JobPhase_JOB_PHASE_FAILED
	jobCancelled = droverv1.JobPhase_JOB_PHASE_CANCELLED

	waiting     = droverv1.StepPhase_STEP_PHASE_WAITING
	blocked     = droverv1.StepPhase_STEP_PHASE_BLOCKED
	unconfirmed = droverv1.StepPhase_STEP_PHASE_UNCONFIRMED
	underWay    = droverv1.StepPhase_STEP_PHASE_RUNNING
	done        = droverv1.StepPhase_STEP_PHASE_DONE
	dropped     = droverv1.StepPhase_STEP_PHASE_DROPPED

	migrate  = droverv1.Action_ACTION_MIGRATE
	relocate = droverv1.Action_ACTION_RELOCATE
)

// namedSteps bounds the VMs that a job's message names.
const namedSteps = 5

func inPhase(steps []*droverv1.Step, phases ...droverv1.StepPhase) []*droverv1.Step {
	return slices.DeleteFunc(slices.Clone(steps), func(step *droverv1.Step) bool { return !slices.Contains(phases, step.GetPhase()) })
}

func isOver(step *droverv1.Step) bool { return step.GetPhase() == done || step.GetPhase() == dropped }

// stepWork is what it costs to copy, check and compare one step of a job. See txn.Turn.Spend.
const stepWork = 500

// Advance takes each job as far as it can go now.
func Advance(t *txn.Turn) error {
	return t.Continue(&t.Backlog().Jobs, t.State().ActiveJobKeys, func(key string) error {
		return advance(t, t.State().Job(key), false)
	})
}

// advance works on one job until nothing more changes. justPlanned is set if a drain got a new plan in this turn.
func advance(t *txn.Turn, job object.Job, justPlanned bool) error {
	if job == nil {
		return nil
	}
	onLatest := func(work func(*txn.Draft, object.Job, bool)) func(*txn.Draft) {
		return func(d *txn.Draft) {
			stored, _ := t.State().Get(object.KindOf(job), job.GetMetadata().GetName()).(object.Job)
			if stored != nil && !object.JobEnded(stored) {
				t.Spend(stepWork * (len(stored.GetStatus().GetSteps()) + 1))
				work(d, txn.Edit(d, stored), justPlanned)
			}
		}
	}
	for {
		revision := t.State().Revision()
		unfinished, err := t.EachStep([]func(*txn.Draft){onLatest(refresh), onLatest(beginNext)})
		if unfinished {
			t.Backlog().Jobs.Request()
		}
		if unfinished || err != nil || t.State().Revision() == revision {
			return err
		}
	}
}

// refresh brings a job's steps, its reservations and its phase up to date.
func refresh(d *txn.Draft, job object.Job, justPlanned bool) {
	if restart, ok := job.(*droverv1.RollingRestart); ok {
		followRestarts(d, restart)
		return
	}
	status := job.GetStatus()
	if status.GetAbort() == 0 && d.Now().After(status.GetDeadline().AsTime()) {
		abortJob(job, migration.AbortDeadline)
	}
	if casualty := findCasualty(d, job); status.GetAbort() == 0 && casualty != "" {
		status.Abort, status.Message = migration.AbortCasualty, txn.Clip(casualty)
	}
	migrationFailed := false
	for _, step := range status.GetSteps() {
		if !isOver(step) && !followStep(d, step) {
			migrationFailed = true
			step.Phase = waiting
			if status.GetAbort() != 0 || object.KindOf(job) != state.KindDrain {
				step.Phase = dropped
			}
		}
	}
	if drain, ok := job.(*droverv1.Drain); status.GetAbort() != 0 {
		dropRemainingSteps(d, job)
	} else if ok && (migrationFailed || !justPlanned && planIsOutdated(d, drain)) {
		requestPlan(d, drain)
	}
	if awaitsPlan(d, job) {
		return
	}
	reserve(d, job)
	updatePhase(d, job)
}

// followStep marks a step as done once its VM has left the source. It reports false if the step's migration has failed.
func followStep(d *txn.Draft, step *droverv1.Step) bool {
	status := d.State().VM(step.GetVm()).GetStatus()
	switch m := d.State().Migration(step.GetMigration()); {
	case step.GetPhase() == underWay && step.GetAction() == migrate && m != nil && !object.Ended(m):
	case step.GetPhase() == underWay && step.GetAction() == relocate && status.GetPhase() == vmctl.Pending:
		// It has yet to be started on its target.
	case status.GetHost() != step.GetSource():
		step.Message = ""
		if step.GetPhase() != underWay {
			step.Message = "something else took it off " + step.GetSource()
		}
		step.Phase, step.Target = done, status.GetHost()
		release(step)
	case step.GetPhase() == underWay && step.GetAction() == migrate:
		step.Message = fmt.Sprintf("its migration to %s did not succeed: %s", step.GetTarget(), m.GetStatus().GetMessage())
		return false
	}
	return true
}

// CancelJob gives up a drain, a rebalance or a rolling restart.
func CancelJob(t *txn.Turn, request *droverv1.CancelJobRequest) (*droverv1.CancelJobResponse, error) {
	kind, name := state.KindDrain, request.GetDrain()
	if request.GetRollingRestart() != "" {
		kind, name = state.KindRollingRestart, request.GetRollingRestart()
	} else if name == "" {
		kind, name = state.KindRebalance, request.GetRebalance()
	}
	_, err := t.Serve(request, func(d *txn.Draft) error {
		job, ok := d.State().Get(kind, name).(object.Job)
		switch phase := statusOf(job).GetPhase(); {
		case !ok:
			return d.State().NotFound(kind, name)
		case object.JobEnded(job) && phase != jobCancelled:
			return apierror.New(apierror.WrongPhase, "cannot cancel %s: it has ended as %s", object.Describe(job), spelling.Of(phase))
		}
		Stop(d, job)
		return nil
	})
	job, _ := t.State().Get(kind, name).(object.Job)
	return &droverv1.CancelJobResponse{Status: statusOf(job)}, err
}

func statusOf(job object.Job) *droverv1.JobStatus {
	if job == nil {
		return nil
	}
	return job.GetStatus()
}

// Stop cancels a job, unless it is nil, has ended or is being given up already.
func Stop(d *txn.Draft, stored object.Job) {
	if !object.JobEnded(stored) && stored.GetStatus().GetAbort() == 0 {
		job := txn.Edit(d, stored)
		abortJob(job, migration.AbortCancelled)
		refresh(d, job, false)
	}
}

func abortJob(job object.Job, why droverv1.AbortReason) {
	status := job.GetStatus()
	status.Abort, status.Message = why, "cancelled"
	if why == migration.AbortDeadline {
		status.Message = txn.Join("it did not finish by its deadline",
			describeObstacles(inPhase(status.GetSteps(), blocked, unconfirmed, waiting)))
	}
}

// dropRemainingSteps drops the steps that have not begun, and aborts the migrations that the job began. A shutdown
// cannot be called back, so the job waits for it.
func dropRemainingSteps(d *txn.Draft, job object.Job) {
	for _, step := range job.GetStatus().GetSteps() {
		m := d.State().Migration(step.GetMigration())
		switch {
		case isOver(step):
		case step.GetPhase() != underWay || step.GetAction() == migrate && step.GetAttempts() == 0:
			step.Phase = dropped
		case whyUnknown(d, step) != "" && d.Now().After(job.GetStatus().GetDeadline().AsTime()):
			step.Phase, step.Message = dropped, whyUnknown(d, step)
			fallthrough
		default:
			if step.GetAction() == migrate {
				vmctl.AbortMigration(txn.Edit(d, m), migration.AbortCancelled)
			}
		}
	}
}

// whyUnknown says why the outcome of a running step cannot be learnt now, or returns "".
func whyUnknown(d *txn.Draft, step *droverv1.Step) string {
	switch m := d.State().Migration(step.GetMigration()).GetStatus(); {
	case step.GetAction() == migrate && m.GetPhase() == migration.Unresolved:
		return "the migration of " + step.GetVm() + " is unresolved: " + m.GetMessage()
	case step.GetAction() != migrate && !d.HostReady(step.GetSource()):
		return step.GetSource() + " has been told to stop " + step.GetVm() + ", and will when it is ready again"
	default:
		return ""
	}
}
