package daemon

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// newServer serves other agents and the coordinators, each only their own service.
func (a *agent) newServer() *grpc.Server {
	authorize := func(ctx context.Context, method string) error {
		caller, err := pki.Caller(ctx)
		if forCoordinators := strings.HasPrefix(method, "/"+nodev1.AgentService_ServiceDesc.ServiceName+"/"); err != nil || forCoordinators != (caller.Role == pki.Coordinator) {
			return apierror.New(apierror.Forbidden, "the certificate of %s may not call %s", caller, method[1:])
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		if until := a.roster.GetRevokedHosts()[caller.Name]; caller.Role == pki.Host && until != nil && !pki.IssueTime(pki.CallersCertificate(ctx)).After(until.AsTime()) {
			return apierror.New(apierror.Forbidden, "the certificate of %s has been revoked", caller)
		}
		return nil
	}
	server := service.NewServer(a.config.Credentials.Server(pki.Host, pki.Coordinator), service.Guard(authorize)...)
	nodev1.RegisterPeerServiceServer(server, &peerServer{agent: a})
	nodev1.RegisterAgentServiceServer(server, &agentServer{agent: a})
	return server
}

// agentServer answers the coordinators.
type agentServer struct {
	nodev1.UnsafeAgentServiceServer
	*agent
}

// refusal gives an error the code of one that it is no use to retry.
func refusal(err error) error {
	if err != nil {
		return apierror.New(apierror.WrongPhase, "%v", err)
	}
	return nil
}

// own refuses a domain that has not been assigned to this host.
func (s *agentServer) own(uid string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.workers[uid] == nil {
		return refusal(errors.New("the VM is not here"))
	}
	return nil
}

func (s *agentServer) Restart(ctx context.Context, request *nodev1.RestartRequest) (*nodev1.RestartResponse, error) {
	if err := s.own(request.GetUid()); err != nil {
		return nil, err
	}
	return new(nodev1.RestartResponse), refusal(s.hypervisor.Reboot(ctx, request.GetUid(), request.GetForce()))
}

func (s *agentServer) Measure(ctx context.Context, request *nodev1.MeasureRequest) (*nodev1.MeasureResponse, error) {
	if err := s.own(request.GetUid()); err != nil {
		return nil, err
	}
	rate, err := s.hypervisor.DirtyRate(ctx, request.GetUid())
	return &nodev1.MeasureResponse{DirtyBytesPerSecond: rate}, refusal(err)
}
