package env

import (
	"context"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *Env) WarnOf(typed object.Typed, result *droverv1.Applied) {
	for _, warning := range result.GetWarnings() {
		a.Notef("warning: %s: %s", ReferenceTo(typed), warning)
	}
}

func (a *Env) ReportApplied(typed object.Typed, result *droverv1.Applied, dryRun bool) {
	a.WarnOf(typed, result)
	a.Printf("%s %s%s", ReferenceTo(typed), spelling.Of(result.GetEffect()), dryRunNote(dryRun))
}

func dryRunNote(dryRun bool) string {
	if dryRun {
		return " (dry run)"
	}
	return ""
}

func (a *Env) Create(ctx context.Context, typed object.Typed) error {
	return a.applyOne(ctx, typed, &droverv1.ApplyRequest{CreateOnly: true})
}

func (a *Env) Store(ctx context.Context, typed object.Typed) error {
	return a.applyOne(ctx, typed, new(droverv1.ApplyRequest))
}

func (a *Env) applyOne(ctx context.Context, typed object.Typed, request *droverv1.ApplyRequest) error {
	c, err := a.Connect()
	if err != nil {
		return err
	}
	request.Objects = []*droverv1.Object{object.Wrap(typed)}
	response, err := c.Objects.Apply(ctx, request)
	if err == nil {
		a.ReportApplied(typed, response.GetResults()[0], false)
	}
	return err
}
