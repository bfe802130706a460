package fleet

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// harness has one real agent, and coordinators that say what a test tells them to.
type harness struct {
	*testing.T
	authority *pki.Authority
}

func newHarness(t *testing.T) harness {
	t.Parallel()
	authority, err := pki.NewAuthority()
	s := harness{t, authority}
	s.check(err)
	return s
}

func (s harness) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s harness) runAgent(coordinators ...string) {
	config := Config{Hosts: 1, Dir: s.TempDir(), Pool: storage.Directory{
		Name: "pool", Path: s.TempDir(),
	}, Authority: s.authority, Coordinators: coordinators, Log: hclog.NewNullLogger()}
	var running sync.WaitGroup
	s.Cleanup(running.Wait)
	running.Go(func() {
		if err := Run(s.Context(), config); err != nil {
			s.Error(err)
		}
	})
}

// port counts the connections that it accepts.
type port struct {
	net.Listener
	accepted atomic.Int32
}

func (p *port) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	p.accepted.Add(1)
	return conn, err
}

func (p *port) address() string { return p.Addr().String() }

func (s harness) listen() *port {
	listener, err := new(net.ListenConfig).Listen(s.Context(), "tcp", "127.0.0.1:0")
	s.check(err)
	s.Cleanup(func() { _ = listener.Close() })
	return &port{Listener: listener}
}

type stream = nodev1.SessionService_ConnectServer

type coordinator struct {
	nodev1.UnimplementedSessionServiceServer
	calls   atomic.Int32
	connect func(call int32, agent stream) error
}

func (c *coordinator) Connect(agent stream) error { return c.connect(c.calls.Add(1), agent) }

// serve numbers the calls from 1.
func (s harness) serve(p *port, connect func(call int32, agent stream) error) {
	pem, err := s.authority.Issue(pki.Identity{Role: pki.Coordinator, Name: "c1"})
	s.check(err)
	credentials, err := pem.Credentials()
	s.check(err)
	server := service.NewServer(credentials.Server(pki.Host))
	nodev1.RegisterSessionServiceServer(server, &coordinator{connect: connect})
	context.AfterFunc(s.Context(), server.Stop)
	go func() { _ = server.Serve(p) }()
}

func redirect(to *port) error {
	return apierror.New(apierror.NoLeader, "another leads").With(&nodev1.Redirect{Address: to.address()})
}

// lead gives an agent its assignments, and tells it to wait longer than any test before it looks for a new leader.
func lead(agent stream) error {
	return agent.Send(&nodev1.ConnectResponse{
		Assignments: &nodev1.Assignments{Position: &nodev1.Position{Epoch: 1}, MayStop: true},
		Roster:      &nodev1.Roster{RedialSpread: durationpb.New(100_000 * time.Hour)},
	})
}

func (s harness) await(what string, done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(time.Minute):
		s.Fatal("gave up waiting until " + what)
	}
}

func TestAnAgentDoesNotWaitOutAFrozenLeader(t *testing.T) {
	s := newHarness(t)
	frozen, next, found := s.listen(), s.listen(), make(chan struct{})
	var gaveUp atomic.Bool
	go func() {
		if conn, err := frozen.Accept(); err == nil {
			_, _ = io.Copy(io.Discard, conn)
			gaveUp.Store(true)
		}
	}()
	s.serve(next, func(call int32, _ stream) error {
		if call == 2 {
			if gaveUp.Load() {
				t.Error("the agent asked again only when its handshake with the frozen leader was over")
			}
			close(found)
		}
		return redirect(frozen)
	})
	s.runAgent(next.address())
	s.await("the agent has asked again", found)
}

func TestASlowLeaderIsAskedForOneHandshake(t *testing.T) {
	s := newHarness(t)
	slow, follower, found := s.listen(), s.listen(), make(chan struct{})
	s.serve(follower, func(call int32, _ stream) error {
		if call == 2 {
			s.serve(slow, func(_ int32, agent stream) error {
				close(found)
				<-agent.Context().Done()
				return nil
			})
		}
		return redirect(slow)
	})
	s.runAgent(follower.address())
	s.await("the agent has reached the leader", found)
	if slow.accepted.Load() != 1 || follower.accepted.Load() != 1 {
		t.Errorf("it made %d connections to the leader and %d to the follower, want 1 and 1", slow.accepted.Load(), follower.accepted.Load())
	}
}

func TestAnAgentWhoseStreamBreaksDoesNotWaitForTheCrowd(t *testing.T) {
	s := newHarness(t)
	leader, back := s.listen(), make(chan struct{})
	s.serve(leader, func(call int32, agent stream) error {
		if call == 3 {
			close(back)
		}
		if err := lead(agent); err != nil {
			return err
		}
		return status.Error(codes.Unavailable, "the stream has broken")
	})
	s.runAgent(leader.address())
	s.await("the agent has come back twice", back)
}
