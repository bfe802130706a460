package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) contextCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the contexts", Example: "  drover context list", Args: cobra.NoArgs}
	listed := env.ListFlags(list, env.FormatName)
	list.RunE = a.Runs(func(context.Context, []string) error { return a.listContexts(listed) })

	editing := func(command *cobra.Command, change func(*env.Contexts, *configv1.Context) string) *cobra.Command {
		o := env.OutputFlag(command)
		command.RunE = a.Runs(func(_ context.Context, args []string) error { return a.editContext(o, args[0], change) })
		return command
	}
	use := editing(&cobra.Command{
		Use: "use CONTEXT", Short: "Make a context the current one", Example: "  drover context use staging", Args: cobra.ExactArgs(1),
	}, func(all *env.Contexts, one *configv1.Context) string {
		all.CurrentContext = one.GetName()
		return "is the current context"
	})
	forget := editing(&cobra.Command{
		Use: "delete CONTEXT", Short: "Forget a context", Example: "  drover context delete staging", Args: cobra.ExactArgs(1),
	}, func(all *env.Contexts, one *configv1.Context) string {
		all.Contexts = slices.DeleteFunc(all.Contexts, func(c *configv1.Context) bool { return c == one })
		if all.GetCurrentContext() == one.GetName() {
			all.CurrentContext = ""
		}
		return "is forgotten; its key is still in " + all.File.Path(one.GetTls().GetKey())
	})

	refresh := &cobra.Command{
		Use: "refresh", Short: "Store the addresses of the coordinators that the cluster has now",
		Example: "  drover context refresh", Args: cobra.NoArgs,
	}
	refreshed := env.OutputFlag(refresh)
	refresh.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, _ []string) error {
		return a.refreshContext(ctx, c, refreshed)
	})
	return env.Parent("context", "Choose among the clusters that you have logged in to", list, use, forget, refresh)
}

func (a *app) editContext(o *env.Output, name string, change func(*env.Contexts, *configv1.Context) string) error {
	all, err := env.ContextsInUse()
	if err != nil {
		return err
	}
	one, err := all.Named(name)
	if err != nil {
		return err
	}
	outcome := change(all, one)
	if err := all.Save(); err != nil {
		return err
	}
	return a.Reportf(o, one, "%s %s", one.GetName(), outcome)
}

func (a *app) refreshContext(ctx context.Context, c *client.Client, o *env.Output) error {
	if a.ContextName == "" {
		return env.WrongCallf("the environment or the flags name this cluster, and no context; give --context")
	}
	response, err := c.Members.ListMembers(ctx, new(droverv1.ListMembersRequest))
	var servers []string
	for _, m := range response.GetMembers() {
		if m.GetApiAddress() != "" {
			servers = append(servers, m.GetApiAddress())
		}
	}
	if len(servers) == 0 {
		return cmp.Or(err, errors.New("no coordinator has given its address yet"))
	}
	return a.editContext(o, a.ContextName, func(_ *env.Contexts, one *configv1.Context) string {
		one.Servers = servers
		return "has the coordinators " + spelling.List(servers, "and")
	})
}

func (a *app) listContexts(o *env.Output) error {
	all, err := env.ContextsInUse()
	if err != nil {
		return err
	}
	if o.Structured() {
		return a.WriteMessage(o, all.Client)
	}
	t := env.NewTable("CURRENT", "NAME", "SERVERS")
	for _, c := range all.GetContexts() {
		t.Add("", c.GetName(), strings.Join(c.GetServers(), ","))
		if c.GetName() == all.GetCurrentContext() {
			t.Rows[len(t.Rows)-1][0] = "*"
		}
	}
	t.SortBy(1)
	return a.WriteTable(o, t, 1)
}
