package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type members struct {
	droverv1.UnsafeMemberServiceServer
	replica *replica.Replica
}

func (m *members) ListMembers(ctx context.Context, _ *droverv1.ListMembersRequest) (*droverv1.ListMembersResponse, error) {
	if _, err := termOf(ctx).Read(); err != nil {
		return nil, err
	}
	all := m.replica.Health(ctx)
	return &droverv1.ListMembersResponse{Members: all, FailureTolerance: int32(max(replica.Tolerance(all), 0))}, nil
}

func (m *members) AddMember(ctx context.Context, request *droverv1.AddMemberRequest) (*droverv1.AddMemberResponse, error) {
	if err := audit(ctx, termOf(ctx), "AddMember", 0, request.GetName(), "asked to add the coordinator"); err != nil {
		return nil, err
	}
	if err := m.replica.Add(ctx, request.GetName(), client.WithPort(request.GetRaftAddress(), replica.DefaultPort)); err != nil {
		return nil, err
	}
	return &droverv1.AddMemberResponse{Members: m.replica.Health(ctx)}, nil
}

func (m *members) RemoveMember(ctx context.Context, request *droverv1.RemoveMemberRequest) (*droverv1.RemoveMemberResponse, error) {
	if err := audit(ctx, termOf(ctx), "RemoveMember", 0, request.GetName(), "asked to remove the coordinator"); err != nil {
		return nil, err
	}
	if err := m.replica.Remove(ctx, request.GetName()); err != nil {
		return nil, err
	}
	return &droverv1.RemoveMemberResponse{Members: m.replica.Health(ctx)}, nil
}

func (m *members) TransferLeadership(
	ctx context.Context, request *droverv1.TransferLeadershipRequest,
) (*droverv1.TransferLeadershipResponse, error) {
	if err := audit(ctx, termOf(ctx), "TransferLeadership", 0, request.GetName(), "asked for another leader"); err != nil {
		return nil, err
	}
	next, err := m.replica.Transfer(ctx, request.GetName())
	return &droverv1.TransferLeadershipResponse{Leader: next}, err
}
