package api

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

type sessions struct {
	nodev1.UnsafeSessionServiceServer
	router *router
}

// Connect is redirected instead of forwarded, so that the leader sees the host's own certificate.
func (s *sessions) Connect(stream nodev1.SessionService_ConnectServer) error {
	caller := gate.CallerOf(stream.Context())
	if err := checkName(caller.Identity); err != nil {
		return err
	}
	// During an election the agent is kept waiting. If it were refused, it would be back with a new TLS handshake, and so would
	// thousands of others.
	for {
		if term := s.router.office.Current(); term != nil {
			return term.Serve(caller.Name, caller.Issued, stream)
		}
		if announced := s.router.replica.Leader(); announced != nil && announced.GetLeader() != s.router.replica.Name() {
			redirect := &nodev1.Redirect{Address: announced.GetApiAddress()}
			return apierror.New(apierror.NoLeader, "the leader is %s", announced.GetLeader()).With(redirect)
		}
		if s.router.leaderless() {
			return s.router.noLeader()
		}
		select {
		case <-time.After(healthInterval):
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
}

func (s *sessions) Check(ctx context.Context, request *nodev1.CheckRequest) (*nodev1.CheckResponse, error) {
	const named = 5
	response := &nodev1.CheckResponse{Time: timestamppb.Now()}
	for h := range s.router.replica.State().HostsWithUUID(request.GetUuid()) {
		if h.Name != gate.CallerOf(ctx).Name && len(response.GetTwins()) < named {
			response.Twins = append(response.Twins, h.Name)
		}
	}
	return response, nil
}
