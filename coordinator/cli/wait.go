package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) waitCommand() *cobra.Command {
	var condition string
	var timeout time.Duration
	command := &cobra.Command{
		Use:     "wait KIND NAME... --for PHASE|delete",
		Short:   "Wait until objects are in a phase, or gone",
		Long:    "Wait fails early for a VM that has failed and a migration or a job that has ended otherwise.",
		Example: "  drover wait vm api-1 --for Running --timeout 60s",
		Args:    cobra.MinimumNArgs(1),
		RunE:    a.runs(func(ctx context.Context, args []string) error { return a.wait(ctx, args, condition, timeout) }),
	}
	command.Flags().StringVar(&condition, "for", "", "a `phase`, such as Running, Stopped, Ready or Succeeded, or delete")
	command.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long to wait; 0 is for ever")
	cobra.CheckErr(command.MarkFlagRequired("for"))
	return command
}

// goal is a phase, or that the object is gone. With a UID, an object that has another is gone too.
type goal struct {
	phase   string
	deleted bool
	uid     string
}

func (g goal) String() string {
	if g.deleted {
		return "deleted"
	}
	return g.phase
}

func parseGoal(kind droverv1.Kind, condition string) (goal, error) {
	word := strings.TrimPrefix(strings.TrimPrefix(condition, "condition="), "phase=")
	if strings.EqualFold(word, "delete") || strings.EqualFold(word, "deleted") {
		return goal{deleted: true}, nil
	}
	phase, _ := phaseOf(object.New(kind))
	if phase == nil {
		return goal{}, wrongf("a %s has no phase", object.Noun(kind))
	}
	n, err := spelling.Parse(phase.Descriptor(), word)
	if err != nil {
		return goal{}, wrongf("--for: %w, or delete", err)
	}
	if n == 0 {
		return goal{}, wrongf("--for needs a phase, or delete")
	}
	return goal{phase: spelling.OfNumber(phase.Descriptor(), n)}, nil
}

func phaseOf(typed object.Typed) (phase protoreflect.Enum, message string) {
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		return o.GetStatus().GetPhase(), o.GetStatus().GetMessage()
	case *droverv1.Host:
		return o.GetStatus().GetPhase(), o.GetStatus().GetMessage()
	case *droverv1.Migration:
		return o.GetStatus().GetPhase(), o.GetStatus().GetMessage()
	case object.Job:
		return o.GetStatus().GetPhase(), o.GetStatus().GetMessage()
	default:
		return nil, ""
	}
}

// final reports whether an object stays in its phase unless someone acts.
func final(typed object.Typed) bool {
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		return o.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED
	case *droverv1.Migration:
		return object.Ended(o)
	case object.Job:
		return object.JobEnded(o)
	default:
		return false
	}
}

func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	// A timer and not a deadline, which the coordinator would be told of and might meet first.
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("timed out after %s", timeout)) })
	return ctx, func() { timer.Stop(); cancel(nil) }
}

func (a *app) wait(ctx context.Context, args []string, condition string, timeout time.Duration) error {
	kind, names, err := parseNamed(args)
	if err != nil {
		return err
	}
	g, err := parseGoal(kind, condition)
	if err != nil {
		return err
	}
	ctx, cancel := withTimeout(ctx, timeout)
	defer cancel()
	for _, name := range names {
		if err := a.waitFor(ctx, kind, name, g); err != nil {
			return err
		}
		a.printf("%s is %s", reference(kind, name), g)
	}
	return nil
}

func (a *app) waitFor(ctx context.Context, kind droverv1.Kind, name string, g goal) error {
	c, err := a.connect()
	if err != nil {
		return err
	}
	what, last := object.Noun(kind)+" "+name, "no coordinator has answered"
	err = c.WaitFor(ctx, kind, name, func(typed object.Typed) (bool, error) {
		if typed == nil || g.uid != "" && typed.GetMetadata().GetUid() != g.uid {
			if g.deleted {
				return true, nil
			}
			if kind == state.KindHost { // one that has just joined appears with its first report
				last = "no host of that name has reported"
				return false, nil
			}
			return false, fmt.Errorf("%s %q not found", object.Noun(kind), name)
		}
		phase, message := phaseOf(typed)
		if phase == nil {
			last = "it is still there"
			return false, nil
		}
		last = strings.TrimSuffix("it is "+spelling.Of(phase)+": "+message, ": ")
		if g.deleted || spelling.Of(phase) == g.phase {
			return !g.deleted, nil
		}
		if final(typed) {
			return false, fmt.Errorf("%s will not become %s by itself: %s", what, g, last)
		}
		return false, nil
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w waiting for %s to be %s; %s", context.Cause(ctx), what, g, last)
	}
	return err
}
