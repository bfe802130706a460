package job

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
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

// Advance takes every drain and rebalance as far as it can go now. It goes by what the state says
// and not by what has happened, so a new leader carries on where the last one was.
func Advance(t *txn.Turn) (unfinished bool, err error) {
	for _, job := range slices.Collect(t.State().ActiveJobs()) {
		for progress := true; progress; {
			revision, plans := t.State().Revision(), len(t.Replanned)
			unfinished, err := t.EachStep([]func(*txn.Draft){onJob(t, job, refresh), onJob(t, job, beginNext)})
			if unfinished || err != nil {
				return unfinished, err
			}
			progress = t.State().Revision() > revision || len(t.Replanned) > plans
		}
	}
	return false, nil
}

// onJob returns a step that works on the latest version of a job, unless that has ended.
func onJob(t *txn.Turn, job object.Job, work func(*txn.Draft, object.Job)) func(*txn.Draft) {
	return func(d *txn.Draft) {
		if stored, _ := t.State().Get(object.KindOf(job), job.GetMetadata().GetName()).(object.Job); !object.JobEnded(stored) {
			work(d, txn.Edit(d, stored))
		}
	}
}

// refresh brings a job's steps, its reservations and its phase up to date.
func refresh(d *txn.Draft, job object.Job) {
	status := job.GetStatus()
	if status.GetAbort() == 0 && d.Now().After(status.GetDeadline().AsTime()) {
		abortJob(d, job, migration.AbortDeadline)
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
	} else if ok && (migrationFailed || planIsOutdated(d, drain)) {
		replan(d, drain, false)
	}
	reserve(d, job)
	updatePhase(d, job)
}

// followStep marks a step done once its VM has left. It reports false if the step's migration has failed.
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
	case step.GetPhase() == underWay && step.GetAction() == migrate:
		step.Message = fmt.Sprintf("its migration to %s did not succeed: %s", step.GetTarget(), m.GetStatus().GetMessage())
		return false
	}
	return true
}

// reserve shares out among jobs' waiting steps, in order, the room that is free or theirs already.
func reserve(d *txn.Draft, jobs ...object.Job) {
	theirs, taken := map[string]quantity.Resources{}, map[string]quantity.Resources{}
	for _, job := range jobs {
		for host, amount := range state.Reservations(d.State().Get(object.KindOf(job), job.GetMetadata().GetName())) {
			theirs[host] = theirs[host].Plus(amount)
		}
	}
	for _, job := range jobs {
		for _, step := range job.GetStatus().GetSteps() {
			target := d.State().Host(step.GetTarget())
			holds := step.GetPhase() == waiting || step.GetPhase() == underWay && step.GetAction() == relocate
			step.Reserved = nil
			if holds && target != nil && !awaitsRestart(d, target.Name) {
				amount := roomNeeded(d, step).AtMost(target.Free().Plus(theirs[target.Name]).Minus(taken[target.Name]))
				step.Reserved, taken[target.Name] = amount.Proto(), taken[target.Name].Plus(amount)
			}
		}
	}
}

// roomNeeded returns what a step's VM will take on its target.
func roomNeeded(d *txn.Draft, step *droverv1.Step) quantity.Resources {
	vm := d.State().VM(step.GetVm())
	if step.GetAction() == relocate {
		return state.Requests(d.State().Hardware(&droverv1.VirtualMachine{Spec: vm.GetSpec()}))
	}
	_, amount := state.Reservation(vm)
	return amount
}

