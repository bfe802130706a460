package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type rehearsals struct {
	droverv1.UnsafeRehearsalServiceServer
}

func (rehearsals) Rehearse(ctx context.Context, request *droverv1.RehearseRequest) (*droverv1.RehearseResponse, error) {
	return termOf(ctx).Rehearse(ctx, request)
}

func (rehearsals) RehearseFleet(ctx context.Context, request *droverv1.RehearseFleetRequest) (*droverv1.RehearseFleetResponse, error) {
	return termOf(ctx).RehearseFleet(ctx, request)
}

func (rehearsals) Reopen(ctx context.Context, request *droverv1.ReopenRequest) (*droverv1.ReopenResponse, error) {
	return change(ctx, request, migration.Reopen)
}
