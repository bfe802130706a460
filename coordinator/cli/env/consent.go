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

// Consent is which VMs the user has agreed to have stopped.
type Consent struct {
	All bool
	VMs []string
}

// Lacks returns the VMs that some steps would stop without it.
func (c *Consent) Lacks(steps []*droverv1.Step) (vms []string) {
	for _, step := range steps {
		begun := step.GetPhase() == droverv1.StepPhase_STEP_PHASE_RUNNING || step.GetPhase() == droverv1.StepPhase_STEP_PHASE_DONE
		if vm := step.GetVm(); object.Stops(step) && !begun && !c.All && !slices.Contains(c.VMs, vm) && !slices.Contains(vms, vm) {
			vms = append(vms, vm)
		}
	}
	return vms
}

// AskToStop gets what consent lacks for some steps. Its error completes "because ...".
func (a *Env) AskToStop(ctx context.Context, c *Consent, steps []*droverv1.Step) error {
	vms := c.Lacks(steps)
	if vms == nil {
		return nil
	}
	if !a.Ask(ctx, "This stops "+spelling.Some(vms, 10)+". Go ahead?") {
		return fmt.Errorf("it would stop %s; answer yes, or give --yes", spelling.Some(vms, 10))
	}
	c.VMs = append(c.VMs, vms...)
	return nil
}

// Ask takes the end of the input, and Ctrl-C, for no.
func (a *Env) Ask(ctx context.Context, question string) bool {
	fmt.Fprint(a.Stderr, Plain(question), " [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := a.Stdin.ReadString('\n') // what was read is the answer
		answer <- line
	}()
	line := ""
	select {
	case line = <-answer:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(a.Stderr)
	}
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line)))
}

// AtTerminal reports whether a person is there to take an offer.
func (a *Env) AtTerminal() bool {
	keyboard, isFile := a.Keyboard.(*os.File)
	return isFile && term.IsTerminal(int(keyboard.Fd()))
}
