package job

import (
	"fmt"
	"time"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Tally says how many of a job's steps are done, as in "2/5".
func Tally(job object.Job) string {
	return fmt.Sprintf("%d/%d", len(inPhase(object.Steps(job), droverv1.StepPhase_STEP_PHASE_DONE)), len(object.Steps(job)))
}

// Failure returns the error for a job that is blocked or has ended without success. It is nil for any other job.
func Failure(job object.Job) error {
	what, status := object.Describe(job), job.GetStatus()
	switch status.GetPhase() {
	case droverv1.JobPhase_JOB_PHASE_RUNNING, droverv1.JobPhase_JOB_PHASE_SUCCEEDED:
		return nil
	case droverv1.JobPhase_JOB_PHASE_BLOCKED:
		return fmt.Errorf("%s is blocked: %s\nit goes on if that changes by %s; to give it up, run drover cancel %[1]s",
			what, status.GetMessage(), status.GetDeadline().AsTime().Format(time.RFC3339))
	default:
		return fmt.Errorf("%s ended as %s with %s done: %s", what, spelling.Of(status.GetPhase()), Tally(job), status.GetMessage())
	}
}
