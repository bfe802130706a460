package cli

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

// atTerminal reports whether a person is there to take an offer.
func (a *app) atTerminal() bool {
	keyboard, isFile := a.keyboard.(*os.File)
	return isFile && term.IsTerminal(int(keyboard.Fd()))
}
