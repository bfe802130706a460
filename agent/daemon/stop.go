package daemon

import (
	"context"

	"github.com/drover-kvm/drover/pkg/service"
)

// shutdownContext returns the context that the agent's parts run in. After ctx has ended, it lasts until it is safe to stop.
func (a *agent) shutdownContext(ctx context.Context) (context.Context, context.CancelFunc) {
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		defer cancel()
		a.migrations.AwaitPostCopies(running)
		// A watchdog that is left running would reset the machine, with its guests.
		a.watchdog.Disarm(running)
		// If the whole machine is going down, its guests stop too, and the leader should be free to fence it.
		if !service.MachineStopping(running) {
			a.session.AnnounceStop(running)
		}
	})
	return running, cancel
}
