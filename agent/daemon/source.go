package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/quantity"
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

	// outgoing is nil in a cold move, and in an agent that has restarted since Begin.
	outgoing    hypervisor.Outgoing
	offer       hypervisor.Offer
	destination hypervisor.Destination
	cookie      []byte
	copies      []*nodev1.CopiedVolume
	needs       *droverv1.GuestPlatform

	pilot *converge.Pilot
	// performed is nil until Perform has begun.
	performed       <-chan struct{}
	began, pausedAt time.Time
	// pulling is set once the target has been told that post-copy is under way.
	pulling bool
}

func newSource(e *end) *source {
	return &source{end: e, pilot: converge.NewPilot(e.given.GetSettings()), began: time.Now()}
}

func (s *source) do(ctx context.Context, action handover.Action) handover.Event {
	switch action {
	case handover.Begin:
		return s.unlessCalledOff(s.begin)
	case handover.AskPrepare:
		return s.unlessCalledOff(s.askPrepare)
	case handover.Perform:
		if s.given.GetCold() {
			return s.unlessCalledOff(s.sendVolumes)
		}
		return s.perform(ctx)
	case handover.AskBind:
		return s.unlessCalledOff(s.askBind)
	case handover.Switch:
		return s.switchToPostCopy(ctx)
	case handover.Inspect:
		return s.inspect(ctx)
	case handover.Feed:
		return s.feed(ctx)
	case handover.AskFinish:
		return s.askFinish(ctx)
	case handover.AskSettle, handover.Dismiss:
		return s.askSettle(ctx, action == handover.Dismiss)
	case handover.Keep:
		return s.keep(ctx)
	case handover.Release:
		return s.release(ctx)
	case handover.Abandon:
		s.dropOutgoing()
		return outcome(s.removeCopy(ctx))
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
		s.outgoing, s.performed = nil, nil
	}
}

// peerAddress returns the one that the target last reported, or "" if that host has been deleted.
func (s *source) peerAddress() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.GetPeerAddress()
}

// arrived reports whether the leader has heard that the guest runs on the target.
func (s *source) arrived() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.GetArrived()
}

func (s *source) peer() (nodev1.PeerServiceClient, error) {
	if address := s.peerAddress(); s.conn == nil || s.connAddress != address {
		conn, err := s.config.Dialer.Connect(address, s.config.Credentials.ToHost(s.given.GetPeer()))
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
	state, err := s.hypervisor.State(ctx, s.uid)
	switch cold := s.given.GetCold(); {
	case cold && err == nil:
		return errors.New("a domain with the VM's UUID runs here, and may be writing to its disks")
	case err != nil && (!cold || !errors.Is(err, hypervisor.ErrNoDomain)):
		return err
	case !cold:
		if err := s.checkGuest(ctx, state); err != nil {
			return err
		}
	}
	if err := s.checkPools(ctx, object.Written(s.given.GetVm().GetSpec())); err != nil {
		return err
	}
	if s.copies, err = s.measure(ctx); err != nil || s.given.GetCold() {
		return err
	}
	if err := s.certifyQEMU(ctx); err != nil {
		return err
	}
	if s.outgoing, s.offer, err = s.hypervisor.Send(ctx, s.uid, s.sendOptions()); err != nil {
		return err
	}
	// libvirt lets nobody change the domain from here on, so what is true of it now is what counts.
	compared, err := s.compareDevices(s.given.GetVm(), s.offer.XML)
	if err = cmp.Or(err, compared.obstacle()); err == nil {
		if state, err = s.hypervisor.State(ctx, s.uid); err == nil {
			err = s.checkPause(state)
		}
	}
	if err != nil {
		s.dropOutgoing()
	}
	return err
}

// checkGuest looks at the domain itself, as the conditions that the leader went by may be out of date.
func (s *source) checkGuest(ctx context.Context, state hypervisor.State) error {
	e, err := s.examine(ctx, s.given.GetVm(), state)
	if err = cmp.Or(err, e.obstacle(), s.checkPause(state)); err != nil {
		return err
	}
	return s.readNeeds(ctx, e.details)
}

func (s *source) checkPause(state hypervisor.State) error {
	s.paused = state.Paused
	if state.Paused && (!s.given.GetMayStayPaused() || state.Condition != droverv1.ConditionType_CONDITION_TYPE_PAUSED) {
		return errors.New("the guest is paused; resume it first")
	}
	return nil
}

// endIfHung destroys the QEMU of a VM that is to be stopped, if it hangs before the hand-over. libvirt
// cannot abort its migration, so the worker would never get the domain back.
func (s *source) endIfHung(ctx context.Context) {
	if s.await(ctx, func() bool { _, ordered := s.stopOrder(); return ordered }) != nil {
		return
	}
	for asked := time.Now(); pause(ctx, buttonInterval); {
		s.mu.Lock()
		grace, ordered := s.stopOrder()
		s.mu.Unlock()
		if !ordered || time.Since(asked) < grace {
			continue
		}
		if state, err := s.hypervisor.State(ctx, s.uid); err == nil && state.Hung {
			err := s.destroy(ctx, s.uid)
			s.logger.Warn("cutting the power of a guest that hangs in its migration", "error", err)
		}
	}
}

// stopOrder returns the grace period of a guest that is to be stopped on this host. The order comes with the
// migration until the target has refused the guest, and then with the VM's assignment. It is called with the lock held.
func (s *source) stopOrder() (grace time.Duration, ordered bool) {
	if w := s.workers[s.uid]; w != nil && w.vm.GetAction() == nodev1.Action_ACTION_STOP {
		return object.GracePeriod(w.vm.GetSpec()), true
	}
	stop, stage := s.latest.GetStopWithin(), s.status.GetStage()
	return stop.AsDuration(), stop != nil && (stage == handover.Fresh || stage == handover.Sending)
}

func (s *source) sendOptions() hypervisor.SendOptions {
	bandwidth, _ := quantity.ParseBytes(s.given.GetSettings().GetBandwidth()) // none is no limit
	return hypervisor.SendOptions{Mode: s.mode(), TLSName: pki.Identity{Role: pki.Host, Name: s.given.GetPeer()}.ServerName(), BandwidthMiB: uint64(bandwidth.WholeMiB())}
}

func (s *source) askPrepare(ctx context.Context) error {
	peer, err := s.peer()
	if err != nil {
		return err
	}
	defer s.removeProof(context.WithoutCancel(ctx))
	if err := s.withProof(ctx, storage.Pool.LeaveProof); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.given.GetPrepareTimeout().AsDuration())
	defer cancel()
	answer, err := peer.Prepare(ctx, &nodev1.PrepareRequest{
		Id: s.given.GetId(), DomainXml: s.offer.XML, Cookie: s.offer.Cookie, Volumes: s.copies, Paused: s.paused, Platform: s.needs,
	})
	if err != nil {
		return fmt.Errorf("the target did not get ready: %w", err)
	}
	if answer.GetRefused() {
		s.callOff(errCalledOff) // the target reports why
	}
	s.withoutPostCopy = answer.GetWithoutPostCopy()
	s.destination = hypervisor.Destination{URI: answer.GetUri(), Cookie: answer.GetCookie(), WithoutPostCopy: s.withoutPostCopy}
	return nil
}

