package env

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// FollowJobs shows the progress of some jobs, and returns them when each has ended or is blocked.
func (e *Env) FollowJobs(ctx context.Context, kind droverv1.Kind, names ...string) ([]object.Job, error) {
	display := e.NewDisplay()
	defer display.Close()
	jobs := make([]object.Job, len(names))
	failures := make([]error, len(names))
	var followers sync.WaitGroup
	for i, name := range names {
		followers.Go(func() { jobs[i], failures[i] = e.followJob(ctx, display, kind, name) })
	}
	followers.Wait()
	return jobs, errors.Join(failures...)
}

func (e *Env) followJob(ctx context.Context, display *Display, kind droverv1.Kind, name string) (job object.Job, err error) {
	var bars sync.WaitGroup
	defer bars.Wait()
	following, stop := context.WithCancel(ctx)
	defer stop()

	what, lastShown := object.Noun(kind)+" "+name, map[string]string{}
	err = e.Client.WaitFor(ctx, kind, name, func(typed object.Typed) (bool, error) {
		job, _ = typed.(object.Job)
		if job == nil {
			return false, errors.New("it has been deleted")
		}
		for _, step := range object.Steps(job) {
			news := describeStep(step)
			if news == "" || news == lastShown[step.GetVm()] {
				continue
			}
			lastShown[step.GetVm()] = news
			display.Notef("[%s] %s %s", jobctl.Tally(job), step.GetVm(), news)
			if display.Bars != nil && step.GetPhase() == droverv1.StepPhase_STEP_PHASE_RUNNING && step.GetMigration() != "" && !object.Stops(step) {
				bars.Go(func() { e.showMigration(following, display, step) })
			}
		}
		return object.JobEnded(job) || job.GetStatus().GetPhase() == droverv1.JobPhase_JOB_PHASE_BLOCKED, nil
	})
	switch {
	case err == nil:
		return job, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("no longer waiting, but %s goes on; to give it up, run drover cancel %[1]s", what)
	default:
		return nil, fmt.Errorf("lost sight of %s; drover describe %[1]s will tell: %w", what, err)
	}
}

func (e *Env) showMigration(ctx context.Context, display *Display, step *droverv1.Step) {
	bar := display.newProgress(step.GetVm(), step.GetSource(), step.GetTarget())
	defer bar.finish()
	for update, err := range e.Client.Follow(ctx, step.GetMigration()) {
		if err == nil { // the job's own watch reports an outage
			bar.show(update)
		}
	}
}

// describeStep returns the rest of a sentence that begins with a step's VM, or "" if there is nothing to say.
func describeStep(step *droverv1.Step) string {
	if step.GetAction() == droverv1.Action_ACTION_RESTART {
		return describeRestart(step)
	}
	switch step.GetPhase() {
	case droverv1.StepPhase_STEP_PHASE_RUNNING:
		if object.Stops(step) {
			return "is shutting down: " + step.GetReason()
		}
		if step.GetAttempts() > 1 {
			return fmt.Sprintf("is migrating to %s, in attempt %d, as %s", step.GetTarget(), step.GetAttempts(), step.GetMessage())
		}
		return "is migrating to " + step.GetTarget()
	case droverv1.StepPhase_STEP_PHASE_DONE:
		if step.GetTarget() == "" {
			return "has stopped"
		}
		return "is on " + step.GetTarget()
	case droverv1.StepPhase_STEP_PHASE_DROPPED:
		return "stays on " + step.GetSource() + ": " + cmp.Or(step.GetMessage(), "the job was given up")
	case droverv1.StepPhase_STEP_PHASE_WAITING:
		if step.GetMessage() != "" {
			return "waits: " + step.GetMessage()
		}
	default:
	}
	return ""
}

func describeRestart(step *droverv1.Step) string {
	switch step.GetPhase() {
	case droverv1.StepPhase_STEP_PHASE_RUNNING:
		return "is restarting"
	case droverv1.StepPhase_STEP_PHASE_DONE:
		return cmp.Or(step.GetMessage(), "is healthy on "+step.GetTarget())
	case droverv1.StepPhase_STEP_PHASE_DROPPED:
		return cmp.Or(step.GetMessage(), "is not restarted")
	default:
		if step.GetMessage() == "" {
			return ""
		}
		return "waits: " + step.GetMessage()
	}
}

// ReportJobs says how some jobs have ended. It returns an error unless all of them succeeded.
func (e *Env) ReportJobs(o *Output, jobs []object.Job) (failures error) {
	for _, job := range jobs {
		failure := jobctl.Failure(job)
		if o.Structured() {
			failures = errors.Join(failures, e.WriteMessage(o, job))
		} else if failure == nil {
			e.Printf("%s succeeded: %s", ReferenceTo(job), job.GetStatus().GetMessage())
		}
		failures = errors.Join(failures, failure)
	}
	return failures
}
