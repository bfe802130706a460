package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/leader"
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
	if err := m.replica.Add(ctx, request.GetName(), client.WithPort(request.GetRaftAddress(), replica.DefaultPort)); err != nil {
		return nil, err
	}
	record(ctx, "MemberAdded", "coordinator "+request.GetName()+" is a member")
	return &droverv1.AddMemberResponse{Members: m.replica.Health(ctx)}, nil
}

func (m *members) RemoveMember(ctx context.Context, request *droverv1.RemoveMemberRequest) (*droverv1.RemoveMemberResponse, error) {
	if err := m.replica.Remove(ctx, request.GetName()); err != nil {
		return nil, err
	}
	record(ctx, "MemberRemoved", "coordinator "+request.GetName()+" is no longer a member")
	return &droverv1.RemoveMemberResponse{Members: m.replica.Health(ctx)}, nil
}

func (m *members) TransferLeadership(ctx context.Context, request *droverv1.TransferLeadershipRequest) (*droverv1.TransferLeadershipResponse, error) {
	next, err := m.replica.Transfer(ctx, request.GetName())
	return &droverv1.TransferLeadershipResponse{Leader: next}, err
}

// record tells of a change that has been made outside the state. Losing the event does not undo that.
func record(ctx context.Context, reason, message string) {
	_, _ = leader.Do(ctx, termOf(ctx), func(turn *control.Turn) (*struct{}, error) { return nil, turn.Announce(reason, message) })
}
