package objects

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// tagging is a use of drover label or drover annotate.
type tagging struct {
	*updateOptions
	verb, done string
	// tagsOf returns the map to change.
	tagsOf         func(*droverv1.ObjectMeta) *map[string]string
	all, overwrite bool

	set    map[string]string
	remove []string
}

func (a *app) labelCommand() *cobra.Command {
	return a.taggingCommand(&tagging{
		verb: "label", done: "labelled", tagsOf: func(meta *droverv1.ObjectMeta) *map[string]string { return &meta.Labels },
	}, "Set and remove labels", "  drover label host h1 h2 topology.kubernetes.io/zone=rack1\n  drover label vms -l app=web tier=front old-\n"+
		"  drover label host h1 "+state.MigrationPrefix+"Broadwell-    # a veto")
}

func (a *app) annotateCommand() *cobra.Command {
	return a.taggingCommand(&tagging{
		verb: "annotate", done: "annotated", tagsOf: func(meta *droverv1.ObjectMeta) *map[string]string { return &meta.Annotations },
	}, "Set and remove annotations", "  drover annotate vm web owner='Ann Lee' ticket-")
}

func (a *app) taggingCommand(t *tagging, short, example string) *cobra.Command {
	command := &cobra.Command{Use: t.verb + " KIND NAME... KEY=VALUE|KEY-...", Short: short, Example: example, Args: cobra.MinimumNArgs(2)}
	t.updateOptions = updateFlags(command)
	command.Flags().BoolVar(&t.all, "all", false, "in place of names, every object of the kind")
	command.Flags().BoolVar(&t.overwrite, "overwrite", true, "replace the value that a key has; if false, refuse to")
	command.MarkFlagsMutuallyExclusive("all", "selector")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		kind, names, err := t.parse(args)
		if err != nil {
			return err
		}
		choose := a.ChooseSome
		if t.all {
			choose = a.Choose
		}
		objects, err := choose(ctx, kind, names, *t.selector)
		if err != nil {
			return err
		}
		done := t.done
		if len(t.set) == 0 && t.verb == "label" {
			done = "un" + done
		}
		if kind == state.KindHost && t.verb == "label" && !t.dryRun && len(objects) > 0 {
			return a.labelHosts(ctx, t, objects, done)
		}
		return a.updateAll(ctx, objects, t.revise, done, t.updateOptions)
	})
	return command
}

// parse takes the changes from the operands, and returns the objects that the rest name.
func (t *tagging) parse(args []string) (kind droverv1.Kind, names []string, err error) {
	objects, changes := env.SplitChanges(args)
	if len(objects) == 0 || len(changes) == 0 {
		return 0, nil, env.WrongCallf("give objects and changes, as in: drover %s vm NAME KEY=VALUE KEY-", t.verb)
	}
	t.set = map[string]string{}
	for _, change := range changes {
		switch key, value, remove, err := env.ParseChange(change); {
		case err != nil:
			return 0, nil, err
		case remove:
			t.remove = append(t.remove, key)
		default:
			t.set[key] = value
		}
	}
	kind, names, err = env.ParseObjects(objects)
	for _, key := range t.remove {
		if violations := validate.LabelKey("", key); len(violations) > 0 {
			return 0, nil, env.WrongCallf("%s", violations[0].Message)
		} else if _, both := t.set[key]; both && kind != state.KindHost { // the first release allows this for hosts
			return 0, nil, env.WrongCallf("%s is both set and removed", key)
		}
	}
	if err == nil && t.all && len(names) > 0 {
		err = env.WrongCallf("give names or --all, not both")
	}
	return kind, names, err
}

func (t *tagging) revise(stored object.Typed) (object.Typed, error) {
	revised := proto.CloneOf(stored)
	tags := t.tagsOf(revised.GetMetadata())
	if *tags == nil {
		*tags = map[string]string{}
	}
	for _, key := range t.remove {
		delete(*tags, key)
	}
	for _, key := range slices.Sorted(maps.Keys(t.set)) {
		if old, has := (*tags)[key]; has && old != t.set[key] && !t.overwrite {
			return nil, fmt.Errorf("%s already has %s=%s, and --overwrite is false", object.Describe(stored), key, old)
		}
		(*tags)[key] = t.set[key]
	}
	return revised, nil
}

// labelHosts uses the call for hosts, which changes all of them or none, and refuses the labels that only an agent can report.
func (a *app) labelHosts(ctx context.Context, t *tagging, hosts []object.Typed, done string) error {
	for _, host := range hosts {
		if _, err := t.revise(host); err != nil {
			return err
		}
	}
	names := env.NamesOf(hosts)
	response, err := a.Client.Hosts.Label(ctx, &droverv1.LabelRequest{Hosts: names, Set: t.set, Remove: t.remove})
	if err != nil {
		return err
	}
	for _, warning := range response.GetWarnings() {
		a.Notef("warning: %s", warning)
	}
	for _, host := range hosts {
		a.Sayf(t.output, "%s %s", env.ReferenceTo(host), done)
	}
	return a.WriteLatest(ctx, t.output, state.KindHost, names...)
}

// ownLabels returns the labels that someone has given an object. A host has hundreds more, which follow from its status.
func ownLabels(typed object.Typed) map[string]string {
	labels := maps.Clone(typed.GetMetadata().GetLabels())
	maps.DeleteFunc(labels, func(key, value string) bool {
		isVeto := strings.HasPrefix(key, state.MigrationPrefix) && value == "false"
		return object.KindOf(typed) == state.KindHost && state.Discovered(key) && !isVeto
	})
	return labels
}

// shownLabels returns an object's labels without those for a host's CPU features, CPU models and machine types.
func shownLabels(typed object.Typed) map[string]string {
	labels := maps.Clone(typed.GetMetadata().GetLabels())
	maps.DeleteFunc(labels, func(key, value string) bool {
		return object.KindOf(typed) == state.KindHost && state.Discovered(key) && value == "true"
	})
	return labels
}
