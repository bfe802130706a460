package env

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Consent records which VMs the user has agreed to stop.
type Consent struct {
	All bool
	VMs []string
}

// Lacks returns the VMs that some steps would stop and that the consent does not cover.
func (c *Consent) Lacks(steps []*droverv1.Step) (vms []string) {
	for _, step := range steps {
		begun := step.GetPhase() == droverv1.StepPhase_STEP_PHASE_RUNNING || step.GetPhase() == droverv1.StepPhase_STEP_PHASE_DONE
		if vm := step.GetVm(); object.Stops(step) && !begun && !c.All && !slices.Contains(c.VMs, vm) && !slices.Contains(vms, vm) {
			vms = append(vms, vm)
		}
	}
	return vms
}

// AskToStop asks the user about the stops that the consent does not cover, and adds them to it. The error is worded to follow
// "because".
func (e *Env) AskToStop(ctx context.Context, c *Consent, steps []*droverv1.Step) error {
	vms := c.Lacks(steps)
	if vms == nil {
		return nil
	}
	if !e.Ask(ctx, "This stops "+spelling.Some(vms, 10)+". Go ahead?") {
		return fmt.Errorf("it would stop %s; answer yes, or give --yes", spelling.Some(vms, 10))
	}
	c.VMs = append(c.VMs, vms...)
	return nil
}

// Ask asks a question with the answer yes or no. The end of the input, and Ctrl-C, count as no.
func (e *Env) Ask(ctx context.Context, question string) bool {
	fmt.Fprint(e.Stderr, Escape(question), " [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := e.Stdin.ReadString('\n') // without a line end, what was read is still the answer
		answer <- line
	}()
	line := ""
	select {
	case line = <-answer:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(e.Stderr)
	}
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line)))
}

// AtTerminal reports whether standard input is a terminal, so that a person can answer an optional question.
func (e *Env) AtTerminal() bool {
	keyboard, isFile := e.Keyboard.(*os.File)
	return isFile && term.IsTerminal(int(keyboard.Fd()))
}
