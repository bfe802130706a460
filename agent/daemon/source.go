package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// finishTimeout is long because what follows it, asking to settle, cannot hurry a target that is at work.
	finishTimeout = 30 * time.Second
	settleTimeout = 2 * time.Second
)

// source drives the end that the guest leaves.
type source struct {
	*end
	conn        *grpc.ClientConn
	connAddress string

	// outgoing is nil in an agent that has restarted since Begin.
	outgoing    hypervisor.Outgoing
	offer       hypervisor.Offer
	destination hypervisor.Destination
	cookie      []byte
	pausedAt    time.Time
}

func (s *source) do(ctx context.Context, action handover.Action) handover.Event {
	switch action {
	case handover.Begin:
		return s.unlessCalledOff(s.begin)
	case handover.AskPrepare:
		return s.unlessCalledOff(s.askPrepare)
	case handover.Perform:
		return s.unlessCalledOff(s.perform)
	case handover.AskFinish:
		return s.askFinish(ctx)
	case handover.AskSettle, handover.Dismiss:
		return s.askSettle(ctx, action == handover.Dismiss)
	case handover.Keep:
		return outcome(s.keep(ctx))
	case handover.Release:
		return outcome(s.release(ctx))
	default:
		return outcome(fmt.Errorf("a source cannot %s", action))
	}
}

func (s *source) close() {
	s.dropOutgoing()
	if s.conn != nil {
		_ = s.conn.Close() // it fails only if it is closed already
	}
}

func (s *source) dropOutgoing() {
	if s.outgoing != nil {
		s.outgoing.Close()
		s.outgoing = nil
	}
}

// peer returns the target's agent, at the address that it last reported.
func (s *source) peer() (nodev1.PeerServiceClient, error) {
	s.mu.Lock()
	address := s.latest.GetPeerAddress()
	s.mu.Unlock()
	if s.conn == nil || s.connAddress != address {
		creds := credentials.NewTLS(s.config.Credentials.ToHost(s.given.GetPeer()))
		conn, err := grpc.NewClient("passthrough:///"+address, append(client.DialOptions(), grpc.WithTransportCredentials(creds))...)
		if err != nil {
			return nil, err
		}
		if s.conn != nil {
			_ = s.conn.Close()
		}
		s.conn, s.connAddress = conn, address
	}
	return nodev1.NewPeerServiceClient(s.conn), nil
}

func (s *source) begin(ctx context.Context) error {
	// The target resumes what it receives, so a guest that someone has paused must not be sent.
	if state, err := s.hypervisor.State(ctx, s.uid); err != nil {
		return err
	} else if state.Paused {
		return errors.New("the guest is paused; resume it first")
	}
	var err error
	s.outgoing, s.offer, err = s.hypervisor.Send(ctx, s.uid, hypervisor.SendOptions{
		TLSName:       pki.Identity{Role: pki.Host, Name: s.given.GetPeer()}.ServerName(),
		BandwidthMiB:  s.given.GetBandwidthMib(),
		SharedStorage: len(s.given.GetVm().GetSpec().GetDisks()) > 0, // askPrepare proves it
	})
	return err
}

func (s *source) askPrepare(ctx context.Context) error {
	peer, err := s.peer()
	if err != nil {
		return err
	}
	defer s.removeProof()
	if err := s.withProof(storage.Pool.LeaveProof); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.given.GetPrepareTimeout().AsDuration())
	defer cancel()
	answer, err := peer.Prepare(ctx, &nodev1.PrepareRequest{Id: s.given.GetId(), DomainXml: s.offer.XML, Cookie: s.offer.Cookie})
	if err != nil {
		return fmt.Errorf("the target did not get ready: %w", err)
	}
	if answer.GetRefused() {
		s.callOff(errCalledOff) // the target reports why
	}
	s.destination = hypervisor.Destination{URI: answer.GetUri(), Cookie: answer.GetCookie()}
	return nil
}

