package leader

import (
	"context"

	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// drainPlanner makes the plans that drains ask for, one at a time and outside the turn. Only the turns' goroutine uses
// its fields.
type drainPlanner struct {
	// fleet is the planner's own index. It exists only while there are jobs, and is lent to the goroutine that plans.
	fleet *scheduler.Fleet
	// unseen has the committed changes that the fleet has yet to follow.
	unseen []state.Change
	busy   bool
}

// mostUnseen bounds the changes that are kept for a planner's fleet. Beyond it, indexing the state again is as cheap.
const mostUnseen = 10_000

// planNext is called after each commit. It begins the next plan of the backlog, unless one is being made.
func (t *Term) planNext(ctx context.Context, committed *state.State, changes []state.Change) {
	p := &t.planner
	if p.fleet != nil {
		p.unseen = append(p.unseen, changes...)
	}
	if p.fleet != nil && (len(p.unseen) > mostUnseen || len(committed.ActiveJobKeys()) == 0) {
		p.fleet, p.unseen = nil, nil
	}
	request, wanted := t.backlog.NextPlan()
	if !wanted || p.busy {
		return
	}
	if p.fleet == nil {
		p.fleet = scheduler.Of(committed)
	}
	fleet, unseen := p.fleet, p.unseen
	p.unseen, p.busy = nil, true
	go func() {
		fleet.Follow(committed, unseen...)
		fleet.Measure(t.load.forPlacement.Load())
		plan := jobctl.MakePlan(fleet, request)
		// This fails only if the term has ended, and the next leader plans for itself.
		_, _ = Do(ctx, t, func(turn *txn.Turn) (*struct{}, error) {
			p.busy = false
			t.check("plan the drain of "+request.Host, jobctl.TakePlan(turn, plan))
			return nil, nil
		})
	}()
}

// Drain plans on the caller's goroutine, and then begins the jobs in a turn. Such calls are served one after the other,
// so that each sees what the one before has reserved.
func (t *Term) Drain(ctx context.Context, request *droverv1.DrainRequest) (*droverv1.DrainResponse, error) {
	if !request.GetDryRun() {
		select {
		case t.draining <- struct{}{}:
			defer func() { <-t.draining }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	s, err := t.Read()
	if err != nil {
		return nil, err
	}
	plan, err := jobctl.PlanDrain(scheduler.Of(s), request)
	if err != nil {
		return nil, err
	}
	return Do(ctx, t, func(turn *txn.Turn) (*droverv1.DrainResponse, error) { return jobctl.Drain(turn, request, plan) })
}

// RestartVMs chooses the VMs on the caller's goroutine, and then begins the job.
func (t *Term) RestartVMs(ctx context.Context, request *droverv1.RestartVMsRequest) (*droverv1.RestartVMsResponse, error) {
	s, err := t.Read()
	if err != nil {
		return nil, err
	}
	plan, err := jobctl.PlanRestarts(s, request.GetSpec())
	if err != nil {
		return nil, err
	}
	return Do(ctx, t, func(turn *txn.Turn) (*droverv1.RestartVMsResponse, error) {
		return jobctl.RestartVMs(turn, request, plan)
	})
}
