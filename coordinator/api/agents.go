package api

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// askAgent makes calls to a host's agent. The error says what could not be done. It is never UNAVAILABLE, which would make the
// client retry as if the leader had been lost.
func (r *router) askAgent(s *state.State, host, what string, calls func(nodev1.AgentServiceClient) error) error {
	h := s.Host(host)
	if h == nil {
		return s.NotFound(state.KindHost, host)
	}
	if !h.Ready() {
		return apierror.New(apierror.WrongPhase, "cannot %s: %s is not ready", what, host)
	}
	conn, err := r.dialer.Connect(h.Status().GetAddress(), r.creds.ToHost(host))
	if err == nil {
		err = calls(nodev1.NewAgentServiceClient(conn))
		_ = conn.Close() // it fails only if it is closed already
	}
	switch reason := apierror.Reason(err); {
	case err == nil || status.Code(err) == codes.Canceled:
		return err
	case reason == 0:
		return apierror.New(apierror.WrongPhase, "cannot %s: no answer from the agent of %s at %s: %s",
			what, host, h.Status().GetAddress(), apierror.Message(err))
	default:
		return apierror.New(reason, "cannot %s on %s: %s", what, host, apierror.Message(err))
	}
}

// runningVM returns a VM, or an error if its guest is not running.
func runningVM(s *state.State, name string) (*droverv1.VirtualMachine, error) {
	vm := s.VM(name)
	if vm == nil {
		return nil, s.NotFound(state.KindVM, name)
	}
	phase := vm.GetStatus().GetPhase()
	if phase != droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING &&
		phase != droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING {
		return nil, apierror.New(apierror.WrongPhase, "VM %s is %s, and not running", name, spelling.Of(phase))
	}
	return vm, nil
}

// catchUp returns this coordinator's state once it has every change that the leader has acknowledged. It is for calls that
// stream to an agent, which need not pass through the leader. It fails if the request is outside the caller's groups.
func (r *router) catchUp(ctx context.Context, request proto.Message) (*state.State, error) {
	var revision uint64
	err := r.route(ctx,
		func(term *leader.Term) error { _, err := term.Read(); return err },
		func(conn *grpc.ClientConn) error {
			answer, err := droverv1.NewClusterServiceClient(conn).GetStatus(ctx, new(droverv1.GetStatusRequest))
			revision = answer.GetRevision()
			return err
		})
	if err != nil {
		return nil, err
	}
	s, err := r.await(ctx, func(s *state.State) bool { return s.Revision() >= revision })
	if err != nil {
		return nil, err
	}
	return s, gate.CheckScope(ctx, s, request)
}

// await waits until a condition holds for the state, or for as long as an election may take. It returns the latest state in
// either case.
func (r *router) await(ctx context.Context, holds func(*state.State) bool) (*state.State, error) {
	for deadline := time.Now().Add(electionWait); !holds(r.replica.State()) && time.Now().Before(deadline); {
		select {
		case <-time.After(electionPoll):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return r.replica.State(), nil
}

// pump forwards messages until there are no more. It also returns nil if the receiving side has closed, because that side's
// answer then has the cause.
func pump[T any](receive func() (*T, error), send func(*T) error) error {
	for {
		message, err := receive()
		if err == nil {
			err = send(message)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
