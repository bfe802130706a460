package hosts

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) cordonCommand() *cobra.Command {
	command, _ := a.hostCommand("cordon", "Keep new VMs and migrations off hosts", func(ctx context.Context, name string) error {
		_, err := a.Client.Hosts.Cordon(ctx, &droverv1.CordonRequest{Host: name})
		return err
	})
	return command
}

func (a *app) uncordonCommand() *cobra.Command {
	var returnVMs bool
	var returns []string
	command, o := a.hostCommand("uncordon", "Let hosts take VMs again, and start those that a drain stopped",
		func(ctx context.Context, name string) error {
			response, err := a.Client.Hosts.Uncordon(ctx, &droverv1.UncordonRequest{Host: name, ReturnVms: returnVMs})
			if returnVMs && response.GetRebalance() != "" {
				returns = append(returns, response.GetRebalance())
			}
			return err
		})
	command.Flags().BoolVar(&returnVMs, "return", false, "migrate back the VMs that the last drain moved away, and wait for that")
	command.PostRunE = a.Runs(func(ctx context.Context, _ []string) error {
		if returnVMs && returns == nil {
			a.Notef("there is no VM to bring back")
		}
		if o.Format != "" {
			return a.withResultsAsNotes().awaitRebalances(ctx, new(env.Output), returns...)
		}
		return a.awaitRebalances(ctx, o, returns...)
	})
	return command
}

func (a *app) hostCommand(verb, short string, change func(context.Context, string) error) (*cobra.Command, *env.Output) {
	command := &cobra.Command{Use: verb + " HOST...", Short: short, Example: "  drover " + verb + " h1 h2", Args: cobra.MinimumNArgs(1)}
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		names, err := a.ExistingNames(ctx, state.KindHost, args)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := change(ctx, name); err != nil {
				return err
			}
			a.Sayf(o, "%s %sed", env.Reference(state.KindHost, name), verb)
		}
		return a.WriteLatest(ctx, o, state.KindHost, names...)
	})
	return command, o
}
