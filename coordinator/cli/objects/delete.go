package objects

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type deleteOptions struct {
	files                              *env.Manifests
	byLabel, host                      string
	wait, ignoreNotFound, disks, force bool
	timeout                            time.Duration
	output                             *env.Output
	// outcomes has what has been done so far.
	outcomes []env.Outcome
}

func (a *app) deleteCommand() *cobra.Command {
	var options deleteOptions
	command := &cobra.Command{
		Use:     "delete KIND NAME... | KIND -l LABELS | -f FILE | volume POOL/VOLUME...",
		Short:   "Delete objects; a VM is shut down first, and its disks are kept unless --disks",
		Example: "  drover delete vm web --disks\n  drover delete vms -l app=demo",
		RunE: a.Runs(func(ctx context.Context, args []string) error {
			err := a.delete(ctx, args, &options)
			if err != nil && options.outcomes == nil {
				return err
			}
			return errors.Join(err, a.WriteOutcomes(options.output, options.outcomes...))
		}),
	}
	options.output = env.OutputFlag(command, env.FormatName)
	flags := command.Flags()
	options.files = env.ManifestFlags(command)
	flags.StringVarP(&options.byLabel, "selector", "l", "", "delete the objects of the kind that have these labels, such as app=api")
	flags.StringVar(&options.host, "host", "", "the `host` whose local pool has the volume")
	flags.BoolVar(&options.disks, "disks", false, "delete the VMs' disks too")
	flags.BoolVar(&options.force, "force", false, "delete a host even if it has the only copy of some data, or runs a stray guest")
	flags.BoolVar(&options.wait, "wait", true, "return only when the objects are gone")
	flags.BoolVar(&options.ignoreNotFound, "ignore-not-found", false, "succeed if an object is gone already")
	flags.DurationVar(&options.timeout, "timeout", 2*time.Minute, "how long to wait")
	return command
}

func (a *app) deletions(ctx context.Context, args []string, options *deleteOptions) (requests []*droverv1.DeleteRequest, err error) {
	if (len(args) == 0) == (len(options.files.Paths) == 0) || options.byLabel != "" && len(args) != 1 {
		return nil, env.WrongCallf("say what to delete, either as KIND NAME, as KIND with -l, or with -f")
	}
	if options.byLabel != "" {
		return a.deletionsByLabel(ctx, args[0], options.byLabel)
	}
	if len(args) > 0 {
		kind, names, err := env.ParseNamed(args)
		for _, name := range names {
			requests = append(requests, &droverv1.DeleteRequest{Kind: kind, Name: name})
		}
		return requests, err
	}
	documents, err := a.ReadManifests(*options.files)
	if err == nil {
		documents, err = a.resetRuntime(ctx, documents)
	}
	slices.SortStableFunc(documents, func(x, y manifest.Document) int { return referentsFirst(y.Object, x.Object) })
	for _, document := range documents {
		requests = append(requests, &droverv1.DeleteRequest{Kind: object.KindOf(document.Object), Name: document.Object.GetMetadata().GetName()})
	}
	return requests, err
}

func (a *app) deletionsByLabel(ctx context.Context, word, selector string) (requests []*droverv1.DeleteRequest, err error) {
	kind, err := env.ParseKind(word)
	if err != nil {
		return nil, err
	} else if strings.TrimSpace(selector) == "" {
		return nil, env.WrongCallf("the selector is blank, and would match everything")
	}
	c, err := a.Connect()
	if err != nil {
		return nil, err
	}
	objects, err := c.List(ctx, &droverv1.ListRequest{Kind: kind, LabelSelector: selector})
	env.SortByName(objects)
	for _, typed := range objects {
		requests = append(requests, &droverv1.DeleteRequest{Kind: kind, Name: typed.GetMetadata().GetName()})
	}
	if err == nil && len(requests) == 0 {
		a.Notef("Nothing found.")
	}
	return requests, err
}

func (a *app) delete(ctx context.Context, args []string, options *deleteOptions) error {
	if len(args) > 0 && isWord(args[0], "volume") {
		return a.deleteVolumes(ctx, args[1:], options)
	}
	requests, err := a.deletions(ctx, args, options)
	if err != nil {
		return err
	}
	if _, err := a.Connect(); err != nil {
		return err
	}
	// Kinds are deleted one after the other, because a flavor or a group can be deleted only after its VMs.
	var failures error
	for len(requests) > 0 {
		n := slices.IndexFunc(requests, func(r *droverv1.DeleteRequest) bool { return r.GetKind() != requests[0].GetKind() })
		if n < 0 {
			n = len(requests)
		}
		failures = errors.Join(failures, a.deleteAll(ctx, requests[:n], options))
		requests = requests[n:]
	}
	return failures
}

func (a *app) deleteAll(ctx context.Context, requests []*droverv1.DeleteRequest, options *deleteOptions) error {
	var failures error
	var awaited []object.Typed
	for _, request := range requests {
		request.DeleteDisks, request.Force = options.disks, options.force
		switch response, err := a.Client.Objects.Delete(ctx, request); {
		case apierror.Reason(err) == apierror.NotFound && options.ignoreNotFound:
		case apierror.Reason(err) != 0:
			failures = errors.Join(failures, errors.New(apierror.Message(err)))
		case err != nil:
			return errors.Join(failures, err)
		case response.GetObject() == nil:
			a.reportDeletion(options, request.GetKind(), request.GetName(), "deleted")
			a.nameKeptDisks(ctx, &droverv1.ListEventsRequest{Kind: request.GetKind(), Name: request.GetName()})
		case options.wait:
			awaited = append(awaited, object.Unwrap(response.GetObject()))
		default:
			a.reportDeletion(options, request.GetKind(), request.GetName(), "is being deleted")
		}
	}
	ctx, cancel := env.WithTimeout(ctx, options.timeout)
	defer cancel()
	for _, typed := range awaited {
		gone := env.Goal{Deleted: true, UID: typed.GetMetadata().GetUid()}
		if err := a.WaitFor(ctx, object.KindOf(typed), typed.GetMetadata().GetName(), gone); err != nil {
			return errors.Join(failures, err)
		}
		a.reportDeletion(options, object.KindOf(typed), typed.GetMetadata().GetName(), "deleted")
		a.nameKeptDisks(ctx, &droverv1.ListEventsRequest{Kind: object.KindOf(typed), Uid: typed.GetMetadata().GetUid()})
	}
	return failures
}

func (a *app) reportDeletion(options *deleteOptions, kind droverv1.Kind, name, outcome string) {
	a.Sayf(options.output, "%s %s", env.Reference(kind, name), outcome)
	options.outcomes = append(options.outcomes, env.OutcomeOf(kind, name, strings.TrimPrefix(outcome, "is ")))
}

// nameKeptDisks says which disks a VM that has just been deleted leaves behind.
func (a *app) nameKeptDisks(ctx context.Context, about *droverv1.ListEventsRequest) {
	if about.GetKind() != state.KindVM {
		return
	}
	events, _ := a.Client.ListEvents(ctx, about) // this is only a hint, and drover get events shows it too
	if len(events) == 0 {
		return
	}
	if last := events[len(events)-1]; last.GetType() == droverv1.EventType_EVENT_TYPE_WARNING {
		a.Notef("warning: %s was %s", last.GetName(), last.GetMessage())
	} else if _, kept, found := strings.Cut(last.GetMessage(), "kept: "); found {
		a.Notef("the disks of %s are kept: %s; drover delete volume removes them", last.GetName(), kept)
	}
}
