package cli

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

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// One call takes this much. It is well under the API's limit, as stored objects also have a status.
const (
	batchObjects = 50
	batchBytes   = 96 << 10
)

func (a *app) applyCommand() *cobra.Command {
	var files []string
	var dryRun bool
	command := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Create or change objects from YAML or JSON",
		Long: "Apply creates objects, or replaces their labels, annotations and spec. Every object is checked\n" +
			"before any is stored. Up to 50 are stored together or not at all.",
		Args: cobra.NoArgs,
	}
	tolerated := tolerationFlag(command, "a toleration to add to each VM and group")
	command.RunE = a.runs(func(ctx context.Context, _ []string) error { return a.apply(ctx, files, *tolerated, dryRun) })
	command.Flags().StringArrayVarP(&files, "filename", "f", nil, "a `file`, a directory, or - for standard input")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "check, and change nothing")
	cobra.CheckErr(command.MarkFlagRequired("filename"))
	return command
}

func (a *app) apply(ctx context.Context, files []string, tolerated tolerations, dryRun bool) error {
	documents, err := a.readManifests(files)
	if err != nil {
		return err
	}
	if documents, err = a.applicable(ctx, documents); err != nil {
		return err
	}
	for _, document := range documents {
		switch o := document.Object.(type) {
		case *droverv1.VirtualMachine:
			tolerated.addTo(&o.Spec.Tolerations)
		case *droverv1.VMGroup:
			o.Spec = cmp.Or(o.GetSpec(), new(droverv1.VMGroupSpec))
			tolerated.addTo(&o.Spec.Tolerations)
		}
	}
	batches := split(documents)
	if len(batches) > 1 {
		slices.SortStableFunc(documents, func(x, y manifest.Document) int { return inOrderOfNeed(x.Object, y.Object) })
		batches = split(documents)
	}
	for _, batch := range batches {
		if !dryRun && len(batches) == 1 {
			break
		}
		results, err := a.applyBatch(ctx, withReferents(batch, documents), true)
		if err != nil {
			return err
		}
		for i := 0; dryRun && i < len(batch); i++ {
			a.reportApplied(batch[i].Object, results[i], true)
		}
	}
	for i := 0; !dryRun && i < len(batches); i++ {
		results, err := a.applyBatch(ctx, batches[i], false)
		if err != nil {
			return err
		}
		for j, result := range results {
			a.reportApplied(batches[i][j].Object, result, false)
		}
	}
	return nil
}

// inOrderOfNeed puts objects after those that they can refer to.
func inOrderOfNeed(x, y object.Typed) int {
	return cmp.Compare(slices.Index(state.Kinds(), object.KindOf(x)), slices.Index(state.Kinds(), object.KindOf(y)))
}

// withReferents adds to a batch what it refers to in the others, which a dry run has not stored.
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

func (a *app) reportApplied(typed object.Typed, result *droverv1.Applied, dryRun bool) {
	for _, warning := range result.GetWarnings() {
		a.notef("warning: %s: %s", referenceTo(typed), warning)
	}
	a.printf("%s %s%s", referenceTo(typed), spelling.Of(result.GetEffect()), dryRunNote(dryRun))
}

func dryRunNote(dryRun bool) string {
	if dryRun {
		return " (dry run)"
	}
	return ""
}

// applicable makes an export fit to apply again, to this cluster or another. As with kubectl, a
// version guards an object that exists, and is dropped from one that does not.
func (a *app) applicable(ctx context.Context, documents []manifest.Document) ([]manifest.Document, error) {
	seen := map[string]bool{}
	for _, document := range documents {
		name := object.Describe(document.Object)
		if seen[name] {
			return nil, wrongCall{document.Error("metadata.name", name+" is given twice")}
		}
		seen[name] = true
	}
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	documents = slices.DeleteFunc(documents, func(document manifest.Document) bool {
		exported := control.IsRecord(object.KindOf(document.Object)) && document.Object.GetMetadata().GetUid() != ""
		if exported {
			a.notef("%s is a record, and is skipped", referenceTo(document.Object))
		}
		return exported
	})
	for _, document := range documents {
		meta := document.Object.GetMetadata()
		if meta.GetResourceVersion() == 0 {
			continue
		}
		response, err := c.Objects.Get(ctx, &droverv1.GetRequest{Kind: object.KindOf(document.Object), Name: meta.GetName()})
		if apierror.Reason(err) == apierror.NotFound || err == nil && object.Unwrap(response.GetObject()).GetMetadata().GetResourceVersion() == 0 {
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
		if size += proto.Size(document.Object); last < 0 || len(batches[last]) == batchObjects || size > batchBytes {
			batches, last, size = append(batches, nil), last+1, proto.Size(document.Object)
		}
		batches[last] = append(batches[last], document)
	}
	return batches
}

func (a *app) applyBatch(ctx context.Context, batch []manifest.Document, dryRun bool) ([]*droverv1.Applied, error) {
	request := &droverv1.ApplyRequest{DryRun: dryRun}
	for _, document := range batch {
		request.Objects = append(request.Objects, object.Wrap(document.Object))
	}
	response, err := a.client.Objects.Apply(ctx, request)

	// What only the cluster could check is put back at its place in the file.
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
		return nil, wrongCall{located}
	}
	return response.GetResults(), err
}
