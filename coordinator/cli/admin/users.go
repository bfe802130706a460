package admin

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var userRoles = []droverv1.Role{droverv1.Role_ROLE_VIEWER, droverv1.Role_ROLE_TENANT, droverv1.Role_ROLE_OPERATOR, droverv1.Role_ROLE_ADMIN}

func (a *app) userCommand() *cobra.Command {
	groups := new([]string)
	add := a.makesToken(&cobra.Command{
		Use: "add NAME --role ROLE", Short: "Print the command with which a user logs in, once",
		Example: "  drover user add deploy-bot --role operator\n  drover user add ada --group shop", Args: cobra.ExactArgs(1),
	}, userRoles, groups)
	add.Flags().StringSliceVar(groups, "group", nil, "make the user a tenant, who sees and changes only the VMs of these `groups`")
	list := &cobra.Command{Use: "list", Short: "List the users who have logged in", Example: "  drover user list", Args: cobra.NoArgs}
	o := env.ListFlags(list, env.FormatName)
	list.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, _ []string) error { return a.listUsers(ctx, c, o) })
	revoke := &cobra.Command{
		Use: "revoke USER", Short: "Refuse at once every certificate and token that a user has",
		Example: "  drover user revoke deploy-bot", Args: cobra.ExactArgs(1),
	}
	force := revoke.Flags().Bool("force", false, "revoke a name that has never logged in, such as that of a certificate made by hand")
	revoked := env.OutputFlag(revoke)
	revoke.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		_, err := c.Access.RevokeUser(ctx, &droverv1.RevokeUserRequest{Name: args[0], Force: *force})
		if err != nil {
			return err
		}
		a.Sayf(revoked, "%s is revoked", args[0])
		return a.WriteOutcomes(revoked, env.NewOutcome("User", args[0], args[0], "revoked"))
	})
	command := env.Parent("user", "Let users in as viewer, tenant, operator or admin, and shut them out", add, list, a.groupsCommand(), revoke)
	command.Aliases = []string{"users"}
	return command
}

func (a *app) groupsCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "groups USER GROUP...", Short: "Replace the groups that a tenant is limited to",
		Example: "  drover user groups ada shop billing", Args: cobra.MinimumNArgs(2),
	}
	o := env.OutputFlag(command)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		groups := strings.Split(strings.Join(args[1:], ","), ",")
		response, err := c.Access.SetUserGroups(ctx, &droverv1.SetUserGroupsRequest{Name: args[0], Groups: groups})
		if err != nil {
			return err
		}
		if !state.Active(response.GetUser()) {
			a.Notef("warning: no user %s has logged in", args[0])
		}
		if o.Structured() {
			return a.WriteMessage(o, response.GetUser())
		}
		a.Printf("%s is limited to %s", args[0], spelling.List(response.GetUser().GetGroups(), "and"))
		return nil
	})
	return command
}

func (a *app) listUsers(ctx context.Context, c *client.Client, o *env.Output) error {
	response, err := c.Access.ListUsers(ctx, new(droverv1.ListUsersRequest))
	if err != nil {
		return err
	} else if o.Structured() {
		return a.WriteMessage(o, response)
	}
	t := env.NewTable("NAME", "ROLE", "LOGGED-IN", "CERTIFICATE-ENDS", "REVOKED", "GROUPS")
	for _, user := range response.GetUsers() {
		t.Add(user.GetName(), spelling.Of(user.GetRole()), env.Timestamp(user.GetJoinTime()), env.Timestamp(user.GetExpiryTime()),
			env.Timestamp(user.GetRevocationTime()), cmp.Or(strings.Join(user.GetGroups(), ","), "-"))
	}
	t.SortBy(0)
	return a.WriteTable(o, t, 0)
}
