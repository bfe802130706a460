package leader

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/version"
)

// raiseLevel runs until the cluster has this build's feature level, or the term ends.
func (t *Term) raiseLevel(ctx context.Context) {
	for {
		t.agreeLevel(ctx)
		if t.replica.State().Level() >= version.CurrentLevel() {
			return
		}
		select {
		case <-t.over:
			return
		case <-time.After(tickInterval):
		}
	}
}

func (t *Term) agreeLevel(ctx context.Context) {
	if t.replica.State().Level() == version.CurrentLevel() {
		return
	}
	// If this is lost, so is the term, and the next leader tries again.
	_ = t.replica.AgreeLevel(ctx, func(level version.Level) error {
		_, err := Do(ctx, t, func(turn *txn.Turn) (*struct{}, error) { return nil, turn.RaiseLevel(level) })
		return err
	})
}
