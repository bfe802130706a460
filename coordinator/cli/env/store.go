package env

import (
	"cmp"
	"context"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// PrintWarnings prints the warnings that applying an object gave.
func (e *Env) PrintWarnings(typed object.Typed, result *droverv1.Applied) {
	for _, warning := range result.GetWarnings() {
		e.Notef("warning: %s: %s", ReferenceTo(typed), warning)
	}
}

// ReportApplied prints what applying an object did, with any warnings.
func (e *Env) ReportApplied(typed object.Typed, result *droverv1.Applied, dryRun bool) {
	e.PrintWarnings(typed, result)
	e.Printf("%s %s%s", ReferenceTo(typed), spelling.Of(result.GetEffect()), DryRunNote(dryRun))
}

// DryRunNote returns what to put after the outcome of a change.
func DryRunNote(dryRun bool) string {
	if dryRun {
		return " (dry run)"
	}
	return ""
}

// Create creates an object, and fails if it exists.
func (e *Env) Create(ctx context.Context, o *Output, typed object.Typed) error {
	return e.applyOne(ctx, o, typed, &droverv1.ApplyRequest{CreateOnly: true})
}

// Store creates or changes an object.
func (e *Env) Store(ctx context.Context, o *Output, typed object.Typed) error {
	return e.applyOne(ctx, o, typed, new(droverv1.ApplyRequest))
}

func (e *Env) applyOne(ctx context.Context, o *Output, typed object.Typed, request *droverv1.ApplyRequest) error {
	c, err := e.Connect()
	if err != nil {
		return err
	}
	request.Objects = []*droverv1.Object{object.Wrap(typed)}
	response, err := c.Objects.Apply(ctx, request)
	if err != nil {
		return err
	}
	result := response.GetResults()[0]
	e.PrintWarnings(typed, result)
	e.Sayf(o, "%s %s", ReferenceTo(typed), spelling.Of(result.GetEffect()))
	return e.WriteChosen(o, []object.Typed{cmp.Or(object.Unwrap(result.GetObject()), typed)})
}
