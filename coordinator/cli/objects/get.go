package objects

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type getOptions struct {
	layout
	byLabel, byField, sortBy string
	watch                    bool
	// These select pools and volumes.
	pool, host string
	orphans    bool
}

func (a *app) getCommand() *cobra.Command {
	var options getOptions
	command := &cobra.Command{
		Use:   "get KIND[,KIND...] [NAME...]",
		Short: "List vms, hosts, migrations, pools, volumes, events, objects of any other kind, or all",
		Example: "  drover get vms -l app=api --field-selector status.host=h1\n" +
			"  drover get vms,hosts --show-labels\n" +
			"  drover get vms --sort-by .spec.memory -o custom-columns=NAME:.metadata.name,MEMORY:.spec.memory\n" +
			"  drover get vm web -o jsonpath={.status.host}\n" +
			"  drover get all -o yaml > cluster.yaml    # a file for --from",
		Args: cobra.MinimumNArgs(1),
		RunE: a.Runs(func(ctx context.Context, args []string) error { return a.get(ctx, args, &options) }),
	}
	options.output = env.ListFlags(command, env.FormatWide, env.FormatName)
	command.Flags().BoolVar(&options.showLabels, "show-labels", false, "add a column with the labels, apart from those for a host's CPU")
	command.Flags().StringSliceVarP(&options.labelColumns, "label-columns", "L", nil, "add a column for each of these label `keys`")
	command.Flags().StringVar(&options.sortBy, "sort-by", "", "sort by the field at this `path`, such as .metadata.creationTimestamp")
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
	wanted, err := parseWanted(args)
	if err != nil {
		return err
	}
	names := wanted[0].names
	switch {
	case len(names) > 0 && options.byLabel+options.byField != "" || len(names) > 1 && options.watch:
		return env.WrongCallf("give names or selectors, not both, and to --watch at most one name")
	case options.watch && (len(wanted) > 1 || options.sortBy != ""):
		return env.WrongCallf("--watch takes one kind, and no --sort-by")
	case options.watch:
		return a.watch(ctx, wanted[0], options)
	}
	var all []object.Typed
	for _, w := range wanted {
		objects, err := a.find(ctx, w, options)
		if err != nil {
			return err
		}
		all = append(all, objects...)
	}
	if len(wanted) == 1 && len(names) == 1 && options.output.Structured() {
		return a.WriteMessage(options.output, all[0])
	}
	options.showKind = len(wanted) > 1
	return a.writeListing(ctx, options.layout, all)
}

// wanted is some objects of one kind, or all if it has no names.
type wanted struct {
	kind  droverv1.Kind
	names []string
}

// parseWanted reads "KIND[,KIND...] [NAME...]", or "KIND/NAME..." with any kinds.
func parseWanted(args []string) (all []wanted, _ error) {
	var calls [][]string
	if !slices.ContainsFunc(args, func(arg string) bool { return !strings.Contains(arg, "/") }) {
		calls = slices.Collect(slices.Chunk(args, 1))
	} else {
		for word := range strings.SplitSeq(args[0], ",") {
			calls = append(calls, append([]string{word}, args[1:]...))
		}
	}
	for _, call := range calls {
		if slices.ContainsFunc([]string{"pool", "volume", "event", "domain"}, func(word string) bool { return isWord(call[0], word) }) {
			return nil, env.WrongCallf("%s are not stored objects, and cannot be listed with other kinds; run drover get %[1]s", call[0])
		}
		kind, names, err := env.ParseObjects(call)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(all, func(w wanted) bool { return w.kind == kind }); i >= 0 {
			all[i].names = append(all[i].names, names...)
		} else {
			all = append(all, wanted{kind, names})
		}
	}
	return all, nil
}

// find returns objects in the order in which they are to be listed.
func (a *app) find(ctx context.Context, w wanted, options *getOptions) (objects []object.Typed, err error) {
	c, err := a.ConnectFor(ctx, w.kind)
	if err != nil {
		return nil, err
	}
	if len(w.names) > 0 {
		objects, err = a.GetNamed(ctx, w.kind, w.names)
	} else {
		objects, err = c.List(ctx, &droverv1.ListRequest{Kind: w.kind, LabelSelector: options.byLabel, FieldSelector: options.byField})
		// A document keeps the order of the API, so that it reads the same by either way.
		if format := options.output.Format; format != env.FormatJSON && format != env.FormatYAML {
			env.SortByName(objects)
		}
	}
	if err != nil {
		return nil, err
	}
	return objects, sortBy(objects, options.sortBy)
}

func (a *app) getMixed(ctx context.Context, word string, names []string, options *getOptions) error {
	if len(names) > 0 || options.byField != "" || options.watch || word != "all" && options.byLabel != "" {
		return env.WrongCallf("get %s takes no names, field selector or --watch, and only get all takes labels", word)
	}
	if word != "all" && options.output.Format == env.FormatName {
		return env.WrongCallf("events have no names; use -o json or -o yaml")
	}
	if word == "all" {
		objects, err := a.listAll(ctx, options)
		if err != nil {
			return err
		}
		return a.writeListing(ctx, options.layout, objects)
	}
	c, err := a.Connect()
	if err != nil {
		return err
	}
	events, err := c.ListEvents(ctx, new(droverv1.ListEventsRequest))
	if err == nil {
		// An event has no metadata, and these are the paths by which kubectl's users sort theirs.
		path := strings.NewReplacer("metadata.creationTimestamp", "time", "lastTimestamp", "time").Replace(options.sortBy)
		err = sortBy(events, path)
	}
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
	t.NoHeadings = options.output.NoHeaders
	return t.Write(a.Stdout)
}

func (a *app) watch(ctx context.Context, w wanted, options *getOptions) error {
	c, err := a.ConnectFor(ctx, w.kind)
	if err != nil {
		return err
	}
	o, request := options.output, &droverv1.WatchRequest{Kind: w.kind, LabelSelector: options.byLabel, FieldSelector: options.byField}
	if len(w.names) == 1 {
		request.FieldSelector = fields.OneTermEqualSelector("metadata.name", w.names[0]).String()
	}
	for change, err := range c.Watch(ctx, request) {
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
			a.Printf("%-8s  %s", spelling.Of(change.GetType()), strings.TrimSpace(strings.Join(options.rowOf(typed).values(), "  ")))
		}
	}
	return nil
}

// listAll returns the objects of every kind, except for the migrations and jobs that have ended.
func (a *app) listAll(ctx context.Context, options *getOptions) ([]object.Typed, error) {
	kinds, err := a.StoredKinds(ctx)
	if err != nil {
		return nil, err
	}
	var all []object.Typed
	for _, kind := range kinds {
		if a.IsTenant() && state.Describe(kind).Tenants == state.TenantsBarred {
			continue
		}
		objects, err := a.find(ctx, wanted{kind: kind}, options)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return slices.DeleteFunc(all, object.Over), nil
}
