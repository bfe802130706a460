package object

import droverv1 "github.com/drover-kvm/drover/proto/drover/v1"

// Job is a Drain or a Rebalance.
type Job interface {
	Typed
	GetStatus() *droverv1.JobStatus
}

// JobEnded reports whether a job will do nothing more.
func JobEnded(job Job) bool {
	phase := job.GetStatus().GetPhase()
	return phase != droverv1.JobPhase_JOB_PHASE_RUNNING && phase != droverv1.JobPhase_JOB_PHASE_BLOCKED
}

// Steps returns the steps of a job. Any other object, or nil, has none.
func Steps(typed Typed) []*droverv1.Step {
	if job, ok := typed.(Job); ok {
		return job.GetStatus().GetSteps()
	}
	return nil
}

// Stops reports whether a step takes its VM's power away.
func Stops(step *droverv1.Step) bool {
	return step.GetAction() == droverv1.Action_ACTION_STOP || step.GetAction() == droverv1.Action_ACTION_RELOCATE
}
