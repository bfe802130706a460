package daemon

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// tailSize is how much of a console's log is given out.
const tailSize = 256 << 10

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

// screen sends what a guest writes, until the call is over.
type screen struct {
	mu     sync.Mutex
	stream nodev1.AgentService_AttachServer
}

func (s *screen) Write(output []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream == nil {
		return 0, io.ErrClosedPipe
	}
	return len(output), s.stream.Send(&nodev1.AttachResponse{Output: output})
}

func (s *screen) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = nil
}

func (s *agentServer) Attach(stream nodev1.AgentService_AttachServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	uid, out := first.GetRequest().GetVm(), &screen{stream: stream}
	if err := s.own(uid); err != nil {
		return err
	}
	defer out.close()
	// libvirt first reads the keyboard once the console is open.
	var opened sync.Once
	typed := first.GetRequest().GetInput()
	keyboard := &parts{next: func() (input []byte, err error) {
		if opened.Do(func() { _, err = out.Write(nil); input = typed }); err != nil || input != nil {
			return input, err
		}
		message, err := stream.Recv()
		if err != nil {
			<-stream.Context().Done() // the end of the typing is not the end of the output
		}
		return message.GetRequest().GetInput(), err
	}}
	err = s.hypervisor.Console(stream.Context(), uid, first.GetRequest().GetForce(), keyboard, out)
	return refusal(err)
}

func (s *agentServer) Tail(ctx context.Context, request *nodev1.TailRequest) (*nodev1.TailResponse, error) {
	path := s.consoleLog(request.GetName())
	if live, err := s.hypervisor.XML(ctx, request.GetUid()); err == nil && s.own(request.GetUid()) == nil {
		if path = domain.ConsoleLog(live); path == "" {
			return nil, refusal(errors.New("its adopted domain does not record its console"))
		}
	}
	log, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return new(nodev1.TailResponse), nil
	} else if err != nil {
		return nil, refusal(err)
	}
	defer func() { _ = log.Close() }() // it was only read
	size, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, refusal(err)
	}
	output, err := io.ReadAll(io.NewSectionReader(log, max(size-tailSize, 0), tailSize))
	return &nodev1.TailResponse{Output: output}, refusal(err)
}
