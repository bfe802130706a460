package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/pkg/object"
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

// consent is which VMs the user has agreed to have stopped.
type consent struct {
	all bool
	vms []string
}

// lacks returns the VMs that some steps would stop without it.
func (c *consent) lacks(steps []*droverv1.Step) (vms []string) {
	for _, step := range steps {
		begun := step.GetPhase() == droverv1.StepPhase_STEP_PHASE_RUNNING || step.GetPhase() == droverv1.StepPhase_STEP_PHASE_DONE
		if vm := step.GetVm(); object.Stops(step) && !begun && !c.all && !slices.Contains(c.vms, vm) && !slices.Contains(vms, vm) {
			vms = append(vms, vm)
		}
	}
	return vms
}

// askToStop gets what consent lacks for some steps. Its error completes "because ...".
func (a *app) askToStop(ctx context.Context, c *consent, steps []*droverv1.Step) error {
	vms := c.lacks(steps)
	if vms == nil {
		return nil
	}
	if !a.ask(ctx, "This stops "+spelling.Some(vms, 10)+". Go ahead?") {
		return fmt.Errorf("it would stop %s; answer yes, or give --yes", spelling.Some(vms, 10))
	}
	c.vms = append(c.vms, vms...)
	return nil
}

// ask takes the end of the input, and Ctrl-C, for no.
func (a *app) ask(ctx context.Context, question string) bool {
	fmt.Fprint(a.stderr, plain(question), " [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := a.stdin.ReadString('\n') // what was read is the answer
		answer <- line
	}()
	line := ""
	select {
	case line = <-answer:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(a.stderr)
	}
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line)))
}
