package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxUpdateTries is how often a change is tried when another comes first.
const maxUpdateTries = 20

// revision returns what an object should become, and leaves its argument as it is. It may be called again with a later version.
type revision func(stored object.Typed) (object.Typed, error)

// updateOptions are the flags of the commands that change stored objects in place.
type updateOptions struct {
	output   *env.Output
	selector *env.Selector
	dryRun   bool
}

func updateFlags(command *cobra.Command) *updateOptions {
	options := &updateOptions{output: env.OutputFlag(command, env.FormatName), selector: env.SelectorFlag(command, "objects")}
	command.Flags().BoolVar(&options.dryRun, "dry-run", false, "have the cluster check the change, and store nothing")
	return options
}

// update stores a revision of an object, on the condition that the object has not changed since it was read. If it has, update
// reads and revises it again, so that neither change is lost.
func (a *app) update(ctx context.Context, stored object.Typed, revise revision, dryRun bool) (*droverv1.Applied, error) {
	for try := 1; ; try++ {
		revised, err := revise(stored)
		if err != nil {
			return nil, err
		}
		revised = withoutStatus(revised)
		revised.GetMetadata().ResourceVersion = stored.GetMetadata().GetResourceVersion()
		sameSpec := proto.Equal(env.Part(stored, "spec"), env.Part(revised, "spec"))
		spellOut(stored, revised)
		if err := a.checkLevel(ctx, revised); err != nil {
			return nil, err
		}
		response, err := a.Client.Objects.Apply(ctx, &droverv1.ApplyRequest{
			Objects: []*droverv1.Object{object.Wrap(revised)}, DryRun: dryRun, Level: uint32(version.CurrentLevel()),
			MetadataOnly: sameSpec,
		})
		if err == nil {
			return response.GetResults()[0], nil
		} else if apierror.Reason(err) != apierror.Conflict || try == maxUpdateTries {
			return nil, err
		}
		latest, err := a.GetNamed(ctx, object.KindOf(stored), []string{stored.GetMetadata().GetName()})
		if err != nil {
			return nil, err
		}
		if uid := stored.GetMetadata().GetUid(); uid != "" && uid != latest[0].GetMetadata().GetUid() {
			return nil, fmt.Errorf("%s has been deleted and made again meanwhile", object.Describe(stored))
		}
		stored = latest[0]
	}
}

// spellOut makes a revision mean to Apply what it means to the user. Apply keeps some fields that are left out, and withdraws a change
// to a disk that is no longer asked for.
func spellOut(stored, revised object.Typed) {
	switch o := revised.(type) {
	case *droverv1.VirtualMachine:
		if was, _ := stored.(*droverv1.VirtualMachine); o.GetSpec() != nil {
			o.Spec = vmctl.KeepPending(was, o.GetSpec())
			if was.GetSpec().GetMaxPause() != nil {
				o.Spec.MaxPause = cmp.Or(o.GetSpec().GetMaxPause(), durationpb.New(0))
			}
		}
	case *droverv1.Host:
		if was, _ := stored.(*droverv1.Host); was.GetSpec().GetUnschedulable() {
			o.Spec = cmp.Or(o.GetSpec(), new(droverv1.HostSpec))
			o.Spec.Unschedulable = new(o.GetSpec().GetUnschedulable())
		}
	}
}

// updateAll updates objects one at a time, and says done of each that changes. It stops at the first that is refused.
func (a *app) updateAll(ctx context.Context, objects []object.Typed, revise revision, done string, options *updateOptions) error {
	for _, stored := range objects { // so that a mistake which shows only in a later object changes none
		if _, err := revise(stored); err != nil {
			return err
		}
	}
	var updated []object.Typed
	var failure error
	for _, stored := range objects {
		result, err := a.update(ctx, stored, revise, options.dryRun)
		if err != nil {
			failure = err
			break
		}
		updated = append(updated, a.reportUpdate(ctx, stored, result, done, options))
	}
	if len(updated) == 0 && failure != nil {
		return failure
	}
	return errors.Join(failure, a.WriteChosen(options.output, updated))
}

func (a *app) reportUpdate(
	ctx context.Context, stored object.Typed, result *droverv1.Applied, done string, options *updateOptions,
) object.Typed {
	if result.GetEffect() == droverv1.Effect_EFFECT_UNCHANGED {
		done = "unchanged"
	}
	a.PrintWarnings(stored, result)
	a.Sayf(options.output, "%s %s%s", env.ReferenceTo(stored), done, env.DryRunNote(options.dryRun))
	_ = a.followChanges(ctx, []*droverv1.VirtualMachine{result.GetObject().GetVirtualMachine()}, false) // only waiting can fail
	return cmp.Or(object.Unwrap(result.GetObject()), stored)
}

// withoutStatus returns a copy of an object.
func withoutStatus(typed object.Typed) object.Typed {
	bare := proto.CloneOf(typed)
	if status := bare.ProtoReflect().Descriptor().Fields().ByName("status"); status != nil {
		bare.ProtoReflect().Clear(status)
	}
	return bare
}
