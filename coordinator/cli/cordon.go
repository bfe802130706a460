package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) cordonCommand() *cobra.Command {
	return a.hostCommand("cordon", "Keep new VMs and migrations off hosts", func(ctx context.Context, name string) error {
		_, err := a.client.Hosts.Cordon(ctx, &droverv1.CordonRequest{Host: name})
		return err
	})
}

func (a *app) uncordonCommand() *cobra.Command {
	var bringHome bool
	var returns []string
	command := a.hostCommand("uncordon", "Let hosts take VMs again, and start those that a drain stopped", func(ctx context.Context, name string) error {
		response, err := a.client.Hosts.Uncordon(ctx, &droverv1.UncordonRequest{Host: name, ReturnVms: bringHome})
		if bringHome && response.GetRebalance() != "" {
			returns = append(returns, response.GetRebalance())
		}
		return err
	})
	command.Flags().BoolVar(&bringHome, "return", false, "migrate back the VMs that the last drain moved away, and wait for that")
	command.PostRunE = a.runs(func(ctx context.Context, _ []string) error {
		if bringHome && returns == nil {
			a.notef("there is no VM to bring back")
		}
		return a.awaitRebalances(ctx, new(output), returns...)
	})
	return command
}

func (a *app) hostCommand(verb, short string, change func(context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use:     verb + " HOST...",
		Short:   short,
		Example: "  drover " + verb + " h1 h2",
		Args:    cobra.MinimumNArgs(1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			names, err := a.existing(ctx, state.KindHost, args)
			if err != nil {
				return err
			}
			for _, name := range names {
				if err := change(ctx, name); err != nil {
					return err
				}
				a.printf("%s %sed", reference(state.KindHost, name), verb)
			}
			return nil
		}),
	}
}
