package admin

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) whoAmICommand() *cobra.Command {
	command := &cobra.Command{
		Use: "whoami", Short: "Show your name, role and groups, as the cluster sees them", Example: "  drover whoami", Args: cobra.NoArgs,
	}
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, _ []string) error {
		me, err := c.Access.WhoAmI(ctx, new(droverv1.WhoAmIRequest))
		if status.Code(err) == codes.Unimplemented {
			// An older cluster has no tenants, so the certificate says everything, once the cluster has accepted it.
			me = &droverv1.WhoAmIResponse{Name: a.Credentials.Identity.Name, Role: access.RoleOf(a.Credentials.Identity.Role)}
			_, err = c.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
		}
		switch {
		case err != nil:
			return err
		case o.Structured():
			return a.WriteMessage(o, me)
		case o.Format == env.FormatName:
			a.Printf("%s", me.GetName())
			return nil
		}
		var sheet env.Sheet
		sheet.Line("Name", me.GetName())
		sheet.Line("Role", spelling.Of(me.GetRole()))
		sheet.Line("Groups", strings.Join(me.GetGroups(), ", "))
		sheet.Line("Certificate ends", env.Timestamp(timestamppb.New(a.Credentials.Certificate().NotAfter)))
		sheet.Line("Servers", a.Servers)
		return sheet.Write(a.Stdout)
	})
	return command
}
