package control

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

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

func over(step *droverv1.Step) bool { return step.GetPhase() == done || step.GetPhase() == dropped }

// advanceJobs takes every drain and rebalance as far as it can go now. It goes by what the state says
// and not by what has happened, so a new leader carries on where the last one was.
func (t *Turn) advanceJobs() (unfinished bool, err error) {
	for _, job := range slices.Collect(t.state.ActiveJobs()) {
		for progress := true; progress; {
			revision, plans := t.state.Revision(), len(t.replanned)
			unfinished, err := t.each([]func(*draft){t.onJob(job, (*draft).takeStock), t.onJob(job, (*draft).beginNext)})
			if unfinished || err != nil {
				return unfinished, err
			}
			progress = t.state.Revision() > revision || len(t.replanned) > plans
		}
	}
	return false, nil
}

// onJob returns a step that works on the latest version of a job, unless that has ended.
func (t *Turn) onJob(job object.Job, work func(*draft, object.Job)) func(*draft) {
	return func(d *draft) {
		if stored, _ := t.state.Get(object.KindOf(job), job.GetMetadata().GetName()).(object.Job); !object.JobEnded(stored) {
			work(d, copyOf(d, stored))
		}
	}
}

// takeStock brings a job's steps, its reservations and its phase up to date.
func (d *draft) takeStock(job object.Job) {
	status := job.GetStatus()
	if status.GetAbort() == 0 && d.now.After(status.GetDeadline().AsTime()) {
		d.abortJob(job, abortDeadline)
	}
	setback := false
	for _, step := range status.GetSteps() {
		if !over(step) && !d.follow(step) {
			setback = true
			if step.Phase = waiting; status.GetAbort() != 0 || object.KindOf(job) != state.KindDrain {
				step.Phase = dropped
			}
		}
	}
	if drain, ok := job.(*droverv1.Drain); status.GetAbort() != 0 {
		d.windDown(job)
	} else if ok && (setback || d.overlooks(drain)) {
		d.replan(drain, false)
	}
	d.reserve(job)
	d.conclude(job)
}

