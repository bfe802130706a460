package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type cluster struct {
	droverv1.UnsafeClusterServiceServer
	replica *replica.Replica
}

func (c *cluster) GetStatus(ctx context.Context, _ *droverv1.GetStatusRequest) (*droverv1.GetStatusResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	return &droverv1.GetStatusResponse{Leader: c.replica.Name(), Members: c.replica.Members(), Revision: s.Revision(), Version: version.String()}, nil
}
