package rehearsal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/migration"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// reachPatience is how long the target's agent may be unreachable before that counts as a fault. It allows for a restart.
	reachPatience = 10 * time.Second
	// stallTime is how long the canary's memory may fail to flow. A firewall that drops packets shows no other sign.
	stallTime = 10 * time.Second
	// canaryDowntime lets a canary whose firmware keeps writing to memory converge at once.
	canaryDowntime = 5 * time.Second
)

// failure is an error that speaks against the move. Any other leaves the rehearsal inconclusive.
type failure struct {
	fault   droverv1.Fault
	message string
}

func (f failure) Error() string { return f.message }

// blame makes a failure of an error on some host, unless it is nil or only means that there was no answer.
func blame(fault droverv1.Fault, what string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, hypervisor.ErrUnavailable), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s: %w", what, err)
	default:
		return failure{fault, what + ": " + apierror.Message(err)}
	}
}

// source is the end that leads a rehearsal.
type source struct {
	*end
	trial migration.Trial
	peer  nodev1.PeerServiceClient
}

// rehearse runs a whole rehearsal as its source.
func (rs *Rehearsals) rehearse(e *end) *nodev1.RehearsalResult {
	s, result := &source{end: e, trial: e.Migrations.Trial(e.wanted, e.move)}, new(nodev1.RehearsalResult)
	var err error
	notBegun := rs.work(e, func() { result.Canary, err = s.run() })
	failed, isFailure := errors.AsType[failure](err)
	switch err := cmp.Or(notBegun, err); {
	case err == nil:
		result.Phase = droverv1.RehearsalPhase_REHEARSAL_PHASE_PASSED
	case isFailure && e.wanted.Err() == nil:
		result.Phase, result.Fault, result.Message = droverv1.RehearsalPhase_REHEARSAL_PHASE_FAILED, failed.fault, failed.message
	default:
		result.Phase, result.Message = droverv1.RehearsalPhase_REHEARSAL_PHASE_INCONCLUSIVE, cmp.Or(context.Cause(e.wanted), err).Error()
	}
	e.Logger.Info("rehearsed a move", "vm", e.move.GetVm().GetName(), "peer", e.move.GetPeer(), "result", result.GetPhase().String(),
		"cause", result.GetMessage())
	return result
}

func (s *source) run() (*droverv1.CanaryFigures, error) {
	conn, err := s.DialHost(s.move.GetPeer(), s.move.GetPeerAddress())
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }() // it fails only if it is closed already
	s.peer = nodev1.NewPeerServiceClient(conn)
	if err := s.reach(conn); err != nil {
		return nil, err
	}
	if !s.order.GetCanaryOnly() {
		if err := s.tryPrepare(); err != nil {
			return nil, err
		}
	}
	return s.sendCanary()
}

// reach waits for a connection to the target's agent.
func (s *source) reach(conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(s.wanted, reachPatience)
	defer cancel()
	conn.Connect()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		if !conn.WaitForStateChange(ctx, state) {
			return s.whyUnreachable()
		}
	}
	return nil
}

// whyUnreachable makes a call that changes nothing, because only a call's error has the cause.
func (s *source) whyUnreachable() error {
	ctx, cancel := context.WithTimeout(s.wanted, time.Second)
	defer cancel()
	_, err := s.peer.Inquire(ctx, new(nodev1.InquireRequest))
	return failure{droverv1.Fault_FAULT_LINK, fmt.Sprintf("%s cannot reach the agent of %s at %s: %s",
		s.Host.Name(), s.move.GetPeer(), s.move.GetPeerAddress(), apierror.Message(err))}
}

// callError describes a call to the target that got no answer. A refused certificate is a fault of the link.
func (s *source) callError(err error) error {
	message := fmt.Sprintf("on %s: %s", s.move.GetPeer(), apierror.Message(err))
	if status.Code(err) == codes.PermissionDenied {
		return failure{droverv1.Fault_FAULT_LINK, message}
	}
	return errors.New(message)
}

// tryPrepare has the target prepare for the real guest.
func (s *source) tryPrepare() error {
	offer, err := s.trial.Offer(s.wanted)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return errors.New("the guest no longer runs on " + s.Host.Name())
	} else if err != nil {
		return blame(droverv1.Fault_FAULT_GUEST, s.Host.Name()+" cannot offer the guest", err)
	}
	s.reached(Offered)
	limit := s.move.GetPrepareTimeout().AsDuration()
	ctx, cancel := context.WithTimeout(s.wanted, limit)
	defer cancel()
	answer, err := s.peer.TryPrepare(ctx, &nodev1.TryPrepareRequest{Prepare: offer})
	switch {
	case status.Code(err) == codes.DeadlineExceeded:
		return failure{droverv1.Fault_FAULT_GUEST, fmt.Sprintf(
			"%s did not get ready for the guest within %s, the migrationTargetInitializationTimeout", s.move.GetPeer(), limit)}
	case err != nil:
		return s.callError(err)
	case answer.GetRefusal() != "":
		return failure{droverv1.Fault_FAULT_GUEST, s.move.GetPeer() + " cannot prepare for the guest: " + answer.GetRefusal()}
	default:
		return nil
	}
}

// bootCanary starts a canary, and reports whether its program runs. A canary that cannot run here says nothing about the move.
func (s *source) bootCanary() (c *canary, beating bool, err error) {
	details, err := s.Hypervisor.Details(s.wanted, s.move.GetVm().GetUid())
	if err != nil {
		return nil, false, fmt.Errorf("read the guest's definition: %w", err)
	}
	c, err = s.defineCanary(cmp.Or(details.MigratableXML, details.XML), nil)
	if err != nil {
		return nil, false, err
	}
	// Creating is not cut short, because the domain could then appear after the clean-up.
	if err := s.Hypervisor.Create(s.running, c.XML); err != nil {
		return nil, false, err
	}
	if err := s.Hypervisor.Resume(s.wanted, c.uuid); err != nil {
		return nil, false, err
	}
	_, beating = c.beats()
	err = c.watch(s.wanted, beating)
	if errors.Is(err, errSilent) { // the BIOS may be unable to boot from the guest's kind of disk
		return c, false, nil
	}
	return c, beating, err
}

