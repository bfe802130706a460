package leader

import (
	"context"
	"maps"
	"slices"
	"time"

	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Rebalance plans on the caller's goroutine, as that takes too long for a turn, and then begins the job.
func (t *Term) Rebalance(ctx context.Context, request *droverv1.RebalanceRequest) (*droverv1.RebalanceResponse, error) {
	read, planFor := t.Read, func(s *state.State) *droverv1.Plan { return planner.Rebalance(s, request.GetSpec(), nil) }
	if t.replica.State().RebalanceSpec(request.GetSpec()).GetBy() == droverv1.RebalanceBy_REBALANCE_BY_USAGE {
		read, planFor = t.ReadUsage, func(s *state.State) *droverv1.Plan { return t.planByUsage(ctx, s, request.GetSpec()) }
	}
	s, err := read()
	if err != nil {
		return nil, err
	}
	plan := planFor(s)
	return Do(ctx, t, func(turn *txn.Turn) (*droverv1.RebalanceResponse, error) {
		return jobctl.Rebalance(turn, request, plan)
	})
}

// GuestReader measures the guests that some plans would migrate. It leaves out those that cannot be measured.
type GuestReader func(context.Context, *state.State, ...*droverv1.Plan) forecast.Readings

// planByUsage prices moves by how fast their guests really write to memory. That is too slow to measure for a whole fleet, so it
// plans, measures the guests that were chosen, and plans again.
func (t *Term) planByUsage(ctx context.Context, s *state.State, spec *droverv1.RebalanceSpec) *droverv1.Plan {
	const rounds = 3
	readings, read := forecast.Readings{}, t.office.ReadGuests.Load()
	for round := 0; ; round++ {
		plan := planner.Rebalance(s, spec, readings)
		unread := slices.DeleteFunc(slices.Clone(plan.GetSteps()), func(step *droverv1.Step) bool {
			return readings[s.VM(step.GetVm()).GetMetadata().GetUid()] != nil
		})
		if round == rounds || read == nil || len(unread) == 0 {
			return plan
		}
		fresh := (*read)(ctx, s, &droverv1.Plan{Steps: unread})
		if len(fresh) == 0 {
			return plan
		}
		maps.Copy(readings, fresh)
	}
}

func movesVMs(job object.Job) bool { return object.KindOf(job) != state.KindRollingRestart }

// keepBalance rebalances whenever the cluster's interval has passed without a drain or a rebalance under way.
func (t *Term) keepBalance(ctx context.Context) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for quietSince := time.Now(); ; {
		select {
		case <-t.over:
			return
		case <-ticker.C:
		}
		s := t.replica.State()
		switch interval := s.Config().GetSpec().GetRebalanceInterval(); {
		case interval == nil || s.Restoring() || slices.ContainsFunc(slices.Collect(s.ActiveJobs()), movesVMs):
			quietSince = time.Now()
		case time.Since(quietSince) >= interval.AsDuration():
			_, err := t.Rebalance(ctx, new(droverv1.RebalanceRequest))
			t.check("rebalance", err)
			quietSince = time.Now()
		}
	}
}
