package hosts

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) fenceCommand() *cobra.Command {
	request := new(droverv1.FenceRequest)
	var o *env.Output
	command := &cobra.Command{
		Use:   "fence HOST [--confirm-off]",
		Short: "Cut the power of a host that is not ready, so that its VMs can start elsewhere",
		Long: "Fence has the leader run the host's fence agent, and waits until the power has been read back as off.\n" +
			"A host with an armed watchdog also loses its lease, and counts as fenced once it must have reset.\n" +
			"--confirm-off takes your word that the power is off. If the host is in fact running, its VMs may run twice.",
		Example: "  drover fence h7\n  drover fence h7 --confirm-off",
		Args:    cobra.RangeArgs(1, 2),
		RunE: a.Runs(func(ctx context.Context, args []string) (err error) {
			request.Host, err = env.ParseName(state.KindHost, args)
			if err != nil {
				return err
			}
			return a.fence(ctx, o, request)
		}),
	}
	o = env.OutputFlag(command)
	command.Flags().BoolVar(&request.ConfirmOff, "confirm-off", false, "you have seen to it that its power is off")
	return command
}

func (a *app) fence(ctx context.Context, o *env.Output, request *droverv1.FenceRequest) error {
	c, err := a.Connect()
	if err != nil {
		return err
	}
	begun, err := c.Hosts.Fence(ctx, request)
	if err != nil {
		return err
	}
	name := request.GetHost()
	if wait := begun.GetHost().GetStatus().GetFence().GetWatchdogWait(); wait != nil {
		a.Notef("%s has lost its lease; its watchdog takes up to %s", name, wait.AsDuration())
	}
	return c.WaitFor(ctx, state.KindHost, name, func(typed object.Typed) (bool, error) {
		host, _ := typed.(*droverv1.Host)
		switch fence := host.GetStatus().GetFence(); fence.GetPhase() {
		case droverv1.FencePhase_FENCE_PHASE_FENCING:
			return false, nil
		case droverv1.FencePhase_FENCE_PHASE_FENCED:
			return true, a.Reportf(o, host, "%s is fenced: %s", env.Reference(state.KindHost, name), fence.GetMessage())
		case droverv1.FencePhase_FENCE_PHASE_FAILED:
			return false, fmt.Errorf("%s is not fenced: %s", name, fence.GetMessage())
		default:
			return false, fmt.Errorf("%s is not fenced: its agent is back; drover describe host %[1]s shows what happened", name)
		}
	})
}
