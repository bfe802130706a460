package env

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Goal is what to wait for: a phase, or the deletion of the object. If UID is set, an object with another UID counts as
// deleted.
type Goal struct {
	Phase   string
	Deleted bool
	UID     string
}

func (g Goal) String() string {
	if g.Deleted {
		return "deleted"
	}
	return g.Phase
}

// ParseGoal reads the --for of drover wait.
func ParseGoal(kind droverv1.Kind, condition string) (Goal, error) {
	word := strings.TrimPrefix(strings.TrimPrefix(condition, "condition="), "phase=")
	if strings.EqualFold(word, "delete") || strings.EqualFold(word, "deleted") {
		return Goal{Deleted: true}, nil
	}
	phase, _ := PhaseOf(object.New(kind))
	if phase == nil {
		return Goal{}, WrongCallf("a %s has no phase", object.Noun(kind))
	}
	n, err := spelling.Parse(phase.Descriptor(), word)
	if err != nil {
		return Goal{}, WrongCallf("--for: %w, or delete", err)
	}
	if n == 0 {
		return Goal{}, WrongCallf("--for needs a phase, or delete")
	}
	return Goal{Phase: spelling.OfNumber(phase.Descriptor(), n)}, nil
}

// Part returns the spec or the status of an object of any kind, or nil if the kind has none.
func Part(typed object.Typed, name protoreflect.Name) proto.Message {
	message := typed.ProtoReflect()
	field := message.Descriptor().Fields().ByName(name)
	if field == nil {
		return nil
	}
	return message.Get(field).Message().Interface()
}

// PhaseOf returns status.phase and status.message of an object of any kind. The phase is nil if the kind has none.
func PhaseOf(typed object.Typed) (phase protoreflect.Enum, message string) {
	status := Part(typed, "status")
	if status == nil {
		return nil, ""
	}
	if withMessage, ok := status.(interface{ GetMessage() string }); ok {
		message = withMessage.GetMessage()
	}
	if field := status.ProtoReflect().Descriptor().Fields().ByName("phase"); field != nil && field.Enum() != nil {
		phase = dynamicpb.NewEnumType(field.Enum()).New(status.ProtoReflect().Get(field).Enum())
	}
	return phase, message
}

// isFinal reports whether an object will stay in its phase unless someone acts.
func isFinal(typed object.Typed) bool {
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		return o.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED
	case *droverv1.Migration:
		return object.Ended(o)
	case *droverv1.Rehearsal:
		return object.RehearsalEnded(o)
	default:
		return object.Over(o)
	}
}

// WithTimeout is context.WithTimeout with a cause that is fit to print. A timeout of 0 means none.
func WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	// This uses a timer. A deadline would be sent to the coordinator, which might reach it first and give a different error.
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("timed out after %s", timeout)) })
	return ctx, func() { timer.Stop(); cancel(nil) }
}

// Wait waits until some objects reach a goal, and says so of each.
func (e *Env) Wait(ctx context.Context, o *Output, kind droverv1.Kind, names []string, g Goal, timeout time.Duration) error {
	ctx, cancel := WithTimeout(ctx, timeout)
	defer cancel()
	for _, name := range names {
		if err := e.WaitFor(ctx, kind, name, g); err != nil {
			return err
		}
		e.Sayf(o, "%s is %s", Reference(kind, name), g)
	}
	return nil
}

// WaitFor waits until one object reaches a goal. It fails early if the object will not get there by itself.
func (e *Env) WaitFor(ctx context.Context, kind droverv1.Kind, name string, g Goal) error {
	c, err := e.ConnectFor(ctx, kind)
	if err != nil {
		return err
	}
	what := object.Noun(kind) + " " + name
	last := "no coordinator has answered"
	err = c.WaitFor(ctx, kind, name, func(typed object.Typed) (bool, error) {
		if typed == nil || g.UID != "" && typed.GetMetadata().GetUid() != g.UID {
			if g.Deleted {
				return true, nil
			}
			if kind == state.KindHost { // a host that has just joined appears only with its first report
				last = "no host of that name has reported"
				return false, nil
			}
			return false, fmt.Errorf("%s %q not found", object.Noun(kind), name)
		}
		phase, message := PhaseOf(typed)
		if phase == nil {
			last = "it is still there"
			return false, nil
		}
		last = strings.TrimSuffix("it is "+spelling.Of(phase)+": "+message, ": ")
		if g.Deleted || spelling.Of(phase) == g.Phase {
			return !g.Deleted, nil
		}
		if isFinal(typed) {
			return false, fmt.Errorf("%s will not become %s by itself: %s", what, g, last)
		}
		return false, nil
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w waiting for %s to be %s; %s", context.Cause(ctx), what, g, last)
	}
	return err
}
