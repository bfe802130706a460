package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var (
	machineRoles = []droverv1.Role{droverv1.Role_ROLE_HOST, droverv1.Role_ROLE_COORDINATOR}
	// joinCommands has the command that takes a token of each role. For a user's token that is drover login.
	joinCommands = map[droverv1.Role]string{
		droverv1.Role_ROLE_HOST: "drover-agent join", droverv1.Role_ROLE_COORDINATOR: "drover-coordinator join",
	}
)

func (a *app) tokenCommand() *cobra.Command {
	create := a.makesToken(&cobra.Command{
		Use: "create [NAME]", Short: "Print the command with which hosts or coordinators join",
		Long: "Without a name, any number of new machines can join with the token until it ends. With one, it serves\n" +
			"once, and can replace the certificate of a host that has that name.",
		Example: "  drover token create\n  drover token create --role coordinator", Args: cobra.MaximumNArgs(1),
	}, machineRoles, new([]string))
	revoke := &cobra.Command{
		Use: "revoke", Short: "Void every token that has been made so far", Example: "  drover token revoke", Args: cobra.NoArgs,
	}
	o := env.OutputFlag(revoke)
	revoke.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, _ []string) error {
		response, err := c.Access.RevokeTokens(ctx, new(droverv1.RevokeTokensRequest))
		if err != nil {
			return err
		}
		return a.Reportf(o, response, "Every token is void. Those who have joined are not affected.")
	})
	return env.Parent("token", "Let hosts and coordinators join", create, revoke)
}

// makesToken adds the flags and the work of a command that makes a token. The first of the roles is the default. groups is
// the value of a flag that makes the user a tenant.
func (a *app) makesToken(command *cobra.Command, roles []droverv1.Role, groups *[]string) *cobra.Command {
	var names []string
	for _, role := range roles {
		names = append(names, spelling.Of(role))
	}
	given := command.Flags().String("role", names[0], spelling.List(names, "or"))
	cobra.CheckErr(command.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)))
	ttl := command.Flags().Duration("ttl", time.Hour, "how long the token lasts, at most 168h")
	o := env.OutputFlag(command)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		role := strings.ToLower(*given)
		if len(*groups) > 0 && (!command.Flags().Changed("role") || role == string(pki.Operator)) {
			role = string(pki.Tenant)
		} else if len(*groups) == 0 && role == string(pki.Tenant) {
			return env.WrongCallf("give --group with the groups that the tenant is limited to")
		}
		i := slices.Index(names, role)
		if i < 0 {
			return env.WrongCallf("--role: %q is not %s", *given, spelling.List(names, "or"))
		}
		if len(*groups) > 0 && role != string(pki.Tenant) { // an older coordinator would ignore the groups
			return env.WrongCallf("--group makes a tenant, and cannot limit the role %s", role)
		}
		request := &droverv1.CreateTokenRequest{Role: roles[i], Name: cmp.Or(args...), Ttl: durationpb.New(*ttl), Groups: *groups}
		response, err := c.Access.CreateToken(ctx, request)
		if err != nil {
			return err
		} else if o.Structured() {
			return a.WriteMessage(o, response)
		}
		a.Notef("Run this on the %s's own machine before %s. Keep it secret.", names[i], env.Timestamp(response.GetExpiryTime()))
		a.Printf("%s %s --token %s", cmp.Or(joinCommands[roles[i]], "drover login"),
			cmp.Or(strings.Join(response.GetServers(), ","), a.Servers), response.GetToken())
		return nil
	})
	return command
}
