package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type getOptions struct {
	output           *output
	byLabel, byField string
	watch            bool
}

func (a *app) getCommand() *cobra.Command {
	var options getOptions
	command := &cobra.Command{
		Use:   "get KIND [NAME...]",
		Short: "List vms, hosts, migrations, events, objects of any other kind, or all",
		Example: "  drover get vms -l app=api --field-selector status.host=h1\n" +
			"  drover get all -o yaml > cluster.yaml    # a file for --from",
		Args: cobra.MinimumNArgs(1),
		RunE: a.runs(func(ctx context.Context, args []string) error { return a.get(ctx, args, &options) }),
	}
	options.output = outputFlag(command, formatWide, formatName)
	command.Flags().StringVarP(&options.byLabel, "selector", "l", "", "only objects with these labels, such as app=api")
	command.Flags().StringVar(&options.byField, "field-selector", "", "only objects with these fields, such as status.phase=Running")
	command.Flags().BoolVarP(&options.watch, "watch", "w", false, "go on printing objects as they change")
	return command
}

func (a *app) get(ctx context.Context, args []string, options *getOptions) error {
	if word := strings.ToLower(args[0]); word == "domains" || word == "domain" {
		return a.getDomains(ctx, args[1:], options)
	} else if word == "all" || word == "events" || word == "event" {
		return a.getMixed(ctx, word, args[1:], options)
	}
	kind, names, err := parseObjects(args)
	if err != nil {
		return err
	}
	if len(names) > 0 && options.byLabel+options.byField != "" || len(names) > 1 && options.watch {
		return wrongf("give names or selectors, not both, and to --watch at most one name")
	}
	c, err := a.connect()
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
		objects, err = a.getNamed(ctx, kind, names)
	}
	if err != nil {
		return err
	}
	if len(names) == 1 && options.output.structured() {
		return a.writeMessage(options.output, objects[0])
	}
	return a.writeObjects(options.output, objects)
}

func (a *app) getMixed(ctx context.Context, word string, names []string, options *getOptions) error {
	if len(names) > 0 || options.byField != "" || options.watch || word != "all" && options.byLabel != "" {
		return wrongf("get %s takes no names, field selector or --watch, and only get all takes labels", word)
	}
	if word != "all" && options.output.format == formatName {
		return wrongf("events have no names; use -o json or -o yaml")
	}
	if word == "all" {
		objects, err := a.listAll(ctx, options.byLabel)
		if err != nil {
			return err
		}
		return a.writeObjects(options.output, objects)
	}
	c, err := a.connect()
	if err != nil {
		return err
	}
	events, err := c.ListEvents(ctx, new(droverv1.ListEventsRequest))
	if err != nil {
		return err
	}
	if options.output.structured() {
		return a.writeMessage(options.output, &droverv1.ListEventsResponse{Events: events})
	}
	t := table{[][]string{{"AGE", "TYPE", "OBJECT", "REASON", "USER", "MESSAGE"}}}
	for _, e := range events {
		t.add(age(e.GetTime()), spelling.Of(e.GetType()), subjectOf(e), e.GetReason(), cmp.Or(e.GetUser(), "-"), e.GetMessage())
	}
	return t.write(a.stdout)
}

func (a *app) getNamed(ctx context.Context, kind droverv1.Kind, names []string) (objects []object.Typed, err error) {
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		response, err := c.Objects.Get(ctx, &droverv1.GetRequest{Kind: kind, Name: name})
		if err != nil {
			return nil, err
		}
		objects = append(objects, object.Unwrap(response.GetObject()))
	}
	return objects, nil
}

// writeObjects takes objects with those of each kind together.
func (a *app) writeObjects(o *output, objects []object.Typed) error {
	switch o.format {
	case formatJSON:
		return a.write(manifest.ListJSON(objects))
	case formatYAML:
		return a.write(manifest.ListYAML(objects))
	case formatName:
		for _, typed := range objects {
			a.printf("%s", referenceTo(typed))
		}
		return nil
	default:
	}
	if len(objects) == 0 {
		a.notef("Nothing found.")
	}
	for len(objects) > 0 {
		n := slices.IndexFunc(objects, func(typed object.Typed) bool { return object.KindOf(typed) != object.KindOf(objects[0]) })
		if n < 0 {
			n = len(objects)
		}
		t := table{[][]string{o.columns(objects[0]).headings()}}
		for _, typed := range objects[:n] {
			t.add(o.columns(typed).values()...)
		}
		if err := t.write(a.stdout); err != nil {
			return err
		}
		if objects = objects[n:]; len(objects) > 0 {
			fmt.Fprintln(a.stdout)
		}
	}
	return nil
}

func (a *app) watch(ctx context.Context, request *droverv1.WatchRequest, o *output) error {
	for change, err := range a.client.Watch(ctx, request) {
		typed := object.Unwrap(change.GetObject())
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case typed == nil:
		case o.structured():
			o.separate = true // the first document too
			if err := a.writeMessage(o, typed); err != nil {
				return err
			}
		case o.format == formatName:
			a.printf("%s", referenceTo(typed))
		default:
			a.printf("%-8s  %s", spelling.Of(change.GetType()), strings.TrimSpace(strings.Join(o.columns(typed).values(), "  ")))
		}
	}
	return nil
}

// listAll leaves out the migrations and jobs that are over, as they say nothing of the cluster today.
func (a *app) listAll(ctx context.Context, selector string) ([]object.Typed, error) {
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	var all []object.Typed
	for _, kind := range state.Kinds() {
		objects, err := c.List(ctx, &droverv1.ListRequest{Kind: kind, LabelSelector: selector})
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return slices.DeleteFunc(all, object.Over), nil
}

// existing returns the names in args once all are known to exist, so that a slip in one changes nothing.
func (a *app) existing(ctx context.Context, kind droverv1.Kind, args []string) ([]string, error) {
	names, err := parseNames(kind, args)
	if err == nil {
		_, err = a.getNamed(ctx, kind, names)
	}
	return names, err
}
