package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "Show the coordinators and their leader", Args: cobra.NoArgs}
	o := outputFlag(command)
	command.RunE = a.runsWith(func(ctx context.Context, c *client.Client, _ []string) error {
		status, err := c.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
		if err != nil {
			return err
		}
		if o.structured() {
			return a.writeMessage(o, status)
		}
		members, err := c.Members.ListMembers(ctx, new(droverv1.ListMembersRequest))
		if err != nil {
			return err
		}
		if err = a.writeMembers(members); status.GetRestoration() != nil {
			a.printf("The cluster has been restored, and does nothing until drover snapshot confirm.")
		}
		return err
	})
	return command
}
