package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/hazard"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// orphanTime is how long a target's half may be broken, with the source's gone, before the guest
// counts as lost. A source that has sent its last page goes a moment before the target knows that.
const orphanTime = 30 * time.Second

var postCopying = handover.Event{Outcome: handover.PostCopying}

func (s *source) askBind(ctx context.Context) error {
	peer, err := s.peer()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	answer, err := peer.Bind(ctx, &nodev1.BindRequest{Id: s.given.GetId()})
	if err == nil && !answer.GetBound() {
		s.callOff(errCalledOff) // the target reports why
	}
	return err
}

// switchToPostCopy no longer heeds a call to give up once it has asked, as QEMU may have begun.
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

// feed is one round of seeing a post-copy through. It fails until the target's part is over.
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

func (s *source) askPull(ctx context.Context, peer nodev1.PeerServiceClient) error {
	asking, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	_, err := peer.Finish(asking, &nodev1.FinishRequest{Id: s.given.GetId(), Cookie: s.cookie, PostCopy: true})
	if s.pulling = err == nil; s.pulling && s.downtime == nil && s.outgoing != nil {
		copying, _ := s.outgoing.Downtime(ctx) // which QEMU may not have yet
		s.downtime = durationpb.New((copying + time.Since(s.pausedAt)).Round(time.Millisecond))
	}
	return err
}

// reconnect takes a post-copy through libvirt's phases again.
func (s *source) reconnect(ctx context.Context, peer nodev1.PeerServiceClient) (err error) {
	s.dropOutgoing()
	options := s.sendOptions()
	options.Mode = hypervisor.Mode{Reconnect: true}
	if s.outgoing, s.offer, err = s.hypervisor.Send(ctx, s.uid, options); err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	answer, err := peer.Reconnect(asking, &nodev1.ReconnectRequest{Prepare: &nodev1.PrepareRequest{Id: s.given.GetId(), DomainXml: s.offer.XML, Cookie: s.offer.Cookie}})
	if err != nil {
		return err
	}
	select {
	case <-s.outgoing.Perform(hypervisor.Destination{URI: answer.GetPrepared().GetUri(), Cookie: answer.GetPrepared().GetCookie()}):
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.cookie, err = s.outgoing.Result(); err != nil {
		return err
	}
	s.logger.Info("post-copy goes on")
	return s.askPull(ctx, peer)
}

// Reconnect leaves the new connection to libvirt for the target's driver to finish on.
func (p *peerServer) Reconnect(ctx context.Context, request *nodev1.ReconnectRequest) (*nodev1.ReconnectResponse, error) {
	e, err := p.find(ctx, request.GetPrepare().GetId())
	if err != nil {
		return nil, err
	}
	var stage handover.Stage
	e.dropReconnected()
	e.update(func() { stage, e.finish = e.status.GetStage(), nil })
	if stage != handover.Pulling {
		return nil, refusal(errors.New("it is not in post-copy"))
	}
	if facts, err := e.askFacts(ctx); err == nil && hazard.CrashesOnResume(facts.LibvirtVersion) && e.given.GetHazards()[string(hazard.PostCopyResume)] != hazard.Ignore {
		return nil, refusal(fmt.Errorf("the target's libvirt %s would crash if it were asked to resume; upgrade it to 11.4 or later", facts.LibvirtVersion))
	}
	offer := hypervisor.Offer{XML: request.GetPrepare().GetDomainXml(), Cookie: request.GetPrepare().GetCookie()}
	incoming, to, err := e.hypervisor.Receive(ctx, offer, e.config.migrationAddress(), hypervisor.Mode{Reconnect: true})
	if err != nil {
		return nil, refusal(err)
	}
	e.update(func() { e.reconnected = incoming })
	return &nodev1.ReconnectResponse{Prepared: &nodev1.PrepareResponse{Uri: to.URI, Cookie: to.Cookie}}, nil
}

// dropReconnected closes a connection that the target's driver has not taken up.
func (e *end) dropReconnected() {
	var unused hypervisor.Incoming
	if e.update(func() { unused, e.reconnected = e.reconnected, nil }); unused != nil {
		unused.Close()
	}
}

// pull is one round of the target's side. It goes by what libvirt shows, as Finish also fails for a
// transfer that goes on.
func (t *target) pull(ctx context.Context) handover.Event {
	var sourceGone bool
	t.update(func() {
		if sourceGone = t.sourceGone; t.reconnected != nil && t.finish != nil {
			t.incoming, t.cookie, t.reconnected = t.reconnected, t.finish.GetCookie(), nil
		}
		t.resumeTried = true
	})
	if t.incoming != nil {
		pulling, giveUp := context.WithCancel(ctx)
		t.tasks.Go(func() {
			defer giveUp()
			_ = t.await(pulling, func() bool { return t.latest.GetWriteOff() })
		})
		cookie, err := t.incoming.Pull(pulling, t.cookie)
		giveUp()
		t.logger.Debug("finished in post-copy", "error", err)
		t.update(func() { t.finished = cookie })
		t.dropIncoming()
	}
	state, err := t.hypervisor.State(ctx, t.uid)
	// A source whose power is cut breaks no connection.
	if (!state.Broken || !sourceGone) && !t.writtenOff() {
		t.lastHope = time.Now()
	}
	t.keepCopies()
	switch {
	case errors.Is(err, hypervisor.ErrNoDomain):
		return handover.Event{Outcome: handover.Gone, Problem: "its QEMU ended during post-copy"}
	case err != nil:
		return outcome(err)
	case !state.PostCopy:
		t.logger.Debug("applied the memory limit", "error", t.limitMemory(ctx, t.given.GetVm()))
		return outcome(nil)
	case time.Since(t.lastHope) > orphanTime && t.destroy(ctx, t.uid) == nil:
		return handover.Event{Outcome: handover.Gone, Problem: "the source's QEMU ended during post-copy"}
	default:
		return handover.Event{Outcome: handover.Failed}
	}
}
