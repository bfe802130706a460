package cli

import (
	"cmp"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type planResult struct {
	Evacuation string       `json:"evacuation,omitempty"`
	Steps      []stepResult `json:"steps"`
}

type stepResult struct {
	VM     string `json:"vm"`
	Action string `json:"action"`
	Source string `json:"source"`
	Target string `json:"target"`
	Reason string `json:"reason"`
}

func resultOf(plan *droverv1.Plan) planResult {
	result := planResult{Evacuation: spelling.Of(plan.GetEvacuation()), Steps: []stepResult{}}
	for _, step := range plan.GetSteps() {
		result.Steps = append(result.Steps, stepResult{step.GetVm(), spelling.Of(step.GetAction()), step.GetSource(), step.GetTarget(), step.GetReason()})
	}
	return result
}

func (a *app) writePlan(o *output, plan *droverv1.Plan) error {
	if o.structured() {
		return writeResult(a, o, resultOf(plan))
	}
	if len(plan.GetSteps()) == 0 {
		a.printf("There is nothing to move.")
		return nil
	}
	t := table{[][]string{{"VM", "ACTION", "SOURCE", "TARGET", "REASON"}}}
	for _, step := range resultOf(plan).Steps {
		t.add(step.VM, step.Action, step.Source, cmp.Or(step.Target, "-"), step.Reason)
	}
	err := t.write(a.stdout)
	if verdict := planner.Verdict(plan.GetEvacuation()); verdict != "" {
		a.printf("%s", verdict)
	}
	return err
}
