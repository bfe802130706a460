package leader

import (
	"context"
	"sync"
	"time"

	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Fencer cuts the power of hosts. fence.File does so through fence agents.
type Fencer interface {
	// Off returns nil only if the host's power is known to be off.
	Off(ctx context.Context, host string) error
}

// fences runs a fence agent for each host that is being fenced in the committed state, waits for its watchdog if that is armed,
// and stops both when the fence changes. Only the turns' goroutine begins and stops them.
type fences struct {
	term    *Term
	fencer  Fencer
	tries   map[string]*try
	running sync.WaitGroup
}

type try struct {
	attempt *droverv1.Fence
	cancel  context.CancelFunc
}

// resume takes up the attempts that an earlier leader has begun.
func (f *fences) resume(ctx context.Context, s *state.State) {
	for h := range s.Hosts() {
		f.match(ctx, h.Name, h)
	}
}

func (f *fences) follow(ctx context.Context, committed *state.State, changes []state.Change) {
	for _, change := range changes {
		if change.Kind == state.KindHost && change.Before != nil {
			name := change.Before.GetMetadata().GetName()
			f.match(ctx, name, committed.Host(name))
		}
	}
}

func (f *fences) match(ctx context.Context, name string, h *state.Host) {
	if t := f.tries[name]; t != nil {
		if h != nil && hostctl.SameAttempt(t.attempt, h.Status().GetFence()) {
			return
		}
		t.cancel()
		delete(f.tries, name)
	}
	if !hostctl.Fencing(h) {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	attempt := h.Status().GetFence()
	f.tries[name] = &try{attempt, cancel}
	// Once a failure is on record the host may be let back in, so its power must be left alone.
	if !attempt.GetPowerFailed() {
		f.running.Go(func() {
			failure := f.fencer.Off(ctx, name)
			if failure != nil {
				f.term.logger.Debug("cannot cut the power of a host", "host", name, "error", failure)
			}
			f.record(ctx, name, func(turn *txn.Turn) error { return hostctl.FenceTried(turn, name, attempt, failure) })
		})
	}
	wait := attempt.GetWatchdogWait()
	if wait == nil {
		return
	}
	// The revocation is committed by now. A new leader cannot know for how long, so it waits the whole time again.
	f.running.Go(func() {
		select {
		case <-time.After(wait.AsDuration()):
			f.record(ctx, name, func(turn *txn.Turn) error { return hostctl.WatchdogFired(turn, name, attempt) })
		case <-ctx.Done():
		}
	})
}

// record stores the result of an attempt that has not been cancelled. If that is lost, so is the term, and the next leader tries again.
func (f *fences) record(ctx context.Context, name string, result func(*txn.Turn) error) {
	if ctx.Err() != nil {
		return
	}
	_, _ = Do(ctx, f.term, func(turn *txn.Turn) (*struct{}, error) {
		f.term.check("record the fence of "+name, result(turn))
		return nil, nil
	})
}
