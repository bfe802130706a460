package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The limits of one call of Apply. They are well under the API's, because stored objects also have a status.
const (
	batchObjects = 50
	batchBytes   = 96 << 10
)

type applyOptions struct {
	*env.Manifests
	tolerated *env.Tolerations
}

func applyFlags(command *cobra.Command) applyOptions {
	options := applyOptions{env.ManifestFlags(command), env.TolerationFlag(command, "a toleration to add to each VM and group")}
	cobra.CheckErr(command.MarkFlagRequired("filename"))
	return options
}

func (a *app) applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Create or change objects from YAML or JSON",
		Long: "Apply creates objects, or replaces their labels, annotations and spec. Every object is checked\n" +
			"before any is stored. Up to 50 are stored together or not at all.",
		Example: "  drover apply -f vm.yaml\n  drover apply -R -f manifests/ --dry-run",
		Args:    cobra.NoArgs,
	}
	options := applyFlags(command)
	o := env.OutputFlag(command, env.FormatName)
	dryRun := command.Flags().Bool("dry-run", false, "check, show a diff of what exists, and change nothing")
	wait := command.Flags().Bool("wait", false,
		"return only when running guests and their disks have been changed; Ctrl-C then cancels the work on disks")
	command.RunE = a.Runs(func(ctx context.Context, _ []string) error {
		batches, err := a.prepareApply(ctx, options)
		if err != nil {
			return err
		}
		var stored []object.Typed
		var vms []*droverv1.VirtualMachine
		report := func(typed object.Typed, result *droverv1.Applied) error {
			vms = append(vms, result.GetObject().GetVirtualMachine())
			if o.Format != "" {
				stored = append(stored, cmp.Or(object.Unwrap(result.GetObject()), typed))
				a.PrintWarnings(typed, result)
				return nil
			}
			a.ReportApplied(typed, result, *dryRun)
			if *dryRun && result.GetEffect() == droverv1.Effect_EFFECT_CONFIGURED {
				return a.writeDiff(ctx, result)
			}
			return nil
		}
		if *dryRun {
			err = a.dryRun(ctx, batches, func(result *droverv1.Applied) error { return report(object.Unwrap(result.GetObject()), result) })
		} else {
			err = a.apply(ctx, batches, report)
		}
		err = errors.Join(err, a.followChanges(ctx, vms, *wait && !*dryRun))
		if len(stored) == 1 && o.Structured() {
			return errors.Join(err, a.WriteMessage(o, stored[0]))
		} else if stored != nil {
			return errors.Join(err, a.writeObjects(ctx, o, stored))
		}
		return err
	})
	return command
}

// prepareApply reads the files, and returns their objects in as few batches as the limits allow.
func (a *app) prepareApply(ctx context.Context, options applyOptions) ([][]manifest.Document, error) {
	documents, err := a.ReadManifests(*options.Manifests)
	if err != nil {
		return nil, err
	}
	documents, err = a.prepareExported(ctx, documents)
	if err != nil {
		return nil, err
	}
	for _, document := range documents {
		switch o := document.Object.(type) {
		case *droverv1.VirtualMachine:
			options.tolerated.AddTo(&o.Spec.Tolerations)
		case *droverv1.VMGroup:
			o.Spec = cmp.Or(o.GetSpec(), new(droverv1.VMGroupSpec))
			options.tolerated.AddTo(&o.Spec.Tolerations)
		}
	}
	if len(split(documents)) > 1 {
		slices.SortStableFunc(documents, func(x, y manifest.Document) int { return referentsFirst(x.Object, y.Object) })
	}
	return split(documents), nil
}