// follow marks a step done once its VM has left. It reports false if the step's migration has failed.
func (d *draft) follow(step *droverv1.Step) bool {
	status := d.state.VM(step.GetVm()).GetStatus()
	switch m := d.state.Migration(step.GetMigration()); {
	case step.GetPhase() == underWay && step.GetAction() == migrate && m != nil && !object.Ended(m):
	case step.GetPhase() == underWay && step.GetAction() == relocate && status.GetPhase() == pending:
		// It has yet to be started on its target.
	case status.GetHost() != step.GetSource():
		if step.Message = ""; step.GetPhase() != underWay {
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
func (d *draft) reserve(jobs ...object.Job) {
	theirs, taken := map[string]quantity.Resources{}, map[string]quantity.Resources{}
	for _, job := range jobs {
		for host, amount := range state.Reservations(d.state.Get(object.KindOf(job), job.GetMetadata().GetName())) {
			theirs[host] = theirs[host].Plus(amount)
		}
	}
	for _, job := range jobs {
		for _, step := range job.GetStatus().GetSteps() {
			target := d.state.Host(step.GetTarget())
			holds := step.GetPhase() == waiting || step.GetPhase() == underWay && step.GetAction() == relocate
			if step.Reserved = nil; holds && target != nil && !d.awaited(target.Name) {
				amount := d.need(step).AtMost(target.Free().Plus(theirs[target.Name]).Minus(taken[target.Name]))
				step.Reserved, taken[target.Name] = amount.Proto(), taken[target.Name].Plus(amount)
			}
		}
	}
}

// need returns what a step's VM will take on its target.
func (d *draft) need(step *droverv1.Step) quantity.Resources {
	vm := d.state.VM(step.GetVm())
	if step.GetAction() == relocate {
		return state.Requests(d.state.Hardware(&droverv1.VirtualMachine{Spec: vm.GetSpec()}))
	}
	_, amount := state.Reservation(vm)
	return amount
}

// conclude sets a job's phase, and ends it if nothing is left to do.
func (d *draft) conclude(job object.Job) {
	status := job.GetStatus()
	steps := status.GetSteps()
	stuck, leftover, stray := inPhase(steps, blocked, unconfirmed), "", ""
	if drain, ok := job.(*droverv1.Drain); ok && status.GetAbort() == 0 {
		leftover, stray = d.leftOn(drain.GetMetadata().GetName()), strayOn(d.state.Host(drain.GetMetadata().GetName()))
	}
	switch active := inPhase(steps, waiting, underWay); {
	case len(active) > 0 && status.GetAbort() == abortCancelled:
		if status.Phase, status.Message = jobRunning, "cancelled"; !slices.ContainsFunc(active, func(step *droverv1.Step) bool { return d.outOfSight(step) == "" }) {
			status.Phase, status.Message = jobBlocked, d.outOfSight(active[0])
		}
	case len(active) > 0:
		if status.Phase = jobRunning; status.GetAbort() == 0 {
			status.Message = obstacles(stuck)
		}
	case len(stuck) > 0 && !slices.ContainsFunc(stuck, func(step *droverv1.Step) bool { return !d.mayPassSoon(step) }):
		status.Phase, status.Message = jobRunning, obstacles(stuck)
	case len(stuck) > 0 || stray != "" && leftover == "":
		if status.Message = cmp.Or(obstacles(stuck), stray); status.GetPhase() != jobBlocked {
			d.warn(job, "Blocked", "%s", status.GetMessage())
		}
		status.Phase = jobBlocked
	case leftover != "":
		status.Phase, status.Message = jobRunning, leftover
	case status.GetAbort() == abortCancelled:
		d.endJob(job, jobCancelled, "cancelled")
	case status.GetAbort() != 0:
		d.endJob(job, jobFailed, status.GetMessage())
	case len(inPhase(steps, dropped)) > 0:
		d.endJob(job, jobFailed, obstacles(inPhase(steps, dropped)))
	case object.KindOf(job) == state.KindDrain:
		d.endJob(job, jobSucceeded, also(summarize(steps), d.leftBehind(job.GetMetadata().GetName())))
	default:
		d.endJob(job, jobSucceeded, summarize(steps))
	}
}

// mayPassSoon reports whether a step is blocked by a condition that usually ends within seconds, and is still new.
func (d *draft) mayPassSoon(step *droverv1.Step) bool {
	c := scheduler.Awaited(d.state, d.state.VM(step.GetVm()))
	brief := slices.Contains([]droverv1.ConditionType{pausedByLibvirt, shuttingDown, left}, c.GetType())
	return step.GetAwaitsGuest() && brief && d.now.Sub(c.GetSince().AsTime()) < pauseWait
}

func (d *draft) endJob(job object.Job, phase droverv1.JobPhase, message string) {
	status := job.GetStatus()
	if status.Phase, status.Message, status.EndTime = phase, message, d.timestamp(); phase == jobFailed {
		d.warn(job, spelling.Of(phase), "%s", message)
	} else {
		d.note(job, spelling.Of(phase), "%s", message)
	}
}

// obstacles says why each of some steps is not done.
func obstacles(steps []*droverv1.Step) string {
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
	return clip(strings.Join(clauses, ". "))
}

func summarize(steps []*droverv1.Step) string {
	moved := len(slices.DeleteFunc(slices.Clone(steps), func(step *droverv1.Step) bool { return step.GetTarget() == "" }))
	return strings.TrimSuffix(fmt.Sprintf("%s moved, %d stopped", spelling.Count(moved, "VM"), len(steps)-moved), ", 0 stopped")
}

// CancelJob gives up a drain or a rebalance.
func (t *Turn) CancelJob(request *droverv1.CancelJobRequest) (*droverv1.CancelJobResponse, error) {
	kind, name := state.KindDrain, request.GetDrain()
	if name == "" {
		kind, name = state.KindRebalance, request.GetRebalance()
	}
	_, err := t.serve(request, func(d *draft) error {
		job, ok := d.state.Get(kind, name).(object.Job)
		switch phase := statusOf(job).GetPhase(); {
		case !ok:
			return d.state.NotFound(kind, name)
		case object.JobEnded(job) && phase != jobCancelled:
			return apierror.New(apierror.WrongPhase, "cannot cancel %s: it has ended as %s", object.Describe(job), spelling.Of(phase))
		}
		d.cancelJob(job)
		return nil
	})
	job, _ := t.state.Get(kind, name).(object.Job)
	return &droverv1.CancelJobResponse{Status: statusOf(job)}, err
}

func statusOf(job object.Job) *droverv1.JobStatus {
	if job == nil {
		return nil
	}
	return job.GetStatus()
}

func (d *draft) cancelJob(stored object.Job) {
	if !object.JobEnded(stored) && stored.GetStatus().GetAbort() == 0 {
		job := copyOf(d, stored)
		d.abortJob(job, abortCancelled)
		d.takeStock(job)
	}
}

func (d *draft) abortJob(job object.Job, why droverv1.AbortReason) {
	status := job.GetStatus()
	if status.Abort, status.Message = why, "cancelled"; why == abortDeadline {
		status.Message = also("it did not finish by its deadline", obstacles(inPhase(status.GetSteps(), blocked, unconfirmed, waiting)))
	}
}

// windDown drops what has not begun, and aborts the job's own migrations. A shutdown cannot be
// called back, so it is waited for.
func (d *draft) windDown(job object.Job) {
	for _, step := range job.GetStatus().GetSteps() {
		m := d.state.Migration(step.GetMigration())
		switch {
		case over(step):
		case step.GetPhase() != underWay || step.GetAction() == migrate && step.GetAttempts() == 0:
			step.Phase = dropped
		case d.outOfSight(step) != "" && d.now.After(job.GetStatus().GetDeadline().AsTime()):
			step.Phase, step.Message = dropped, d.outOfSight(step)
			fallthrough
		default:
			if step.GetAction() == migrate {
				abort(copyOf(d, m), abortCancelled)
			}
		}
	}
}

// outOfSight says why nothing can be learnt of a step that is under way, or returns "".
func (d *draft) outOfSight(step *droverv1.Step) string {
	switch m := d.state.Migration(step.GetMigration()).GetStatus(); {
	case step.GetAction() == migrate && m.GetPhase() == unresolved:
		return "the migration of " + step.GetVm() + " is unresolved: " + m.GetMessage()
	case step.GetAction() != migrate && !d.ready(step.GetSource()):
		return step.GetSource() + " has been told to stop " + step.GetVm() + ", and will when it is ready again"
	default:
		return ""
	}
}
