package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/checkup"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type cluster struct {
	droverv1.UnsafeClusterServiceServer
	replica  *replica.Replica
	assessor *checkup.Assessor
}

func (c *cluster) GetStatus(ctx context.Context, _ *droverv1.GetStatusRequest) (*droverv1.GetStatusResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	return &droverv1.GetStatusResponse{
		Leader:      c.replica.Name(),
		Members:     c.replica.Members(),
		Revision:    s.Revision(),
		Version:     version.String(),
		Restoration: s.Term().GetRestoration(),
		Level:       uint32(s.Level()),
		LeaderLevel: uint32(version.CurrentLevel()),
	}, nil
}

func (c *cluster) GetHealth(ctx context.Context, _ *droverv1.GetHealthRequest) (*droverv1.GetHealthResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	return c.assessor.Health(ctx, s), nil
}

func (c *cluster) ListHazards(ctx context.Context, _ *droverv1.ListHazardsRequest) (*droverv1.ListHazardsResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	return &droverv1.ListHazardsResponse{Hazards: hazard.List(s.Hazards())}, nil
}
