package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/query"

	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type hosts struct {
	droverv1.UnsafeHostServiceServer
	router *router
}

func (hosts) Cordon(ctx context.Context, request *droverv1.CordonRequest) (*droverv1.CordonResponse, error) {
	return change(ctx, request, hostctl.Cordon)
}

func (hosts) Uncordon(ctx context.Context, request *droverv1.UncordonRequest) (*droverv1.UncordonResponse, error) {
	return change(ctx, request, hostctl.Uncordon)
}

func (h hosts) Label(ctx context.Context, request *droverv1.LabelRequest) (*droverv1.LabelResponse, error) {
	if _, err := change(ctx, request, hostctl.Label); err != nil {
		return nil, err
	}
	return &droverv1.LabelResponse{Warnings: query.UnknownVetoes(h.router.replica.State(), request.GetSet(), request.GetRemove())}, nil
}

func (hosts) Taint(ctx context.Context, request *droverv1.TaintRequest) (*droverv1.TaintResponse, error) {
	return change(ctx, request, hostctl.Taint)
}

func (hosts) Fence(ctx context.Context, request *droverv1.FenceRequest) (*droverv1.FenceResponse, error) {
	return change(ctx, request, hostctl.Fence)
}