// updatePhase sets a job's phase, and ends it if nothing is left to do.
func updatePhase(d *txn.Draft, job object.Job) {
	status := job.GetStatus()
	steps := status.GetSteps()
	stuck, leftover, stray := inPhase(steps, blocked, unconfirmed), "", ""
	if drain, ok := job.(*droverv1.Drain); ok && status.GetAbort() == 0 {
		leftover = whyNotEmpty(d, drain.GetMetadata().GetName())
		stray = DescribeStray(d.State().Host(drain.GetMetadata().GetName()))
	}
	switch active := inPhase(steps, waiting, underWay); {
	case len(active) > 0 && status.GetAbort() == migration.AbortCancelled:
		status.Phase, status.Message = jobRunning, "cancelled"
		if !slices.ContainsFunc(active, func(step *droverv1.Step) bool { return whyUnknown(d, step) == "" }) {
			status.Phase, status.Message = jobBlocked, whyUnknown(d, active[0])
		}
	case len(active) > 0:
		status.Phase = jobRunning
		if status.GetAbort() == 0 {
			status.Message = describeObstacles(stuck)
		}
	case len(stuck) > 0 && !slices.ContainsFunc(stuck, func(step *droverv1.Step) bool { return !mayPassSoon(d, step) }):
		status.Phase, status.Message = jobRunning, describeObstacles(stuck)
	case len(stuck) > 0 || stray != "" && leftover == "":
		status.Message = cmp.Or(describeObstacles(stuck), stray)
		if status.GetPhase() != jobBlocked {
			d.Warn(job, "Blocked", "%s", status.GetMessage())
		}
		status.Phase = jobBlocked
	case leftover != "":
		status.Phase, status.Message = jobRunning, leftover
	case status.GetAbort() == migration.AbortCancelled:
		endJob(d, job, jobCancelled, "cancelled")
	case status.GetAbort() != 0:
		endJob(d, job, jobFailed, status.GetMessage())
	case len(inPhase(steps, dropped)) > 0:
		endJob(d, job, jobFailed, describeObstacles(inPhase(steps, dropped)))
	case object.KindOf(job) == state.KindDrain:
		endJob(d, job, jobSucceeded, txn.Join(summarize(steps), DescribeLeftovers(d, job.GetMetadata().GetName())))
	default:
		endJob(d, job, jobSucceeded, summarize(steps))
	}
}

// mayPassSoon reports whether a step is blocked by a condition that usually ends within seconds, and is still new.
func mayPassSoon(d *txn.Draft, step *droverv1.Step) bool {
	c := scheduler.AwaitedCondition(d.State(), d.State().VM(step.GetVm()))
	brief := slices.Contains([]droverv1.ConditionType{vmctl.PausedByLibvirt, vmctl.ShuttingDown, vmctl.Left, vmctl.Operating}, c.GetType())
	return step.GetAwaitsGuest() && brief && d.Now().Sub(c.GetSince().AsTime()) < vmctl.PauseWait
}

func endJob(d *txn.Draft, job object.Job, phase droverv1.JobPhase, message string) {
	status := job.GetStatus()
	status.Phase = phase
	status.Message = message
	status.EndTime = d.Timestamp()
	if phase == jobFailed {
		d.Warn(job, spelling.Of(phase), "%s", message)
	} else {
		d.Note(job, spelling.Of(phase), "%s", message)
	}
}

// describeObstacles says why each of some steps is not done.
func describeObstacles(steps []*droverv1.Step) string {
	var clauses []string
	for _, step := range steps[:min(len(steps), namedSteps)] {
		switch step.GetPhase() {
		case blocked:
			clauses = append(clauses, step.GetVm()+" is blocked: "+step.GetReason())
		case unconfirmed:
			clauses = append(clauses, step.GetVm()+" would be stopped, which has not been confirmed: "+step.GetReason())
		default:
			clauses = append(clauses, step.GetVm()+" was not moved: "+cmp.Or(step.GetMessage(), "its turn had not come"))
		}
	}
	if len(steps) > namedSteps {
		clauses = append(clauses, spelling.Count(len(steps)-namedSteps, "other VM")+" did not move either")
	}
	return txn.Clip(strings.Join(clauses, ". "))
}

func summarize(steps []*droverv1.Step) string {
	moved := len(slices.DeleteFunc(slices.Clone(steps), func(step *droverv1.Step) bool { return step.GetTarget() == "" }))
	return strings.TrimSuffix(fmt.Sprintf("%s moved, %d stopped", spelling.Count(moved, "VM"), len(steps)-moved), ", 0 stopped")
}

// CancelJob gives up a drain or a rebalance.
func CancelJob(t *txn.Turn, request *droverv1.CancelJobRequest) (*droverv1.CancelJobResponse, error) {
	kind, name := state.KindDrain, request.GetDrain()
	if name == "" {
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

func Stop(d *txn.Draft, stored object.Job) {
	if !object.JobEnded(stored) && stored.GetStatus().GetAbort() == 0 {
		job := txn.Edit(d, stored)
		abortJob(d, job, migration.AbortCancelled)
		refresh(d, job)
	}
}

func abortJob(d *txn.Draft, job object.Job, why droverv1.AbortReason) {
	status := job.GetStatus()
	status.Abort, status.Message = why, "cancelled"
	if why == migration.AbortDeadline {
		status.Message = txn.Join("it did not finish by its deadline", describeObstacles(inPhase(status.GetSteps(), blocked, unconfirmed, waiting)))
	}
}

// dropRemainingSteps drops what has not begun, and aborts the job's own migrations. A shutdown cannot be
// called back, so it is waited for.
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

// whyUnknown says why nothing can be learnt of a step that is under way, or returns "".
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
