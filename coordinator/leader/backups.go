package leader

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/backups"
	"github.com/drover-kvm/drover/coordinator/control/txn"
)

// policyRest is how many times as long as the last plan took the next one waits, so that they use at most a hundredth of a core.
const policyRest = 100

// applyBackupPolicies begins the backups that are due, and deletes those that have expired.
func (t *Term) applyBackupPolicies(ctx context.Context) {
	for pause := tickInterval; ; {
		select {
		case <-t.over:
			return
		case <-time.After(pause):
		}
		began := time.Now()
		plan := backups.NewPlan(t.replica.State(), began)
		pause = max(tickInterval, policyRest*time.Since(began))
		if !plan.Empty() {
			_, err := Do(ctx, t, func(turn *txn.Turn) (*struct{}, error) { return nil, backups.Carry(turn, plan) })
			t.check("apply the backup policies", err)
		}
	}
}
