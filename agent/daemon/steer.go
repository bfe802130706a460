package daemon

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/agent/handover"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	sampleInterval = 200 * time.Millisecond
	// connectTime is far more than a few TLS handshakes take.
	connectTime = 2 * time.Second
)

// observe takes in a sample, and publishes the progress.
func (s *source) observe(sample converge.Sample, activity droverv1.Activity) {
	if sample.Memory.Total > 0 || sample.Disk.Total > 0 {
		s.pilot.Observe(sample, time.Since(s.began))
		progress := s.pilot.Progress(activity)
		s.update(func() { s.sample = progress })
	}
}

// nextTick reports false once Perform has returned or ctx has ended.
func (s *source) nextTick(ctx context.Context) bool {
	select {
	case <-s.performed:
		return false
	case <-ctx.Done():
		return false
	case <-time.After(sampleInterval):
		return true
	}
}

// perform leaves the job running if it does not end well. Keep then aborts it.
func (s *source) perform(ctx context.Context) handover.Event {
	if s.wanted.Err() != nil {
		return s.aborted()
	}
	// The time that the target took to get ready is gone.
	settings := proto.CloneOf(s.given.GetSettings())
	settings.CompletionTimeout = durationpb.New(s.given.GetTimeout().AsDuration() - time.Since(s.began))
	if s.paused || s.withoutPostCopy {
		settings.AllowPostCopy = new(false) // the target would have to run a guest that is paused
	}
	s.pilot = converge.NewPilot(settings)
	s.began, s.performed = time.Now(), s.outgoing.Perform(s.destination)
	for s.nextTick(s.wanted) {
		sample, err := s.outgoing.Sample(ctx)
		if err != nil {
			continue // if that matters, Perform fails too
		}
		s.observe(sample, 0)
		switch order := s.pilot.Steer(); {
		case order.GiveUp != "":
			return outcome(errors.New(order.GiveUp))
		case order.PostCopy:
			return handover.Event{Outcome: handover.PostCopyWanted}
		case order.Downtime > 0:
			s.logger.Debug("allowing more downtime", "downtime", order.Downtime, "error", s.outgoing.AllowDowntime(ctx, order.Downtime))
		}
	}
	if s.wanted.Err() != nil {
		return s.aborted()
	}
	return outcome(s.collect())
}

// collect is called once Perform has returned.
func (s *source) collect() (err error) {
	s.pausedAt = time.Now()
	s.cookie, err = s.outgoing.Result()
	return err
}

// sumUp takes the last figures of a guest that has moved. To take them sooner would lengthen its pause.
func (s *source) sumUp(ctx context.Context) {
	handingOver := time.Since(s.pausedAt)
	if copying, err := s.outgoing.Downtime(ctx); err == nil {
		s.downtime = durationpb.New((copying + handingOver).Round(time.Millisecond))
	}
	if sample, err := s.outgoing.Sample(ctx); err == nil {
		s.observe(sample, 0)
	}
}

// halt returns once Perform has. It aborts again at each tick, as an abort that comes before the job
// is under way is lost.
func (s *source) halt(ctx context.Context) {
	s.awaitConnections(ctx)
	for s.performed != nil {
		select {
		case <-s.performed:
			return
		default:
		}
		if s.logger.Debug("aborting the job", "error", s.outgoing.Abort(ctx)); !s.nextTick(ctx) {
			return
		}
	}
}

// awaitConnections lets a job with parallel connections finish making them. QEMU before 9.0 can crash if it is aborted meanwhile.
func (s *source) awaitConnections(ctx context.Context) {
	for s.performed != nil && s.mode().Connections > 1 && time.Since(s.began) < connectTime {
		sample, err := s.outgoing.Sample(ctx)
		if err != nil || sample.Memory.Sent > 0 || sample.Disk.Remaining > 0 || !s.nextTick(ctx) {
			return
		}
	}
}
