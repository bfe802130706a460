package job

import (
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The names of rebalances. One that brings VMs back to a host has the prefix and then the name of the host.
const (
	clusterRebalance = "cluster"
	ReturnPrefix     = "return-"
)

// Rebalance begins a job with a plan from planner.Rebalance. The plan is made outside the turn, so it may be a moment
// old.
func Rebalance(t *txn.Turn, request *droverv1.RebalanceRequest, plan *droverv1.Plan) (*droverv1.RebalanceResponse, error) {
	response := &droverv1.RebalanceResponse{Plan: plan}
	if request.GetDryRun() {
		return response, nil
	}
	begun := t.State().Request(request.GetRequestId()) != nil
	_, err := t.Serve(request, func(d *txn.Draft) error {
		if job := state.Setting[*droverv1.Rebalance](d.State(), clusterRebalance); !object.JobEnded(job) {
			return apierror.New(apierror.WrongPhase, "a rebalance is under way; wait for it, or run drover cancel rebalance %s", clusterRebalance)
		}
		var steps []*droverv1.Step
		for _, step := range plan.GetSteps() {
			if step.GetAction() == migrate {
				steps = append(steps,
					migrationStep(step.GetVm(), step.GetSource(), step.GetTarget(), txn.ClipTo(step.GetReason(), reasonsSize/len(plan.GetSteps()))))
			}
		}
		begun = beginRebalance(d, clusterRebalance, d.State().RebalanceSpec(request.GetSpec()), steps)
		return nil
	})
	if begun {
		response.Rebalance = state.Setting[*droverv1.Rebalance](t.State(), clusterRebalance)
	}
	return response, err
}

func migrationStep(vm, source, target, reason string) *droverv1.Step {
	return &droverv1.Step{Vm: vm, Action: migrate, Source: source, Target: target, Reason: reason, Phase: waiting}
}

// beginRebalance reports false if there is nothing to move.
func beginRebalance(d *txn.Draft, name string, spec *droverv1.RebalanceSpec, steps []*droverv1.Step) bool {
	steps = slices.DeleteFunc(steps, func(step *droverv1.Step) bool {
		return d.State().VM(step.GetVm()).GetStatus().GetHost() != step.GetSource()
	})
	if len(steps) == 0 {
		return false
	}
	job, err := txn.EditNamed[*droverv1.Rebalance](d, name)
	if err != nil {
		job = &droverv1.Rebalance{Metadata: d.NewMeta(name)}
		d.Create(job)
	}
	job.Metadata.CreationTimestamp, job.Spec = d.Timestamp(), spec
	job.Status = &droverv1.JobStatus{Phase: jobRunning, Steps: steps, Deadline: deadlineOf(d, steps, 0)}
	d.Note(job, "Rebalancing", "moving %s", spelling.Count(len(steps), "VM"))
	return true
}

// ReturnVMs begins to migrate back the running VMs that a host's last drain moved away.
func ReturnVMs(d *txn.Draft, host string) {
	if !object.JobEnded(state.Setting[*droverv1.Rebalance](d.State(), ReturnPrefix+host)) {
		return
	}
	drain := state.Setting[*droverv1.Drain](d.State(), host)
	if drain.GetStatus().GetSuperseded() {
		return
	}
	var steps []*droverv1.Step
	for _, step := range drain.GetStatus().GetSteps() {
		status := d.State().VM(step.GetVm()).GetStatus()
		if step.GetSource() == host && step.GetTarget() != "" && status.GetHost() != "" && status.GetHost() != host {
			steps = append(steps, migrationStep(step.GetVm(), status.GetHost(), host, "the drain of "+host+" moved it away"))
		}
	}
	beginRebalance(d, ReturnPrefix+host, nil, steps)
}

// returnHost returns the host that a job brings VMs back to, or "".
func returnHost(job object.Job) string {
	if host, ok := strings.CutPrefix(job.GetMetadata().GetName(), ReturnPrefix); ok && object.KindOf(job) == state.KindRebalance {
		return host
	}
	return ""
}
