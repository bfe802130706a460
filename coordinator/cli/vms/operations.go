package vms

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// operationCommands returns the commands that ask for an operation on running guests.
func (a *app) operationCommands() []*cobra.Command {
	pause := &droverv1.OperationAction{Kind: &droverv1.OperationAction_Pause{Pause: new(droverv1.PauseAction)}}
	resume := &droverv1.OperationAction{Kind: &droverv1.OperationAction_Resume{Resume: new(droverv1.ResumeAction)}}
	return []*cobra.Command{
		a.rebootCommand(),
		a.guestCommand("pause", "Stop guests' CPUs; they keep their memory, and can migrate", "paused", a.operate(pause)),
		a.guestCommand("resume", "Let guests run that are paused or suspended", "resumed", a.operate(resume)),
	}
}

// operate returns a function that has an action carried out on a VM, and waits for the result.
func (a *app) operate(action *droverv1.OperationAction) func(context.Context, string) error {
	return func(ctx context.Context, name string) error {
		_, err := a.Client.VMs.Operate(ctx, &droverv1.OperateRequest{Vm: name, Action: action})
		return err
	}
}

// rebootCommand calls Reboot and not Operate, so that it also works with coordinators and agents of the first release.
func (a *app) rebootCommand() *cobra.Command {
	var force bool
	command := a.guestCommand("reboot", "Ask guests to reboot, on the same host and with the same hardware", "rebooting",
		func(ctx context.Context, name string) error {
			_, err := a.Client.VMs.Reboot(ctx, &droverv1.RebootRequest{Vm: name, Force: force})
			return err
		})
	command.Flags().BoolVar(&force, "force", false, "reset them at once")
	return command
}

// guestCommand returns a command that makes a request of running guests, and prints the outcome for each.
func (a *app) guestCommand(verb, short, outcome string, ask func(context.Context, string) error) *cobra.Command {
	command := &cobra.Command{
		Use:     verb + " VM...",
		Short:   short,
		Example: "  drover " + verb + " web",
		Args:    cobra.MinimumNArgs(1),
	}
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		names, err := a.ExistingNames(ctx, state.KindVM, args)
		for i := 0; err == nil && i < len(names); i++ {
			err = ask(ctx, names[i])
			if err == nil {
				a.Sayf(o, "%s is %s", env.Reference(state.KindVM, names[i]), outcome)
			}
		}
		if err != nil {
			return err
		}
		return a.WriteLatest(ctx, o, state.KindVM, names...)
	})
	return command
}
