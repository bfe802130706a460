package leader

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// maintenanceInterval is how often a maintenance that waits is looked at.
	maintenanceInterval = 200 * time.Millisecond
	// maintenanceRest is how many times as long as a fruitless look took the next one waits. A look may plan a wave.
	maintenanceRest = 4
	// claimTime is how long a worker keeps its claim on a host without renewing it.
	claimTime = 10 * time.Second
)

// runMaintenances advances every rolling maintenance until the term ends. It decides each step on a committed state,
// so only the step itself costs time in a turn.
func (t *Term) runMaintenances(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		if t.stepMaintenances(ctx) {
			continue
		}
		select {
		case <-t.over:
			return
		case <-time.After(max(maintenanceInterval, maintenanceRest*time.Since(began))):
		}
	}
}

// stepMaintenances gives each maintenance one step, so that one that waits gets its chance between another's waves.
func (t *Term) stepMaintenances(ctx context.Context) (progress bool) {
	for listed := range rolling.Active(t.replica.State()) {
		var coordinators []*droverv1.Member
		if rolling.BetweenWaves(listed) {
			coordinators = t.replica.Health(ctx)
		}
		// Only this goroutine begins and ends waves, so the coordinators have been read if the newer state needs them.
		s := t.committed()
		run := state.Setting[*droverv1.Maintenance](s, listed.GetMetadata().GetName())
		if object.Over(run) {
			continue
		}
		step := rolling.Next(s, run, coordinators, time.Now())
		if step == nil {
			continue
		}
		err := t.commitStep(ctx, step, control.PlanStep(s, step))
		if ctx.Err() == nil {
			t.check("advance "+object.Describe(run), err)
		}
		progress = progress || err == nil
	}
	return progress
}

func (t *Term) commitStep(ctx context.Context, step *rolling.Step, plan *droverv1.Plan) error {
	_, err := Do(ctx, t, func(turn *txn.Turn) (*struct{}, error) { return nil, control.SendStep(turn, step, plan) })
	if err == nil {
		_, err = Do(ctx, t, func(turn *txn.Turn) (*struct{}, error) { return nil, control.StoreStep(turn, step) })
	}
	return err
}

// ReportWork records a report on the work on a host, and renews the claims of the worker who sent it.
func (t *Term) ReportWork(ctx context.Context, request *droverv1.ReportWorkRequest) (*droverv1.ReportWorkResponse, error) {
	t.workers.hear(request.GetWorker())
	return Do(ctx, t, func(turn *txn.Turn) (*droverv1.ReportWorkResponse, error) {
		return control.ReportWork(turn, request, func(worker string) bool {
			// A new leader has heard from nobody yet, so every worker gets the whole time from the start of the term.
			return time.Since(turn.State().Term().GetStartTime().AsTime()) > claimTime && !t.workers.heardLately(worker)
		})
	})
}

// workers remembers when each worker last reported. Like the hosts' heartbeats, this stays out of the log.
type workers struct {
	mu    sync.Mutex
	heard map[string]time.Time
}

func (w *workers) hear(worker string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.heard == nil {
		w.heard = map[string]time.Time{}
	}
	maps.DeleteFunc(w.heard, func(_ string, last time.Time) bool { return time.Since(last) > claimTime })
	w.heard[worker] = time.Now()
}

func (w *workers) heardLately(worker string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Since(w.heard[worker]) <= claimTime
}
