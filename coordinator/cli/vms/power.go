package vms

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) startCommand() *cobra.Command {
	var recorded bool
	command := a.powerCommand("start", "Place and boot stopped or failed VMs", "Running",
		func(ctx context.Context, name string) (*droverv1.VirtualMachine, error) {
			response, err := a.Client.VMs.Start(ctx, &droverv1.StartRequest{Vm: name, RecordedDrives: recorded})
			return response.GetVm(), err
		})
	command.Flags().BoolVar(&recorded, "recorded-drives", false,
		"boot from the spec's volumes, without what was written to an overlay and not merged back")
	return command
}

func (a *app) stopCommand() *cobra.Command {
	var force bool
	command := a.powerCommand("stop", "Shut VMs down, by force after their grace period", "Stopped",
		func(ctx context.Context, name string) (*droverv1.VirtualMachine, error) {
			response, err := a.Client.VMs.Stop(ctx, &droverv1.StopRequest{Vm: name, Force: force})
			if status := response.GetVm().GetStatus(); force && status.GetHost() != "" && !status.GetForceStop() {
				a.Notef("warning: %s has its grace period, as --force needs an upgrade of the coordinators", name)
			}
			return response.GetVm(), err
		})
	command.Flags().BoolVar(&force, "force", false, "cut their power at once")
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
	}
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		names, err := a.ExistingNames(ctx, state.KindVM, args)
		if err != nil {
			return err
		}
		for _, name := range names {
			vm, err := ask(ctx, name)
			if err != nil {
				return err
			}
			if !wait {
				a.Sayf(o, "%s is %s", env.Reference(state.KindVM, name), env.VMPhase(vm))
			}
		}
		if wait {
			if err := a.Wait(ctx, o, state.KindVM, names, env.Goal{Phase: phase}, timeout); err != nil {
				return err
			}
		}
		return a.WriteLatest(ctx, o, state.KindVM, names...)
	})
	command.Flags().BoolVar(&wait, "wait", false, "return only when the VMs are "+phase)
	command.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait")
	return command
}
