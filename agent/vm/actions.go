package vm

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// handler carries out one kind of operation. It is called at most once for an operation, and never during a hand-over.
// It must return soon after ctx ends, which is at the deadline or when the VM is to be stopped.
//
// An error that wraps hypervisor.ErrUnavailable or the error of ctx makes the outcome unknown. Any other means that it failed.
type handler func(ctx context.Context, g guest, action *droverv1.OperationAction) error

// guest is what a handler works on: a domain that exists and whose QEMU was not hung a moment ago.
type guest struct {
	// Inspector has the hypervisor, the host and its storage.
	Inspector
	vm    *nodev1.Assignment
	state hypervisor.State
	// beforeStep, if it is set, is called at each point where a test may want to stop the agent.
	beforeStep func(ctx context.Context, step string)
}

// handlers has an entry for each field of OperationAction that is not work on disks. A test fails if one is missing.
var handlers = map[protoreflect.Name]handler{
	"reboot":   quick(reboot),
	"reset":    quick(reset),
	"pause":    quick(pause),
	"resume":   quick(resume),
	"hot_plug": hotPlug,
}

// qemuTimeout is how long QEMU may take over a simple command.
const qemuTimeout = 15 * time.Second

// quick makes a handler of an action that has no parameters and is one command to QEMU.
func quick(act func(context.Context, guest) error) handler {
	return func(ctx context.Context, g guest, _ *droverv1.OperationAction) error {
		ctx, cancel := context.WithTimeout(ctx, qemuTimeout)
		defer cancel()
		return act(ctx, g)
	}
}

func reboot(ctx context.Context, g guest) error {
	if g.state.Paused {
		return errors.New("the guest is paused, and would not hear the button; resume it first")
	}
	return g.hypervisor.Reboot(ctx, g.vm.GetUid(), false)
}

func reset(ctx context.Context, g guest) error { return g.hypervisor.Reboot(ctx, g.vm.GetUid(), true) }

func pause(ctx context.Context, g guest) error { return g.hypervisor.Pause(ctx, g.vm.GetUid()) }

func resume(ctx context.Context, g guest) error {
	switch {
	case g.vm.GetContested():
		return errors.New("another host has a domain of the VM")
	case g.state.Condition == suspended:
		return g.hypervisor.Wake(ctx, g.vm.GetUid())
	case g.state.PostCopy:
		return errors.New("it is half of a post-copy")
	default:
		return g.hypervisor.Resume(ctx, g.vm.GetUid())
	}
}