func (s *source) removeProof(ctx context.Context) {
	if err := s.withProof(ctx, storage.Pool.RemoveProof); err != nil {
		s.logger.Warn("cannot remove the proof of shared storage", "error", err)
	}
}

func (s *source) askFinish(ctx context.Context) handover.Event {
	peer, err := s.peer()
	if err != nil {
		return outcome(err)
	}
	asking, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	answer, err := peer.Finish(asking, &nodev1.FinishRequest{Id: s.given.GetId(), Cookie: s.cookie})
	if s.cookie = answer.GetCookie(); answer.GetVerdict() == droverv1.Verdict_VERDICT_MOVED && s.outgoing != nil {
		s.sumUp(ctx)
	}
	return verdictEvent(answer.GetVerdict(), err)
}

// askSettle takes the verdict from the leader if the target has told it, as the two hosts may be
// cut off from each other alone.
func (s *source) askSettle(ctx context.Context, dismissing bool) handover.Event {
	if relayed := s.relayedVerdict(); relayed != droverv1.Verdict_VERDICT_UNSPECIFIED && !dismissing {
		return verdictEvent(relayed, nil)
	} else if s.writtenOff() && !dismissing {
		return handover.Event{Outcome: handover.Gone}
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

func (s *source) inquire(ctx context.Context, gone bool) (*nodev1.HandoverStatus, error) {
	peer, err := s.peer()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	answer, err := peer.Inquire(ctx, &nodev1.InquireRequest{Id: s.given.GetId(), SourceGone: gone})
	if handover.Over(answer.GetStatus().GetStage()) {
		s.cookie = answer.GetCookie()
	}
	return answer.GetStatus(), err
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
func (s *source) keep(ctx context.Context) handover.Event {
	if s.given.GetCold() {
		s.removeProof(ctx)
		return outcome(nil)
	}
	s.halt(ctx)
	if event := s.inspect(ctx); event.Outcome != handover.Done {
		return event
	}
	var err error
	if s.outgoing != nil {
		s.logger.Debug("cancelled the job", "error", s.outgoing.Cancel(ctx))
		s.dropOutgoing()
	} else {
		defer s.removeProof(ctx)
		err = s.hypervisor.AbortMigration(ctx, s.uid)
	}
	var state hypervisor.State
	if err == nil {
		state, err = s.hypervisor.State(ctx, s.uid)
	}
	switch {
	case state.PostCopy:
		return postCopying
	case err == nil && state.Paused && state.Held == "" && !s.staysPaused():
		err = s.hypervisor.Resume(ctx, s.uid)
	}
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return outcome(nil) // its worker reports that
	}
	return outcome(err)
}

func (s *source) release(ctx context.Context) handover.Event {
	if s.outgoing != nil {
		// After a post-copy that was lost, libvirt would wait here for ever.
		confirming, cancel := context.WithTimeout(ctx, finishTimeout)
		s.logger.Debug("confirmed the job", "error", s.outgoing.Confirm(confirming, s.cookie))
		cancel()
		s.dropOutgoing()
	}
	if err := s.removeCopy(ctx); err != nil {
		return outcome(err)
	}
	return s.removeOriginals(ctx)
}

func (s *source) removeCopy(ctx context.Context) error {
	if !s.given.GetCold() {
		if err := s.destroy(ctx, s.uid); err != nil {
			return err
		}
	}
	s.removeSeed(s.uid)
	return nil
}
