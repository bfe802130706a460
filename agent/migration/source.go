package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// finishTimeout is how long the target has to answer the request to finish. It is long because the next step, asking to settle,
	// would not make a busy target any faster.
	finishTimeout = 30 * time.Second
	settleTimeout = 2 * time.Second
	// hangCheckInterval is how often a guest that is to be stopped is checked for a hung QEMU.
	hangCheckInterval = 2 * time.Second
)

// source drives the end of a migration that the guest leaves.
type source struct {
	*end
	conn        *grpc.ClientConn
	connAddress string

	// outgoing is nil in a cold move, and in an agent that has restarted since Begin.
	outgoing    hypervisor.Outgoing
	offer       hypervisor.Offer
	destination hypervisor.Destination
	cookie      []byte
	needs       *droverv1.GuestPlatform

	pilot *converge.Pilot
	// performed is closed when Perform returns. It is nil until Perform has begun.
	performed       <-chan struct{}
	began, pausedAt time.Time
	// pulling is set once the target has been told that post-copy is under way.
	pulling bool
	// agentAnsweredAt is when the guest's agent last answered, or nil.
	agentAnsweredAt atomic.Pointer[time.Time]
}

func newSource(e *end) *source {
	return &source{end: e, pilot: converge.NewPilot(e.given.GetSettings()), began: time.Now()}
}

