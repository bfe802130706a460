package daemon

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/migration"
	"github.com/drover-kvm/drover/agent/rehearsal"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/vm"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

func (a *agent) newServer() *grpc.Server {
	server := service.NewServer(a.config.Credentials.Server(pki.Host, pki.Coordinator), service.Guard(a.authorize)...)
	nodev1.RegisterPeerServiceServer(server, &peerServer{Peer: a.migrations.Peer(), Target: a.rehearsals.Target(), store: a.store})
	nodev1.RegisterAgentServiceServer(server, &agentServer{
		config: a.config, hypervisor: a.hypervisor, host: a.host, store: a.store, workers: a.workers,
	})
	nodev1.RegisterLinkServiceServer(server, newAbsorber(a.config))
	return server
}

// authorize lets coordinators call only AgentService, and hosts whose certificates are not revoked only the others.
func (a *agent) authorize(ctx context.Context, method string) error {
	caller, err := pki.Caller(ctx)
	forCoordinators := strings.HasPrefix(method, "/"+nodev1.AgentService_ServiceDesc.ServiceName+"/")
	if err != nil || forCoordinators != (caller.Role == pki.Coordinator) {
		return apierror.New(apierror.Forbidden, "the certificate of %s may not call %s", caller, method[1:])
	}
	revoked := a.session.Roster().GetRevokedHosts()[caller.Name]
	if caller.Role == pki.Host && revoked != nil && !pki.IssueTime(pki.CallersCertificate(ctx)).After(revoked.AsTime()) {
		return apierror.New(apierror.Forbidden, "the certificate of %s has been revoked", caller)
	}
	return nil
}

// peerServer answers other agents.
type peerServer struct {
	nodev1.UnsafePeerServiceServer
	*migration.Peer
	*rehearsal.Target
	store *storage.Store
}

func (p *peerServer) GetImage(request *nodev1.GetImageRequest, out nodev1.PeerService_GetImageServer) error {
	err := p.store.SendImage(request.GetSha256(), func(part []byte) error { return out.Send(&nodev1.GetImageResponse{Data: part}) })
	if errors.Is(err, fs.ErrNotExist) {
		return apierror.New(apierror.NotFound, "it does not have the image")
	}
	return err
}

// agentServer answers the coordinators.
type agentServer struct {
	nodev1.UnsafeAgentServiceServer
	config     *Config
	hypervisor hypervisor.Hypervisor
	host       *host.Host
	store      *storage.Store
	workers    *vm.Workers
}

// refusal gives an error a code that tells the caller not to retry. It returns nil for nil.
func refusal(err error) error {
	if err != nil {
		return apierror.New(apierror.WrongPhase, "%v", err)
	}
	return nil
}

// checkAssigned refuses a call about a VM that is not assigned to this host.
func (s *agentServer) checkAssigned(uid string) error {
	if !s.workers.Has(uid) {
		return refusal(errors.New("the VM is not here"))
	}
	return nil
}

func (s *agentServer) Restart(ctx context.Context, request *nodev1.RestartRequest) (*nodev1.RestartResponse, error) {
	if err := s.checkAssigned(request.GetUid()); err != nil {
		return nil, err
	}
	return new(nodev1.RestartResponse), refusal(s.hypervisor.Reboot(ctx, request.GetUid(), request.GetForce()))
}

func (s *agentServer) Measure(ctx context.Context, request *nodev1.MeasureRequest) (*nodev1.MeasureResponse, error) {
	if err := s.checkAssigned(request.GetUid()); err != nil {
		return nil, err
	}
	rate, err := s.hypervisor.DirtyRate(ctx, request.GetUid())
	return &nodev1.MeasureResponse{DirtyBytesPerSecond: rate}, refusal(err)
}

func (s *agentServer) Attach(stream nodev1.AgentService_AttachServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := s.checkAssigned(first.GetRequest().GetVm()); err != nil {
		return err
	}
	return refusal(s.workers.Attach(first, stream))
}

func (s *agentServer) RelayDisplay(stream nodev1.AgentService_RelayDisplayServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := s.checkAssigned(first.GetUid()); err != nil {
		return err
	}
	return refusal(s.workers.RelayDisplay(first, stream))
}

func (s *agentServer) CaptureScreen(request *nodev1.CaptureScreenRequest, stream nodev1.AgentService_CaptureScreenServer) error {
	if err := s.checkAssigned(request.GetUid()); err != nil {
		return err
	}
	return refusal(s.workers.CaptureScreen(request.GetUid(), stream))
}

func (s *agentServer) Tail(ctx context.Context, request *nodev1.TailRequest) (*nodev1.TailResponse, error) {
	response, err := s.workers.Tail(ctx, request)
	return response, refusal(err)
}

func (s *agentServer) Inspect(ctx context.Context, request *nodev1.InspectRequest) (*nodev1.InspectResponse, error) {
	described, warnings, err := s.workers.DescribeForeign(ctx, request.GetDomain())
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return nil, apierror.New(apierror.NotFound, "its libvirt has no such domain")
	}
	return &nodev1.InspectResponse{Vm: described, Warnings: warnings}, refusal(err)
}

func (s *agentServer) PutImage(in nodev1.AgentService_PutImageServer) error {
	wantedSum := ""
	content := storage.JoinParts(func() ([]byte, error) {
		message, err := in.Recv()
		if sum := message.GetPart().GetSha256(); sum != "" {
			wantedSum = sum
		}
		return message.GetPart().GetData(), err
	})
	switch spec, err := s.store.PutImage(in.Context(), content, func() string { return wantedSum }); {
	case errors.Is(err, storage.ErrBadImage):
		return apierror.New(apierror.Invalid, "%v", err)
	case err != nil:
		return refusal(err)
	default:
		return in.SendAndClose(&nodev1.PutImageResponse{Spec: spec})
	}
}

func (s *agentServer) FetchImage(ctx context.Context, request *nodev1.FetchImageRequest) (*nodev1.FetchImageResponse, error) {
	_, err := s.store.FetchImage(ctx, request.GetImage())
	return new(nodev1.FetchImageResponse), refusal(err)
}

func (s *agentServer) RemoveImage(ctx context.Context, request *nodev1.RemoveImageRequest) (*nodev1.RemoveImageResponse, error) {
	return new(nodev1.RemoveImageResponse), refusal(s.store.RemoveImage(ctx, request.GetSha256()))
}

func (s *agentServer) RememberPool(ctx context.Context, request *nodev1.RememberPoolRequest) (*nodev1.RememberPoolResponse, error) {
	if _, err := s.store.Pool(request.GetPool()); err != nil {
		return nil, apierror.New(apierror.NotFound, "%v", err)
	}
	id, err := s.store.Accept(ctx, request.GetPool())
	return &nodev1.RememberPoolResponse{Id: id}, refusal(err)
}

func (s *agentServer) FindVolume(ctx context.Context, request *nodev1.FindVolumeRequest) (*nodev1.FindVolumeResponse, error) {
	if _, err := s.store.Probe(ctx, request.GetDisk().GetPool()); err != nil {
		return nil, refusal(err)
	}
	size, err := s.store.DiskSize(ctx, request.GetDisk())
	if errors.Is(err, fs.ErrNotExist) {
		return new(nodev1.FindVolumeResponse), nil
	}
	return &nodev1.FindVolumeResponse{Found: true, Size: size, LooksQcow2: s.store.LooksQCOW2(request.GetDisk())}, refusal(err)
}
