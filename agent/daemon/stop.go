package daemon

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/pkg/service"
)

// farewellTime allows for an election.
const farewellTime = 5 * time.Second

// outlast returns a context that ends once ctx has, and the agent is ready to stop.
func (a *agent) outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		defer cancel()
		a.awaitPostCopies(longer)
		a.takeLeave(longer)
	})
	return longer, cancel
}

func (a *agent) awaitPostCopies(ctx context.Context) {
	told := false
	_ = a.await(ctx, func() bool {
		for _, e := range a.ends {
			if handover.InPostCopy(e.status.GetStage()) {
				if !told {
					e.logger.Warn("waiting for a post-copy to end before stopping")
				}
				told = true
				return false
			}
		}
		return true
	}) // either way it is time to stop
}

// takeLeave has the leader note that the silence which follows is no reason to fence the host. If the
// machine goes down too, it is one.
func (a *agent) takeLeave(ctx context.Context) {
	if service.MachineStopping(ctx) {
		return
	}
	hasVMs := false
	a.update(func() { a.stopping, hasVMs = true, len(a.workers) > 0 })
	waiting, cancel := context.WithTimeout(ctx, farewellTime)
	defer cancel()
	if a.await(waiting, func() bool { return a.mayStop || !a.instructed && !hasVMs }) != nil && ctx.Err() == nil {
		a.logger.Warn("no leader has heard that the agent is stopping, so the host may be fenced if it stays away")
	}
}
