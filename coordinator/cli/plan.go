package cli

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type planResult struct {
	Evacuation  string       `json:"evacuation,omitempty"`
	Steps       []stepResult `json:"steps"`
	StoppedVMs  []string     `json:"stoppedVMs,omitempty"`
	LastImages  []string     `json:"lastImages,omitempty"`
	StrayGuests []string     `json:"strayGuests,omitempty"`
}

type stepResult struct {
	VM      string `json:"vm"`
	Action  string `json:"action"`
	Source  string `json:"source"`
	Target  string `json:"target"`
	Reason  string `json:"reason"`
	Warning string `json:"warning,omitempty"`
}

func resultOf(plan *droverv1.Plan) planResult {
	result := planResult{Evacuation: spelling.Of(plan.GetEvacuation()), Steps: []stepResult{}}
	result.StoppedVMs, result.LastImages, result.StrayGuests = plan.GetStoppedVms(), plan.GetLastImages(), plan.GetStrayGuests()
	for _, step := range plan.GetSteps() {
		result.Steps = append(result.Steps, stepResult{step.GetVm(), spelling.Of(step.GetAction()), step.GetSource(), step.GetTarget(), step.GetReason(), step.GetWarning()})
	}
	return result
}

func (a *app) writePlan(o *output, plan *droverv1.Plan) error {
	if o.structured() {
		return writeResult(a, o, resultOf(plan))
	}
	defer a.writeLeftovers(plan)
	if len(plan.GetSteps()) == 0 {
		if len(plan.GetStoppedVms())+len(plan.GetStrayGuests()) == 0 {
			a.printf("There is nothing to move.")
		}
		return nil
	}
	t := table{[][]string{{"VM", "ACTION", "SOURCE", "TARGET", "REASON"}}}
	for _, step := range resultOf(plan).Steps {
		t.add(step.VM, step.Action, step.Source, cmp.Or(step.Target, "-"), step.Reason)
	}
	err := t.write(a.stdout)
	a.warnOfSteps(plan.GetSteps())
	if verdict := planner.Verdict(plan.GetEvacuation()); verdict != "" {
		a.printf("%s", verdict)
	}
	return err
}

// warnOfSteps names the VMs with the same warning together.
func (a *app) warnOfSteps(steps []*droverv1.Step) {
	vms := map[string][]string{}
	for _, step := range steps {
		if step.GetWarning() != "" {
			vms[step.GetWarning()] = append(vms[step.GetWarning()], step.GetVm())
		}
	}
	for _, warning := range slices.Sorted(maps.Keys(vms)) {
		a.notef("warning: %s: %s", spelling.Some(vms[warning], shownHosts), warning)
	}
}

func (a *app) writeLeftovers(plan *droverv1.Plan) {
	if vms := plan.GetStoppedVms(); len(vms) > 0 {
		a.printf("The only copy of the disks of these stopped VMs stays behind, unless you give --move-stopped: %s", strings.Join(vms, ", "))
	}
	if strays := plan.GetStrayGuests(); len(strays) > 0 {
		a.printf("These guests run there without being the host's VMs, and block the drain: %s", strings.Join(strays, ", "))
	}
	if images := plan.GetLastImages(); len(images) > 0 {
		a.printf("No other host has these images: %s", strings.Join(images, ", "))
	}
}
