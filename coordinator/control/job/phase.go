package job

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// updatePhase sets a job's phase and message, and ends the job if nothing is left to do.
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
		if scout := findScout(d, job); scout != nil && status.GetAbort() == 0 {
			status.Message = txn.Join(status.GetMessage(), scout.GetSpec().GetVm()+" goes first, to see that a guest survives such a move")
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

// mayPassSoon reports whether a step is blocked by a new condition of a kind that usually ends within seconds, or by a rehearsal
// or work on disks, which have deadlines of their own.
func mayPassSoon(d *txn.Draft, step *droverv1.Step) bool {
	c := disruption.AwaitedCondition(d.State(), d.State().VM(step.GetVm()))
	brief := slices.Contains([]droverv1.ConditionType{vmctl.PausedByLibvirt, vmctl.ShuttingDown, vmctl.Left, vmctl.Operating}, c.GetType())
	isNew := d.Now().Sub(c.GetSince().AsTime()) < vmctl.PauseWait
	return step.GetAwaitsGuest() && (brief && isNew || c.GetType() == vmctl.Rehearsing || state.WorkOf(d.State().VM(step.GetVm())) != nil)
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