// dryRun has the cluster check every batch. It reports the results only if all batches pass.
func (a *app) dryRun(ctx context.Context, batches [][]manifest.Document, report func(*droverv1.Applied) error) error {
	var results []*droverv1.Applied
	all := slices.Concat(batches...)
	for _, batch := range batches {
		more, err := a.applyBatch(ctx, withReferents(batch, all), true)
		if err != nil {
			return err
		}
		results = append(results, more[:len(batch)]...)
	}
	// The cluster sees one batch at a time, so it cannot find two VMs in different batches that claim the same thing.
	claimants := map[string]string{}
	for i, result := range results {
		vm := result.GetObject().GetVirtualMachine()
		for _, claim := range state.Claims(vm) {
			if rival := claimants[claim]; rival != "" && rival != vm.GetMetadata().GetName() {
				return env.WrongCall(all[i].Error("spec", fmt.Sprintf("%s is also given to %s", claim, rival)))
			}
			claimants[claim] = vm.GetMetadata().GetName()
		}
	}
	for _, result := range results {
		if err := report(result); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) apply(ctx context.Context, batches [][]manifest.Document, report func(object.Typed, *droverv1.Applied) error) error {
	if len(batches) > 1 {
		if err := a.dryRun(ctx, batches, func(*droverv1.Applied) error { return nil }); err != nil {
			return err
		}
	}
	for _, batch := range batches {
		results, err := a.applyBatch(ctx, batch, false)
		if err != nil {
			return err
		}
		for i, result := range results {
			if err := report(batch[i].Object, result); err != nil {
				return err
			}
		}
	}
	return nil
}

// referentsFirst orders objects after those that they can refer to.
func referentsFirst(x, y object.Typed) int {
	return cmp.Compare(slices.Index(state.Kinds(), object.KindOf(x)), slices.Index(state.Kinds(), object.KindOf(y)))
}

// withReferents adds to a batch the objects of other batches that it refers to. A dry run needs them, because it stores
// nothing.
func withReferents(batch, all []manifest.Document) []manifest.Document {
	batch = slices.Clone(batch)
	for i := 0; i < len(batch); i++ {
		for _, r := range state.References(batch[i].Object) {
			named := func(d manifest.Document) bool {
				return d.Object.GetMetadata().GetName() == r.Name && object.KindOf(d.Object) == r.Kind
			}
			if j := slices.IndexFunc(all, named); j >= 0 && !slices.ContainsFunc(batch, named) {
				batch = append(batch, all[j])
			}
		}
	}
	return batch
}

// prepareExported makes exported objects fit to apply to this cluster or another. As in kubectl, a resource version guards an
// object that exists, and is dropped from one that does not.
func (a *app) prepareExported(ctx context.Context, documents []manifest.Document) ([]manifest.Document, error) {
	seen := map[string]bool{}
	for _, document := range documents {
		name := object.Describe(document.Object)
		if seen[name] {
			return nil, env.WrongCall(document.Error("metadata.name", name+" is given twice"))
		}
		seen[name] = true
	}
	c, err := a.Connect()
	if err != nil {
		return nil, err
	}
	documents = slices.DeleteFunc(documents, func(document manifest.Document) bool {
		exported := state.IsRecord(object.KindOf(document.Object)) && document.Object.GetMetadata().GetUid() != ""
		if exported {
			a.Notef("%s is a record, and is skipped", env.ReferenceTo(document.Object))
		}
		return exported
	})
	for _, document := range documents {
		meta := document.Object.GetMetadata()
		if meta.GetResourceVersion() == 0 {
			continue
		}
		response, err := c.Objects.Get(ctx, &droverv1.GetRequest{Kind: object.KindOf(document.Object), Name: meta.GetName()})
		if apierror.Reason(err) == apierror.NotFound ||
			err == nil && object.Unwrap(response.GetObject()).GetMetadata().GetResourceVersion() == 0 {
			meta.ResourceVersion = 0
		} else if err != nil {
			return nil, err
		}
	}
	return documents, nil
}

func split(documents []manifest.Document) (batches [][]manifest.Document) {
	size := 0
	for _, document := range documents {
		last := len(batches) - 1
		size += proto.Size(document.Object)
		if last < 0 || len(batches[last]) == batchObjects || size > batchBytes {
			batches = append(batches, nil)
			last++
			size = proto.Size(document.Object)
		}
		batches[last] = append(batches[last], document)
	}
	return batches
}

func (a *app) applyBatch(ctx context.Context, batch []manifest.Document, dryRun bool) ([]*droverv1.Applied, error) {
	request := &droverv1.ApplyRequest{DryRun: dryRun, Level: uint32(version.CurrentLevel())}
	for _, document := range batch {
		if err := a.addToRequest(ctx, request, document); err != nil {
			return nil, err
		}
	}
	response, err := a.Client.Objects.Apply(ctx, request)

	// Errors that only the cluster could find are given their positions in the file.
	detail, _ := apierror.Detail[*errdetails.BadRequest](err)
	var located error
	for _, v := range detail.GetFieldViolations() {
		head, field, _ := strings.Cut(v.GetField(), ".")
		var i int
		if _, err := fmt.Sscanf(head, "objects[%d]", &i); err == nil && i < len(batch) {
			located = errors.Join(located, batch[i].Error(field, v.GetDescription()))
		}
	}
	if located != nil {
		return nil, env.WrongCall(located)
	}
	return response.GetResults(), err
}
