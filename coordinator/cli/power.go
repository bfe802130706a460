package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) startCommand() *cobra.Command {
	return a.powerCommand("start", "Place and boot stopped or failed VMs", "Running", func(ctx context.Context, name string) (*droverv1.VirtualMachine, error) {
		response, err := a.client.VMs.Start(ctx, &droverv1.StartRequest{Vm: name})
		return response.GetVm(), err
	})
}

func (a *app) stopCommand() *cobra.Command {
	return a.powerCommand("stop", "Shut VMs down, by force after their grace period", "Stopped", func(ctx context.Context, name string) (*droverv1.VirtualMachine, error) {
		response, err := a.client.VMs.Stop(ctx, &droverv1.StopRequest{Vm: name})
		return response.GetVm(), err
	})
}

func (a *app) rebootCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:     "reboot VM...",
		Short:   "Ask guests to reboot, on the same host and with the same hardware",
		Example: "  drover reboot web",
		Args:    cobra.MinimumNArgs(1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			names, err := a.existing(ctx, state.KindVM, args)
			for i := 0; err == nil && i < len(names); i++ {
				if _, err = a.client.VMs.Reboot(ctx, &droverv1.RebootRequest{Vm: names[i], Force: force}); err == nil {
					a.printf("%s is rebooting", reference(state.KindVM, names[i]))
				}
			}
			return err
		}),
	}
	command.Flags().BoolVar(&force, "force", false, "reset them at once")
	return command
}

func (a *app) powerCommand(verb, short, phase string, ask func(context.Context, string) (*droverv1.VirtualMachine, error)) *cobra.Command {
	var wait bool
	var timeout time.Duration
	command := &cobra.Command{
		Use:     verb + " VM...",
		Short:   short,
		Example: "  drover " + verb + " web db",
		Args:    cobra.MinimumNArgs(1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			names, err := a.existing(ctx, state.KindVM, args)
			if err != nil {
				return err
			}
			for _, name := range names {
				vm, err := ask(ctx, name)
				if err != nil {
					return err
				}
				if !wait {
					a.printf("%s is %s", reference(state.KindVM, name), vmPhase(vm))
				}
			}
			if !wait {
				return nil
			}
			return a.wait(ctx, append([]string{"vm"}, names...), phase, timeout)
		}),
	}
	command.Flags().BoolVar(&wait, "wait", false, "return only when the VMs are "+phase)
	command.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait")
	return command
}
