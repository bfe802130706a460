package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/query"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type usageService struct {
	droverv1.UnsafeUsageServiceServer
	planning *planning
}

func (u usageService) TopVMs(ctx context.Context, request *droverv1.TopVMsRequest) (*droverv1.TopVMsResponse, error) {
	return answerOn(ctx, u.planning, termOf(ctx).ReadUsage, request, withScope(ctx, query.TopVMs))
}

func (u usageService) TopHosts(ctx context.Context, request *droverv1.TopHostsRequest) (*droverv1.TopHostsResponse, error) {
	return answerOn(ctx, u.planning, termOf(ctx).ReadUsage, request, query.TopHosts)
}
