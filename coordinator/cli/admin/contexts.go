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
	edit := func(change func(*env.Contexts, *configv1.Context) string) func(*cobra.Command, []string) error {
		return a.Runs(func(_ context.Context, args []string) error { return a.editContext(args[0], change) })
	}
	list := &cobra.Command{Use: "list", Short: "List the contexts", Example: "  drover context list", Args: cobra.NoArgs}
	o := env.OutputFlag(list, env.FormatName)
	list.RunE = a.Runs(func(context.Context, []string) error { return a.listContexts(o) })
	return env.Parent("context", "Choose among the clusters that you have logged in to", list, &cobra.Command{
		Use: "use CONTEXT", Short: "Make a context the current one", Example: "  drover context use staging", Args: cobra.ExactArgs(1),
		RunE: edit(func(all *env.Contexts, one *configv1.Context) string {
			all.CurrentContext = one.GetName()
			return "is the current context"
		}),
	}, &cobra.Command{
		Use: "delete CONTEXT", Short: "Forget a context", Example: "  drover context delete staging", Args: cobra.ExactArgs(1),
		RunE: edit(func(all *env.Contexts, one *configv1.Context) string {
			all.Contexts = slices.DeleteFunc(all.Contexts, func(c *configv1.Context) bool { return c == one })
			if all.GetCurrentContext() == one.GetName() {
				all.CurrentContext = ""
			}
			return "is forgotten; its key is still in " + all.File.Path(one.GetTls().GetKey())
		}),
	}, &cobra.Command{
		Use: "refresh", Short: "Store the addresses of the coordinators that the cluster has now",
		Example: "  drover context refresh", Args: cobra.NoArgs,
		RunE: a.RunsWith(a.refreshContext),
	})
}

func (a *app) editContext(name string, change func(*env.Contexts, *configv1.Context) string) error {
	all, err := env.ContextsInUse()
	if err != nil {
		return err
	}
	one, err := all.Named(name)
	if err != nil {
		return err
	}
	outcome := change(all, one)
	err = all.Save()
	if err == nil {
		a.Printf("%s %s", one.GetName(), outcome)
	}
	return err
}

func (a *app) refreshContext(ctx context.Context, c *client.Client, _ []string) error {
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
	return a.editContext(a.ContextName, func(_ *env.Contexts, one *configv1.Context) string {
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
	return a.WriteTable(o, t, 1)
}
