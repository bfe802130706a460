package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/control"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/forecast"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type maintenance struct {
	droverv1.UnsafeMaintenanceServiceServer
	router    *router
	forecasts *forecaster
}

func (m maintenance) Drain(ctx context.Context, request *droverv1.DrainRequest) (*droverv1.DrainResponse, error) {
	response, err := termOf(ctx).Drain(ctx, request)
	if err == nil {
		m.forecasts.timePlan(ctx, response.GetPlan(), forecast.Drain, request.GetDryRun())
	}
	return response, err
}

func (m maintenance) Rebalance(ctx context.Context, request *droverv1.RebalanceRequest) (*droverv1.RebalanceResponse, error) {
	response, err := termOf(ctx).Rebalance(ctx, request)
	if err == nil {
		m.forecasts.timePlan(ctx, response.GetPlan(), forecast.Rebalance, request.GetDryRun())
	}
	return response, err
}

func (maintenance) RestartVMs(ctx context.Context, request *droverv1.RestartVMsRequest) (*droverv1.RestartVMsResponse, error) {
	return termOf(ctx).RestartVMs(ctx, request)
}

func (maintenance) CancelJob(ctx context.Context, request *droverv1.CancelJobRequest) (*droverv1.CancelJobResponse, error) {
	if request.GetMaintenance() != "" {
		return change(ctx, request, control.CancelMaintenance)
	}
	return change(ctx, request, jobctl.CancelJob)
}

func (maintenance) Maintain(ctx context.Context, request *droverv1.MaintainRequest) (*droverv1.MaintainResponse, error) {
	return change(ctx, request, control.Maintain)
}

func (maintenance) ReportWork(ctx context.Context, request *droverv1.ReportWorkRequest) (*droverv1.ReportWorkResponse, error) {
	return termOf(ctx).ReportWork(ctx, request)
}