// withProof calls use for each pool that holds a disk. The proof is named after the migration, so
// an agent that has restarted can still remove it.
func (e *end) withProof(use func(storage.Pool, uuid.UUID) error) error {
	proof, err := uuid.Parse(e.given.GetId())
	if err != nil {
		return fmt.Errorf("the migration's UID: %w", err)
	}
	return e.eachDisk(e.given.GetVm().GetSpec(), func(pool storage.Pool, _ *droverv1.Disk) error { return use(pool, proof) })
}

func (s *source) removeProof() {
	if err := s.withProof(storage.Pool.RemoveProof); err != nil {
		s.logger.Warn("cannot remove the proof of shared storage", "error", err)
	}
}

func (s *source) perform(ctx context.Context) (err error) {
	s.cookie, err = s.outgoing.Perform(ctx, s.destination, func(sample *droverv1.MigrationProgress) {
		s.update(func() { s.sample = sample })
	})
	s.pausedAt = time.Now()
	return err
}

func (s *source) askFinish(ctx context.Context) handover.Event {
	peer, err := s.peer()
	if err != nil {
		return outcome(err)
	}
	asking, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	answer, err := peer.Finish(asking, &nodev1.FinishRequest{Id: s.given.GetId(), Cookie: s.cookie})
	if s.cookie = answer.GetCookie(); answer.GetVerdict() == droverv1.Verdict_VERDICT_MOVED {
		handingOver := time.Since(s.pausedAt)
		if copying, err := s.outgoing.Downtime(ctx); err == nil {
			s.downtime = durationpb.New((copying + handingOver).Round(time.Millisecond))
		}
	}
	return verdictEvent(answer.GetVerdict(), err)
}

// askSettle takes the verdict from the leader if the target has told it, as the two hosts may be
// cut off from each other alone.
func (s *source) askSettle(ctx context.Context, dismissing bool) handover.Event {
	if relayed := s.relayedVerdict(); relayed != droverv1.Verdict_VERDICT_UNSPECIFIED && !dismissing {
		return verdictEvent(relayed, nil)
	}
	peer, err := s.peer()
	if err != nil {
		return outcome(err)
	}
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	answer, err := peer.Settle(ctx, &nodev1.SettleRequest{Id: s.given.GetId()})
	if dismissing {
		return outcome(nil) // the leader tells a target that did not hear
	}
	return verdictEvent(answer.GetVerdict(), err)
}

func verdictEvent(verdict droverv1.Verdict, err error) handover.Event {
	switch {
	case err != nil:
		return outcome(err)
	case verdict == droverv1.Verdict_VERDICT_MOVED:
		return handover.Event{Outcome: handover.Moved}
	case verdict == droverv1.Verdict_VERDICT_STAYED:
		return handover.Event{Outcome: handover.Stayed}
	default:
		return outcome(errors.New("the target's answer holds no verdict"))
	}
}

// keep goes by what libvirt shows afterwards, and not by whether it accepts the cancellation: it
// refuses that for a job that has already failed.
func (s *source) keep(ctx context.Context) error {
	var err error
	if s.outgoing != nil {
		s.logger.Debug("cancelled the job", "error", s.outgoing.Cancel(ctx))
		s.dropOutgoing()
	} else {
		defer s.removeProof()
		err = s.hypervisor.AbortMigration(ctx, s.uid)
	}
	var state hypervisor.State
	if err == nil {
		state, err = s.hypervisor.State(ctx, s.uid)
	}
	if err == nil && state.Paused && state.Held == "" {
		err = s.hypervisor.Resume(ctx, s.uid)
	}
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return nil // its worker reports that
	}
	return err
}

func (s *source) release(ctx context.Context) error {
	if s.outgoing != nil {
		s.logger.Debug("confirmed the job", "error", s.outgoing.Confirm(ctx, s.cookie))
		s.dropOutgoing()
	}
	return s.destroy(ctx, s.uid)
}
