package hosts

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) poolCommand() *cobra.Command {
	var o *env.Output
	accept := &cobra.Command{
		Use:   "accept HOST POOL",
		Short: "Have a host use the storage that is now in a pool's place",
		Long: "An agent remembers each pool's ID, and does not use a pool that has lost it, as when a mount is missing.\n" +
			"Accept is for storage that you have replaced on purpose. The VMs whose disks are in the old one stay tied to that.",
		Example: "  drover pool accept h1 shared",
		Args:    cobra.ExactArgs(2),
		RunE: a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
			host, err := env.ParseName(state.KindHost, args[:1])
			if err != nil {
				return err
			}
			response, err := c.Hosts.AcceptPool(ctx, &droverv1.AcceptPoolRequest{Host: host, Pool: args[1]})
			if err != nil {
				return err
			}
			return a.Reportf(o, response, "the pool %s of %s has the ID %s", args[1], host, response.GetId())
		}),
	}
	o = env.OutputFlag(accept)
	return env.Parent("pool", "Look after hosts' storage pools", accept)
}
