package migration

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/wait"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	sampleInterval = 200 * time.Millisecond
	// connectTime is the longest wait for parallel connections. It is far more than a few TLS handshakes take.
	connectTime = 2 * time.Second
)

// observe takes in a sample, and publishes the progress.
func (s *source) observe(sample converge.Sample, activity droverv1.Activity) {
	if sample.Memory.Total > 0 || sample.Disk.Total > 0 {
		s.pilot.Observe(sample, time.Since(s.began))
		progress := s.pilot.Progress(activity)
		s.mu.Update(func() { s.sample = progress })
	}
}

// nextTick waits until the next sample is due. It reports false once Perform has returned or ctx has ended.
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

// limitDowntimeEarly sets the first limit while the target prepares, and returns a function that waits for that. Otherwise
// QEMU's default of 300 ms would hold until the first sample, by when a small guest on a fast link is paused already.
func (s *source) limitDowntimeEarly(ctx context.Context) (await func()) {
	var setting sync.WaitGroup
	if s.outgoing != nil {
		setting.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, s.given.GetPrepareTimeout().AsDuration())
			defer cancel()
			err := s.outgoing.AllowDowntime(ctx, s.pilot.FirstDowntime())
			s.logger.Debug("limited the downtime", "error", err) // the pilot orders it again
		})
	}
	return setting.Wait
}

// perform sends the guest's memory and steers the transfer. If it gives up, it leaves libvirt's job running, and Keep aborts that.
func (s *source) perform(ctx context.Context) handover.Event {
	if s.wanted.Err() != nil {
		return s.aborted()
	}
	// Subtract the time that the target took to get ready.
	settings := proto.CloneOf(s.given.GetSettings())
	settings.CompletionTimeout = durationpb.New(s.given.GetTimeout().AsDuration() - time.Since(s.began))
	if s.paused || s.withoutPostCopy {
		settings.AllowPostCopy = new(false) // post-copy runs the guest, so a paused guest cannot use it
	}
	s.pilot = converge.NewPilot(settings)
	s.began = time.Now()
	s.performed = s.outgoing.Perform(s.destination)
	copying, stopAsking := context.WithCancel(ctx)
	defer stopAsking()
	go s.followAgent(copying)
	for s.nextTick(s.wanted) {
		sample, err := s.outgoing.Sample(ctx)
		if err != nil {
			continue // if the failure matters, Perform fails too
		}
		s.observe(sample, 0)
		switch order := s.pilot.Steer(); {
		case order.GiveUp != "":
			return outcome(errors.New(order.GiveUp))
		case order.PostCopy:
			return handover.Event{Outcome: handover.PostCopyWanted}
		case order.Downtime > 0:
			err := s.outgoing.AllowDowntime(ctx, order.Downtime)
			s.logger.Debug("allowing more downtime", "downtime", order.Downtime, "error", err)
		}
	}
	if s.wanted.Err() != nil {
		return s.aborted()
	}
	return outcome(s.collect())
}

// collect takes the result of Perform, which must have returned.
func (s *source) collect() (err error) {
	s.pausedAt = time.Now()
	s.cookie, err = s.outgoing.Result()
	return err
}

// recordFinalFigures reads the downtime and the last sample after the guest has moved. Reading them earlier would lengthen its
// pause.
func (s *source) recordFinalFigures(ctx context.Context) {
	handingOver := time.Since(s.pausedAt)
	if copying, err := s.outgoing.Downtime(ctx); err == nil {
		s.downtime = durationpb.New((copying + handingOver).Round(time.Millisecond))
	}
	if sample, err := s.outgoing.Sample(ctx); err == nil {
		s.observe(sample, 0)
	}
}

// abortPerform aborts Perform and waits for it to return. It repeats the abort at each tick, because libvirt ignores one that
// comes before the job is under way.
func (s *source) abortPerform(ctx context.Context) {
	s.awaitConnections(ctx)
	for s.performed != nil && !wait.Closed(s.performed) {
		err := s.outgoing.Abort(ctx)
		s.logger.Debug("aborting the job", "error", err)
		if !s.nextTick(ctx) {
			return
		}
	}
}

// awaitConnections waits until a job has opened its parallel connections. QEMU before 9.0 can crash if it is aborted while it
// opens them.
func (s *source) awaitConnections(ctx context.Context) {
	for s.performed != nil && s.mode().Connections > 1 && time.Since(s.began) < connectTime {
		sample, err := s.outgoing.Sample(ctx)
		if err != nil || sample.Memory.Sent > 0 || sample.Disk.Remaining > 0 || !s.nextTick(ctx) {
			return
		}
	}
}
