package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/control"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type vms struct {
	droverv1.UnsafeVirtualMachineServiceServer
}

func (vms) Start(ctx context.Context, request *droverv1.StartRequest) (*droverv1.StartResponse, error) {
	return change(ctx, request, (*control.Turn).Start)
}

func (vms) Stop(ctx context.Context, request *droverv1.StopRequest) (*droverv1.StopResponse, error) {
	return change(ctx, request, (*control.Turn).Stop)
}

func (vms) Migrate(ctx context.Context, request *droverv1.MigrateRequest) (*droverv1.MigrateResponse, error) {
	return change(ctx, request, (*control.Turn).Migrate)
}

func (vms) Explain(ctx context.Context, request *droverv1.ExplainRequest) (*droverv1.ExplainResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	return control.Explain(s, request)
}
