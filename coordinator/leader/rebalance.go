package leader

import (
	"context"
	"slices"
	"time"

	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/planner"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Rebalance plans on the caller's goroutine, as that takes too long for a turn, and then begins the job.
func (t *Term) Rebalance(ctx context.Context, request *droverv1.RebalanceRequest) (*droverv1.RebalanceResponse, error) {
	s, err := t.Read()
	if err != nil {
		return nil, err
	}
	plan := planner.Rebalance(s, request.GetSpec())
	return Do(ctx, t, func(turn *txn.Turn) (*droverv1.RebalanceResponse, error) {
		return jobctl.Rebalance(turn, request, plan)
	})
}

// keepBalance rebalances whenever the cluster's interval has passed without any job under way.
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
		case interval == nil || s.Restoring() || len(slices.Collect(s.ActiveJobs())) > 0:
			quietSince = time.Now()
		case time.Since(quietSince) >= interval.AsDuration():
			_, err := t.Rebalance(ctx, new(droverv1.RebalanceRequest))
			t.check("rebalance", err)
			quietSince = time.Now()
		}
	}
}