func (s *source) sendCanary() (*droverv1.CanaryFigures, error) {
	c, beating, err := s.bootCanary()
	if err != nil {
		return nil, fmt.Errorf("no canary can run on %s: %w", s.Host.Name(), err)
	}
	s.reached(CanaryBooted)
	began, cannotSend := time.Now(), s.Host.Name()+" cannot send a canary"
	if err := s.Certificate.Ensure(s.wanted); err != nil {
		return nil, blame(droverv1.Fault_FAULT_LINK, cannotSend, err)
	}
	options := s.trial.SendOptions()
	options.Mode = canaryMode(options.Mode, c)
	outgoing, offer, err := s.Hypervisor.Send(s.wanted, c.uuid, options)
	if err != nil {
		return nil, blame(droverv1.Fault_FAULT_HOSTS, cannotSend, err)
	}
	defer func() {
		// This ends the job, and any call inside libvirt that waits for a QEMU that hangs.
		_ = hypervisor.EnsureGone(s.running, s.Hypervisor, c.uuid) // the clean-up tries again
		outgoing.Close()
	}()
	stream, err := s.peer.ReceiveCanary(s.wanted)
	if err != nil {
		return nil, s.callError(err)
	}
	ready, err := s.round(stream, &nodev1.ReceiveCanaryRequest{Prepare: &nodev1.PrepareRequest{
		Id: s.move.GetId(), DomainXml: offer.XML, Cookie: offer.Cookie, Zstd: offer.Zstd, Platform: s.move.GetVm().GetPlatform(),
	}})
	if err != nil {
		return nil, err
	}

	figures := &droverv1.CanaryFigures{Setup: inMilliseconds(time.Since(began))}
	began = time.Now()
	sent := &nodev1.ReceiveCanaryRequest{Beating: beating}
	to := ready.GetPrepared()
	sent.Cookie, err = s.perform(outgoing, hypervisor.Destination{URI: to.GetUri(), Cookie: to.GetCookie(), Zstd: to.GetZstd()})
	figures.Copying = inMilliseconds(time.Since(began))
	if errors.Is(err, hypervisor.ErrUnavailable) {
		return nil, fmt.Errorf("%s: %w", cannotSend, err)
	} else if err != nil {
		sent.Error = err.Error()
	}
	s.reached(CanarySent)
	arrived, err := s.round(stream, sent)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.wanted, stallTime) // the verdict no longer depends on this end's QEMU
	defer cancel()
	sample, errSample := outgoing.Sample(ctx)
	paused, errPause := outgoing.Downtime(ctx)
	if errSample == nil && errPause == nil {
		figures.SentBytes, figures.Downtime = sample.Memory.Sent+sample.Disk.Sent, inMilliseconds(paused+arrived.GetFinishing().AsDuration())
	}
	_ = outgoing.Confirm(ctx, nil) // this only spares libvirt's log a warning, as the clean-up removes the canary anyway
	return figures, nil
}

func inMilliseconds(d time.Duration) *durationpb.Duration {
	return durationpb.New(d.Round(time.Millisecond))
}

// round sends one message about the canary, and returns the answer unless that is a failure.
func (s *source) round(
	stream nodev1.PeerService_ReceiveCanaryClient, request *nodev1.ReceiveCanaryRequest,
) (*nodev1.ReceiveCanaryResponse, error) {
	_ = stream.Send(request) // if the stream has broken, Recv gives the reason
	answer, err := stream.Recv()
	if err != nil {
		return nil, s.callError(err)
	} else if answer.GetFault() != droverv1.Fault_FAULT_UNSPECIFIED {
		return nil, failure{answer.GetFault(), answer.GetMessage()}
	}
	return answer, nil
}

// perform sends the canary's memory. If it gives up, the job goes on until the canary is destroyed.
func (s *source) perform(outgoing hypervisor.Outgoing, to hypervisor.Destination) (cookie []byte, err error) {
	progress := make(chan struct{}, 1)
	go s.follow(outgoing, outgoing.Perform(to), progress)
	for {
		select {
		case _, going := <-progress:
			if !going {
				return outgoing.Result()
			}
		case <-s.wanted.Done():
			return nil, context.Cause(s.wanted)
		case <-time.After(stallTime):
			return nil, fmt.Errorf("nothing has flowed to %s for %s, as when a firewall drops the packets or the path's MTU is too small",
				to.URI, stallTime)
		}
	}
}

// follow signals progress whenever more has been sent, and closes it once the job is over. It has a goroutine of its own because a
// QEMU may hang when its target dies, and libvirt then answers nothing about it.
func (s *source) follow(outgoing hypervisor.Outgoing, performed <-chan struct{}, progress chan<- struct{}) {
	for sent := uint64(0); ; {
		select {
		case <-performed:
			close(progress)
			return
		case <-s.wanted.Done():
			return
		case <-time.After(4 * pollInterval):
		}
		sample, err := outgoing.Sample(s.running)
		if now := sample.Memory.Sent + sample.Disk.Sent; err == nil && now > sent && len(progress) == 0 {
			sent = now
			progress <- struct{}{}
		}
		if sample.Pass > 1 {
			_ = outgoing.AllowDowntime(s.running, canaryDowntime) // it fails if the job has just ended
		}
	}
}
