package objects

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type getOptions struct {
	output           *env.Output
	byLabel, byField string
	watch            bool
	// These select pools and volumes.
	pool, host string
	orphans    bool
}

func (a *app) getCommand() *cobra.Command {
	var options getOptions
	command := &cobra.Command{
		Use:   "get KIND [NAME...]",
		Short: "List vms, hosts, migrations, pools, volumes, events, objects of any other kind, or all",
		Example: "  drover get vms -l app=api --field-selector status.host=h1\n" +
			"  drover get all -o yaml > cluster.yaml    # a file for --from",
		Args: cobra.MinimumNArgs(1),
		RunE: a.Runs(func(ctx context.Context, args []string) error { return a.get(ctx, args, &options) }),
	}
	options.output = env.OutputFlag(command, env.FormatWide, env.FormatName)
	command.Flags().StringVarP(&options.byLabel, "selector", "l", "", "only objects with these labels, such as app=api")
	command.Flags().StringVar(&options.byField, "field-selector", "", "only objects with these fields, such as status.phase=Running")
	command.Flags().BoolVarP(&options.watch, "watch", "w", false, "go on printing objects as they change")
	command.Flags().StringVar(&options.pool, "pool", "", "only the volumes in the pool of this `name`")
	command.Flags().StringVar(&options.host, "host", "", "only the pools or volumes that this `host` can reach")
	command.Flags().BoolVar(&options.orphans, "orphans", false, "only the volumes that nothing needs")
	return command
}

func (a *app) get(ctx context.Context, args []string, options *getOptions) error {
	switch word := strings.ToLower(args[0]); {
	case isWord(word, "pool"):
		return a.getPools(ctx, args[1:], options)
	case isWord(word, "volume"):
		return a.getVolumes(ctx, args[1:], options)
	case options.pool+options.host != "" || options.orphans:
		return env.WrongCallf("--pool, --host and --orphans are for get volumes and get pools")
	case isWord(word, "snapshot"):
		return env.WrongCallf("snapshots belong to their VMs; run drover snapshot list")
	case isWord(word, "domain"):
		return a.getDomains(ctx, args[1:], options)
	case word == "all" || isWord(word, "event"):
		return a.getMixed(ctx, word, args[1:], options)
	}
	kind, names, err := env.ParseObjects(args)
	if err != nil {
		return err
	}
	if len(names) > 0 && options.byLabel+options.byField != "" || len(names) > 1 && options.watch {
		return env.WrongCallf("give names or selectors, not both, and to --watch at most one name")
	}
	c, err := a.ConnectFor(ctx, kind)
	if err != nil {
		return err
	}
	if options.watch {
		if len(names) == 1 {
			options.byField = fields.OneTermEqualSelector("metadata.name", names[0]).String()
		}
		return a.watch(ctx, &droverv1.WatchRequest{Kind: kind, LabelSelector: options.byLabel, FieldSelector: options.byField}, options.output)
	}
	var objects []object.Typed
	if len(names) == 0 {
		objects, err = c.List(ctx, &droverv1.ListRequest{Kind: kind, LabelSelector: options.byLabel, FieldSelector: options.byField})
	} else {
		objects, err = a.GetNamed(ctx, kind, names)
	}
	if err != nil {
		return err
	}
	if len(names) == 1 && options.output.Structured() {
		return a.WriteMessage(options.output, objects[0])
	}
	return a.writeObjects(ctx, options.output, objects)
}

func (a *app) getMixed(ctx context.Context, word string, names []string, options *getOptions) error {
	if len(names) > 0 || options.byField != "" || options.watch || word != "all" && options.byLabel != "" {
		return env.WrongCallf("get %s takes no names, field selector or --watch, and only get all takes labels", word)
	}
	if word != "all" && options.output.Format == env.FormatName {
		return env.WrongCallf("events have no names; use -o json or -o yaml")
	}
	if word == "all" {
		objects, err := a.listAll(ctx, options.byLabel)
		if err != nil {
			return err
		}
		return a.writeObjects(ctx, options.output, objects)
	}
	c, err := a.Connect()
	if err != nil {
		return err
	}
	events, err := c.ListEvents(ctx, new(droverv1.ListEventsRequest))
	if err != nil {
		return err
	}
	if options.output.Structured() {
		return a.WriteMessage(options.output, &droverv1.ListEventsResponse{Events: events})
	}
	t := env.NewTable("AGE", "TYPE", "OBJECT", "REASON", "USER", "MESSAGE")
	for _, e := range events {
		t.Add(env.Age(e.GetTime()), spelling.Of(e.GetType()), env.SubjectOf(e), e.GetReason(), cmp.Or(e.GetUser(), "-"), e.GetMessage())
	}
	return t.Write(a.Stdout)
}

// writeObjects writes a list of objects. Objects of one kind must be adjacent, as each kind gets its own table.
func (a *app) writeObjects(ctx context.Context, o *env.Output, objects []object.Typed) error {
	switch o.Format {
	case env.FormatJSON:
		return a.Write(manifest.ListJSON(objects))
	case env.FormatYAML:
		return a.Write(manifest.ListYAML(objects))
	case env.FormatName:
		for _, typed := range objects {
			a.Printf("%s", env.ReferenceTo(typed))
		}
		return nil
	default:
	}
	if len(objects) == 0 {
		a.Notef("Nothing found.")
	}
	for len(objects) > 0 {
		n := slices.IndexFunc(objects, func(typed object.Typed) bool { return object.KindOf(typed) != object.KindOf(objects[0]) })
		if n < 0 {
			n = len(objects)
		}
		columnsOf := func(typed object.Typed) row { return columnsFor(o, typed) }
		if behind := a.outdated(ctx, objects[:n]...); len(behind) > 0 {
			columnsOf = func(typed object.Typed) row {
				return append(columnsFor(o, typed), field{"Outdated", briefOutdated(behind[typed.GetMetadata().GetName()])})
			}
		}
		t := env.NewTable(columnsOf(objects[0]).headings()...)
		for _, typed := range objects[:n] {
			t.Add(columnsOf(typed).values()...)
		}
		if err := t.Write(a.Stdout); err != nil {
			return err
		}
		objects = objects[n:]
		if len(objects) > 0 {
			fmt.Fprintln(a.Stdout)
		}
	}
	return nil
}

func (a *app) watch(ctx context.Context, request *droverv1.WatchRequest, o *env.Output) error {
	for change, err := range a.Client.Watch(ctx, request) {
		typed := object.Unwrap(change.GetObject())
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case typed == nil:
		case o.Structured():
			o.Separate = true // the first document too
			if err := a.WriteMessage(o, typed); err != nil {
				return err
			}
		case o.Format == env.FormatName:
			a.Printf("%s", env.ReferenceTo(typed))
		default:
			a.Printf("%-8s  %s", spelling.Of(change.GetType()), strings.TrimSpace(strings.Join(columnsFor(o, typed).values(), "  ")))
		}
	}
	return nil
}

// listAll returns the objects of every kind, except for the migrations and jobs that have ended.
func (a *app) listAll(ctx context.Context, selector string) ([]object.Typed, error) {
	kinds, err := a.StoredKinds(ctx)
	if err != nil {
		return nil, err
	}
	var all []object.Typed
	for _, kind := range kinds {
		if a.Credentials.Identity.Role == pki.Tenant && state.Describe(kind).Tenants == state.TenantsBarred {
			continue
		}
		objects, err := a.Client.List(ctx, &droverv1.ListRequest{Kind: kind, LabelSelector: selector})
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return slices.DeleteFunc(all, object.Over), nil
}
