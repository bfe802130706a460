package api

import (
	"context"

	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type maintenance struct {
	droverv1.UnsafeMaintenanceServiceServer
	router *router
}

func (maintenance) Drain(ctx context.Context, request *droverv1.DrainRequest) (*droverv1.DrainResponse, error) {
	return change(ctx, request, jobctl.Drain)
}

func (maintenance) Rebalance(ctx context.Context, request *droverv1.RebalanceRequest) (*droverv1.RebalanceResponse, error) {
	return termOf(ctx).Rebalance(ctx, request)
}

func (maintenance) CancelJob(ctx context.Context, request *droverv1.CancelJobRequest) (*droverv1.CancelJobResponse, error) {
	return change(ctx, request, jobctl.CancelJob)
}
