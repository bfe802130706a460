package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/spelling"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// adminContexts is what drover-coordinator init leaves for root.
const adminContexts service.File = "/etc/drover/admin.yaml"

// contexts is a file of them, which need not exist.
type contexts struct {
	*configv1.Client
	file service.File
}

// ownContexts returns the user's file.
func ownContexts() service.File {
	dir, _ := os.UserConfigDir() // without a home, it is in the working directory
	return service.File(cmp.Or(os.Getenv("DROVER_CONFIG"), filepath.Join(dir, "drover", "config.yaml")))
}

func contextsInUse() (*contexts, error) {
	if file := ownContexts(); file.Exists() || os.Getenv("DROVER_CONFIG") != "" || os.Geteuid() != 0 {
		return readContexts(file)
	}
	return readContexts(adminContexts)
}

func readContexts(file service.File) (*contexts, error) {
	c := &contexts{Client: new(configv1.Client), file: file}
	if !file.Exists() {
		return c, nil
	}
	if err := file.Read(c.Client); err != nil {
		return nil, wrongCall{err}
	}
	for i, name := range c.names() {
		if c.index(name) != i {
			return nil, wrongCall{file.Errorf(fmt.Sprintf("contexts[%d].name", i), "%q is given twice", name)}
		}
	}
	return c, nil
}

func (c *contexts) names() (names []string) {
	for _, named := range c.GetContexts() {
		names = append(names, named.GetName())
	}
	return names
}

func (c *contexts) index(name string) int { return slices.Index(c.names(), name) }

// named takes the empty name for the current context.
func (c *contexts) named(name string) (*configv1.Context, error) {
	name = cmp.Or(name, c.GetCurrentContext())
	switch i := c.index(name); {
	case i >= 0:
		return c.GetContexts()[i], nil
	case len(c.GetContexts()) == 0:
		return nil, wrongf("no cluster is named in %s; run drover login, or set DROVER_SERVERS, DROVER_CA, DROVER_CERT and DROVER_KEY", ownContexts())
	case name == "":
		return nil, wrongf("no context is current; choose %s with drover context use", spelling.List(c.names(), "or"))
	default:
		return nil, wrongf("%s has no context %q, only %s", c.file, name, spelling.List(c.names(), "and"))
	}
}

func (c *contexts) save() error {
	return c.file.Write("The clusters that the drover command knows. A relative path is relative to this file.", c.Client)
}

func (a *app) contextCommand() *cobra.Command {
	edit := func(change func(*contexts, *configv1.Context) string) func(*cobra.Command, []string) error {
		return a.runs(func(_ context.Context, args []string) error { return a.editContext(args[0], change) })
	}
	list := &cobra.Command{Use: "list", Short: "List the contexts", Example: "  drover context list", Args: cobra.NoArgs}
	o := outputFlag(list, formatName)
	list.RunE = a.runs(func(context.Context, []string) error { return a.listContexts(o) })
	return parent("context", "Choose among the clusters that you have logged in to", list, &cobra.Command{
		Use: "use CONTEXT", Short: "Make a context the current one", Example: "  drover context use staging", Args: cobra.ExactArgs(1),
		RunE: edit(func(all *contexts, one *configv1.Context) string {
			all.CurrentContext = one.GetName()
			return "is the current context"
		}),
	}, &cobra.Command{
		Use: "delete CONTEXT", Short: "Forget a context", Example: "  drover context delete staging", Args: cobra.ExactArgs(1),
		RunE: edit(func(all *contexts, one *configv1.Context) string {
			if all.Contexts = slices.DeleteFunc(all.Contexts, func(c *configv1.Context) bool { return c == one }); all.GetCurrentContext() == one.GetName() {
				all.CurrentContext = ""
			}
			return "is forgotten; its key is still in " + all.file.Path(one.GetTls().GetKey())
		}),
	}, &cobra.Command{
		Use: "refresh", Short: "Store the addresses of the coordinators that the cluster has now", Example: "  drover context refresh", Args: cobra.NoArgs,
		RunE: a.runsWith(a.refreshContext),
	})
}

func (a *app) editContext(name string, change func(*contexts, *configv1.Context) string) error {
	all, err := contextsInUse()
	if err != nil {
		return err
	}
	one, err := all.named(name)
	if err != nil {
		return err
	}
	outcome := change(all, one)
	if err = all.save(); err == nil {
		a.printf("%s %s", one.GetName(), outcome)
	}
	return err
}

func (a *app) refreshContext(ctx context.Context, c *client.Client, _ []string) error {
	if a.context == "" {
		return wrongf("the environment or the flags name this cluster, and no context; give --context")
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
	return a.editContext(a.context, func(_ *contexts, one *configv1.Context) string {
		one.Servers = servers
		return "has the coordinators " + spelling.List(servers, "and")
	})
}

func (a *app) listContexts(o *output) error {
	all, err := contextsInUse()
	if err != nil {
		return err
	}
	if o.structured() {
		return a.writeMessage(o, all.Client)
	}
	t := table{[][]string{{"CURRENT", "NAME", "SERVERS"}}}
	for _, c := range all.GetContexts() {
		if t.add("", c.GetName(), strings.Join(c.GetServers(), ",")); c.GetName() == all.GetCurrentContext() {
			t.rows[len(t.rows)-1][0] = "*"
		}
	}
	return a.writeTable(o, t, 1)
}
