package migration

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/hazard"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// brokenPostCopyTimeout is how long a post-copy may stay broken, with the source's half gone, before the guest counts as lost. A
// source that has sent its last page disappears a moment before the target knows that it has everything.
const brokenPostCopyTimeout = 30 * time.Second

var postCopying = handover.Event{Outcome: handover.PostCopying}

// askBind asks the target to promise that it will keep its half, which it must before post-copy can begin.
func (s *source) askBind(ctx context.Context) error {
	peer, err := s.peer()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	answer, err := peer.Bind(ctx, &nodev1.BindRequest{Id: s.given.GetId()})
	if err == nil && !answer.GetBound() {
		s.cancel(errCancelled) // the target reports why
	}
	return err
}

// switchToPostCopy asks QEMU to switch, and waits for that. After asking it ignores a cancellation, because QEMU may have begun.
func (s *source) switchToPostCopy(ctx context.Context) handover.Event {
	if s.wanted.Err() != nil {
		return s.aborted()
	}
	// libvirt refuses if Perform has just ended by itself.
	if err := s.outgoing.StartPostCopy(ctx); err != nil && s.nextTick(ctx) {
		return outcome(err)
	}
	for s.nextTick(ctx) {
		s.logger.Trace("waiting for QEMU to switch")
	}
	if ctx.Err() != nil {
		return outcome(ctx.Err())
	}
	if err := s.collect(); err != nil {
		return outcome(err)
	}
	return s.inspect(ctx)
}

// inspect asks libvirt whether post-copy has begun.
func (s *source) inspect(ctx context.Context) handover.Event {
	state, err := s.hypervisor.State(ctx, s.uid)
	switch {
	case state.PostCopy:
		return postCopying
	case errors.Is(err, hypervisor.ErrNoDomain):
		return outcome(nil)
	default:
		return outcome(err)
	}
}

// feed is one round of the source's side of a post-copy. It reports a failure, and so is retried, until the target is done.
func (s *source) feed(ctx context.Context) handover.Event {
	if s.arrived() {
		return handover.Event{Outcome: handover.Moved}
	} else if s.writtenOff() {
		return handover.Event{Outcome: handover.Gone}
	}
	peer, err := s.peer()
	if err == nil && !s.pulling {
		err = s.askPull(ctx, peer)
	}
	state, errState := s.hypervisor.State(ctx, s.uid)
	activity := droverv1.Activity_ACTIVITY_POST_COPY
	if state.Broken {
		activity = droverv1.Activity_ACTIVITY_POST_COPY_BROKEN
	}
	if sample, err := s.hypervisor.Sample(ctx, s.uid); err == nil {
		s.observe(sample, activity)
	}
	if err != nil {
		return outcome(err)
	}
	status, err := s.inquire(ctx, errors.Is(errState, hypervisor.ErrNoDomain))
	switch {
	case err != nil:
		return outcome(err)
	case handover.Over(status.GetStage()):
		return handover.Event{Outcome: handover.Moved}
	case state.Broken:
		err = s.reconnect(ctx, peer)
	}
	if err != nil {
		return outcome(fmt.Errorf("the link has broken, and is being tried again: %w", err))
	}
	return handover.Event{Outcome: handover.Failed}
}

// askPull tells the target to run the guest and pull the rest of its memory.
func (s *source) askPull(ctx context.Context, peer nodev1.PeerServiceClient) error {
	asking, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	_, err := peer.Finish(asking, &nodev1.FinishRequest{Id: s.given.GetId(), Cookie: s.cookie, PostCopy: true, Signs: s.signs()})
	s.pulling = err == nil
	if s.pulling && s.downtime == nil && s.outgoing != nil {
		copying, _ := s.outgoing.Downtime(ctx) // QEMU may not have this figure yet
		s.downtime = durationpb.New((copying + time.Since(s.pausedAt)).Round(time.Millisecond))
	}
	return err
}

// reconnect resumes a broken post-copy, by running libvirt's phases again.
func (s *source) reconnect(ctx context.Context, peer nodev1.PeerServiceClient) (err error) {
	s.dropOutgoing()
	options := s.sendOptions()
	options.Mode = hypervisor.Mode{Reconnect: true}
	s.outgoing, s.offer, err = s.hypervisor.Send(ctx, s.uid, options)
	if err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	prepare := &nodev1.PrepareRequest{Id: s.given.GetId(), DomainXml: s.offer.XML, Cookie: s.offer.Cookie}
	answer, err := peer.Reconnect(asking, &nodev1.ReconnectRequest{Prepare: prepare})
	if err != nil {
		return err
	}
	select {
	case <-s.outgoing.Perform(hypervisor.Destination{URI: answer.GetPrepared().GetUri(), Cookie: answer.GetPrepared().GetCookie()}):
	case <-ctx.Done():
		return ctx.Err()
	}
	s.cookie, err = s.outgoing.Result()
	if err != nil {
		return err
	}
	s.logger.Info("post-copy goes on")
	return s.askPull(ctx, peer)
}