func (s *source) do(ctx context.Context, action handover.Action) handover.Event {
	switch action {
	case handover.Begin:
		s.connectEarly()
		return s.unlessCancelled(s.begin)
	case handover.AskPrepare:
		defer s.limitDowntimeEarly(ctx)()
		return s.unlessCancelled(s.askPrepare)
	case handover.Perform:
		if s.given.GetCold() {
			return s.unlessCancelled(s.sendFiles)
		}
		return s.perform(ctx)
	case handover.AskBind:
		return s.unlessCancelled(s.askBind)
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

// peerAddress returns the address that the target last reported, or "" if that host has been deleted.
func (s *source) peerAddress() string { return s.assignment().GetPeerAddress() }

// arrived reports whether the leader has heard that the guest runs on the target.
func (s *source) arrived() bool { return s.assignment().GetArrived() }

func (s *source) peer() (nodev1.PeerServiceClient, error) {
	if address := s.peerAddress(); s.conn == nil || s.connAddress != address {
		conn, err := s.config.DialHost(s.given.GetPeer(), address)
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

// connectEarly lets the handshake with the target run while the source begins. If it fails, so does the first call.
func (s *source) connectEarly() {
	if _, err := s.peer(); err == nil {
		s.conn.Connect()
	}
}

// begin checks that the VM can leave, and runs libvirt's Begin phase.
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
	if err := s.store.CheckPools(ctx, object.Written(s.given.GetVm().GetSpec())); err != nil {
		return err
	}
	s.copies, err = s.measure(ctx)
	if err != nil || s.given.GetCold() {
		return err
	}
	if err := s.config.Certificate.Ensure(ctx); err != nil {
		return err
	}
	s.outgoing, s.offer, err = s.hypervisor.Send(ctx, s.uid, s.sendOptions())
	if err != nil {
		return err
	}
	err = s.checkOffer(ctx)
	if err == nil {
		s.offer.XML, err = domain.Unpinned(s.offer.XML, s.given.GetVm(), s.host.SplitsCPUs())
	}
	if err != nil {
		s.dropOutgoing()
	}
	return err
}

// checkGuest examines the domain itself, because the conditions that the leader knew may be out of date.
func (s *source) checkGuest(ctx context.Context, state hypervisor.State) error {
	vm, workers := s.given.GetVm(), s.config.Workers
	if err := workers.CheckCanLeave(s.uid); err != nil {
		return err
	}
	found, err := workers.Examine(ctx, vm, state)
	if err := cmp.Or(err, found.Obstacle(), s.checkPause(state)); err != nil {
		return err
	}
	s.needs, err = workers.Needs(ctx, vm, found.Details)
	return err
}

// checkOffer repeats the checks once libvirt has begun the migration, as from then on no one can change the domain.
func (s *source) checkOffer(ctx context.Context) error {
	compared, err := s.config.Workers.CompareDevices(s.given.GetVm(), s.offer.XML)
	if err := cmp.Or(err, compared.Obstacle()); err != nil {
		return err
	}
	state, err := s.hypervisor.State(ctx, s.uid)
	if err != nil {
		return err
	}
	return s.checkPause(state)
}

// checkPause records whether the guest is paused, and refuses a pause that the migration could not preserve.
func (s *source) checkPause(state hypervisor.State) error {
	s.paused = state.Paused
	if state.Paused && (!s.given.GetMayStayPaused() || state.Condition != droverv1.ConditionType_CONDITION_TYPE_PAUSED) {
		return errors.New("the guest is paused; resume it first")
	}
	return nil
}

// destroyIfHung destroys the QEMU of a VM that is to be stopped, if that QEMU hangs before the switch-over. libvirt cannot abort
// the migration of a hung QEMU, so the worker would never get the domain back to stop it.
func (s *source) destroyIfHung(ctx context.Context) {
	stopOrdered := func() bool {
		_, ordered := s.stopGrace()
		return ordered
	}
	if s.mu.Await(ctx, stopOrdered) != nil {
		return
	}
	for asked := time.Now(); wait.Sleep(ctx, hangCheckInterval); {
		s.mu.Lock()
		grace, ordered := s.stopGrace()
		s.mu.Unlock()
		if !ordered || time.Since(asked) < grace {
			continue
		}
		if state, err := s.hypervisor.State(ctx, s.uid); err == nil && state.Hung {
			err := hypervisor.EnsureGone(ctx, s.hypervisor, s.uid)
			s.logger.Warn("cutting the power of a guest that hangs in its migration", "error", err)
		}
	}
}

func (s *source) sendOptions() hypervisor.SendOptions {
	bandwidth, _ := quantity.ParseBytes(s.given.GetSettings().GetBandwidth()) // an empty bandwidth is 0, which means no limit
	target := pki.Identity{Role: pki.Host, Name: s.given.GetPeer()}
	return hypervisor.SendOptions{Mode: s.mode(), TLSName: target.ServerName(), BandwidthMiB: uint64(bandwidth.WholeMiB())}
}

func (s *source) prepareRequest() *nodev1.PrepareRequest {
	return &nodev1.PrepareRequest{
		Id: s.given.GetId(), DomainXml: s.offer.XML, Cookie: s.offer.Cookie, Volumes: s.copies, Paused: s.paused, Platform: s.needs,
		Zstd: s.offer.Zstd,
	}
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
	answer, err := s.prepareTarget(ctx, peer)
	if err != nil {
		return fmt.Errorf("the target did not get ready: %w", err)
	}
	if answer.GetRefused() {
		s.cancel(errCancelled) // the target reports why
	}
	s.withoutPostCopy = answer.GetWithoutPostCopy()
	s.destination = hypervisor.Destination{
		URI: answer.GetUri(), Cookie: answer.GetCookie(), WithoutPostCopy: s.withoutPostCopy, Zstd: answer.GetZstd(),
	}
	return nil
}

// prepareTarget makes the call to prepare. If the guest has snapshots, the target answers only once it has their files, and its time
// to get ready counts from then.
func (s *source) prepareTarget(ctx context.Context, peer nodev1.PeerServiceClient) (*nodev1.PrepareResponse, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer cancel(nil)
	sending.Go(func() {
		if !s.given.GetCold() {
			// A target that refuses the guest also refuses its files, and has the better reason.
			if err := s.sendFiles(ctx); err != nil && wait.Sleep(ctx, settleTimeout) {
				cancel(err)
			}
		}
		if wait.Sleep(ctx, s.given.GetPrepareTimeout().AsDuration()) {
			cancel(context.DeadlineExceeded)
		}
	})
	answer, err := peer.Prepare(ctx, s.prepareRequest())
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return answer, nil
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
	answer, err := peer.Finish(asking, &nodev1.FinishRequest{Id: s.given.GetId(), Cookie: s.cookie, Signs: s.signs()})
	s.cookie = answer.GetCookie()
	if answer.GetVerdict() == droverv1.Verdict_VERDICT_MOVED && s.outgoing != nil {
		s.recordFinalFigures(ctx)
	}
	return verdictEvent(answer.GetVerdict(), err)
}

// askSettle asks the target for its verdict. If the leader has relayed the verdict it uses that, because the two hosts may be cut
// off only from each other. When dismissing, it just tells the target that the migration is over.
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
		return outcome(nil) // if the target did not get this call, the leader tells it
	}
	return verdictEvent(answer.GetVerdict(), err)
}

// inquire asks how far the target has come, and tells it whether the source's copy is gone.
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

// keep ends the migration with the guest on this host. It trusts the state that libvirt shows afterwards, and not the result of
// the cancellation, which libvirt refuses for a job that has already failed.
func (s *source) keep(ctx context.Context) handover.Event {
	if s.given.GetCold() {
		s.removeProof(ctx)
		return outcome(nil)
	}
	s.abortPerform(ctx)
	if event := s.inspect(ctx); event.Outcome != handover.Done {
		return event
	}
	var err error
	if s.outgoing != nil {
		refused := s.outgoing.Cancel(ctx)
		s.logger.Debug("cancelled the job", "error", refused)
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
	case err == nil && state.Paused && !state.Held && !s.staysPaused():
		err = s.hypervisor.Resume(ctx, s.uid)
	}
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return outcome(nil) // the worker reports that the domain is gone
	}
	return outcome(err)
}

// release removes the source's copy of the guest, and then its copied disks.
func (s *source) release(ctx context.Context) handover.Event {
	if s.outgoing != nil {
		// Without a timeout, libvirt would wait here for ever after a post-copy that was lost.
		confirming, cancel := context.WithTimeout(ctx, finishTimeout)
		err := s.outgoing.Confirm(confirming, s.cookie)
		cancel()
		s.logger.Debug("confirmed the job", "error", err)
		s.dropOutgoing()
	}
	if err := s.removeCopy(ctx); err != nil {
		return outcome(err)
	}
	return s.removeOriginals(ctx)
}

func (s *source) removeCopy(ctx context.Context) error {
	if !s.given.GetCold() {
		if err := hypervisor.EnsureGone(ctx, s.hypervisor, s.uid); err != nil {
			return err
		}
		// If it stayed, this host's worker could save it over the newer one of the target.
		if err := s.host.ForgetTPM(s.given.GetVm()); err != nil {
			return err
		}
	}
	s.store.RemoveSeed(s.uid)
	return nil
}
