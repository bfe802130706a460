package admin

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var userRoles = []droverv1.Role{droverv1.Role_ROLE_VIEWER, droverv1.Role_ROLE_OPERATOR, droverv1.Role_ROLE_ADMIN}

func (a *app) userCommand() *cobra.Command {
	add := a.makesToken(&cobra.Command{
		Use: "add NAME --role ROLE", Short: "Print the command with which a user logs in, once",
		Example: "  drover user add deploy-bot --role operator", Args: cobra.ExactArgs(1),
	}, userRoles)
	list := &cobra.Command{Use: "list", Short: "List the users who have logged in", Example: "  drover user list", Args: cobra.NoArgs}
	o := env.OutputFlag(list, env.FormatName)
	list.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, _ []string) error { return a.listUsers(ctx, c, o) })
	revoke := &cobra.Command{
		Use: "revoke USER", Short: "Refuse at once every certificate and token that a user has",
		Example: "  drover user revoke deploy-bot", Args: cobra.ExactArgs(1),
	}
	force := revoke.Flags().Bool("force", false, "revoke a name that has never logged in, such as that of a certificate made by hand")
	revoke.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		_, err := c.Access.RevokeUser(ctx, &droverv1.RevokeUserRequest{Name: args[0], Force: *force})
		if err == nil {
			a.Printf("%s is revoked", args[0])
		}
		return err
	})
	command := env.Parent("user", "Let users in as viewer, operator or admin, and shut them out", add, list, revoke)
	command.Aliases = []string{"users"}
	return command
}

func (a *app) listUsers(ctx context.Context, c *client.Client, o *env.Output) error {
	response, err := c.Access.ListUsers(ctx, new(droverv1.ListUsersRequest))
	if err != nil {
		return err
	} else if o.Structured() {
		return a.WriteMessage(o, response)
	}
	t := env.NewTable("NAME", "ROLE", "LOGGED-IN", "CERTIFICATE-ENDS", "REVOKED")
	for _, user := range response.GetUsers() {
		t.Add(user.GetName(), spelling.Of(user.GetRole()), env.Timestamp(user.GetJoinTime()), env.Timestamp(user.GetExpiryTime()),
			env.Timestamp(user.GetRevocationTime()))
	}
	return a.WriteTable(o, t, 0)
}