// Reconnect prepares to resume a broken post-copy. The target's driver then finishes on the new connection to libvirt.
func (p *Peer) Reconnect(ctx context.Context, request *nodev1.ReconnectRequest) (*nodev1.ReconnectResponse, error) {
	e, err := p.find(ctx, request.GetPrepare().GetId())
	if err != nil {
		return nil, err
	}
	var stage handover.Stage
	e.dropReconnected()
	e.mu.Update(func() { stage, e.finishCall = e.status.GetStage(), nil })
	if stage != handover.Pulling {
		return nil, apierror.New(apierror.WrongPhase, "it is not in post-copy")
	}
	ignored := e.given.GetHazards()[string(hazard.PostCopyResume)] == hazard.Ignore
	if facts, err := e.host.AskFacts(ctx); err == nil && hazard.CrashesOnResume(facts.LibvirtVersion) && !ignored {
		return nil, apierror.New(apierror.WrongPhase,
			"the target's libvirt %s would crash if it were asked to resume; upgrade it to 11.4 or later", facts.LibvirtVersion)
	}
	offer := hypervisor.Offer{XML: request.GetPrepare().GetDomainXml(), Cookie: request.GetPrepare().GetCookie()}
	incoming, to, err := e.hypervisor.Receive(ctx, offer, e.config.Address, hypervisor.Mode{Reconnect: true})
	if err != nil {
		return nil, apierror.New(apierror.WrongPhase, "%v", err)
	}
	e.mu.Update(func() { e.reconnected = incoming })
	return &nodev1.ReconnectResponse{Prepared: &nodev1.PrepareResponse{Uri: to.URI, Cookie: to.Cookie}}, nil
}

// dropReconnected closes a connection that the target's driver has not taken up.
func (e *end) dropReconnected() {
	var unused hypervisor.Incoming
	e.mu.Update(func() { unused, e.reconnected = e.reconnected, nil })
	if unused != nil {
		unused.Close()
	}
}

// pull is one round of the target's side of a post-copy. It trusts the state that libvirt shows, because Finish can fail while the
// transfer goes on.
func (t *target) pull(ctx context.Context) handover.Event {
	var sourceGone bool
	t.mu.Update(func() {
		sourceGone = t.sourceGone
		if t.reconnected != nil && t.finishCall != nil {
			t.incoming, t.reconnected = t.reconnected, nil
			t.cookie = t.finishCall.GetCookie()
		}
		t.resumeTried = true
	})
	if t.incoming != nil {
		if t.prepared { // an agent that has restarted has missed the guest's first moments
			t.expectGuest()
		}
		pulling, giveUp := context.WithCancel(ctx)
		go func() {
			defer giveUp()
			_ = t.mu.Await(pulling, func() bool { return t.latest.GetWriteOff() }) // it also returns when Pull does
		}()
		cookie, err := t.incoming.Pull(pulling, t.cookie)
		giveUp()
		t.logger.Debug("finished in post-copy", "error", err)
		t.mu.Update(func() { t.finishCookie = cookie })
		t.dropIncoming()
	}
	state, err := t.hypervisor.State(ctx, t.uid)
	if state.Broken || t.writtenOff() {
		t.config.Watches.Excuse(t.given.GetId(), "its post-copy lost the link or the source")
	}
	// If the source's power is cut, the connection does not break, so a write-off counts too.
	if (!state.Broken || !sourceGone) && !t.writtenOff() {
		t.lastViable = time.Now()
	}
	t.keepCopies(ctx)
	switch {
	case errors.Is(err, hypervisor.ErrNoDomain):
		return handover.Event{Outcome: handover.Gone, Problem: "its QEMU ended during post-copy"}
	case err != nil:
		return outcome(err)
	case !state.PostCopy:
		err := t.host.LimitMemory(ctx, t.given.GetVm())
		t.logger.Debug("applied the memory limit", "error", err)
		return outcome(nil)
	case time.Since(t.lastViable) > brokenPostCopyTimeout && hypervisor.EnsureGone(ctx, t.hypervisor, t.uid) == nil:
		return handover.Event{Outcome: handover.Gone, Problem: "the source's QEMU ended during post-copy"}
	default:
		return handover.Event{Outcome: handover.Failed}
	}
}
