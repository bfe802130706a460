package daemon

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
)

// reconnectInterval is the pause between attempts to reach libvirt.
const reconnectInterval = 250 * time.Millisecond

// watchLibvirt tells the host and the workers when libvirt comes and goes, and passes on its events, until ctx ends.
func (a *agent) watchLibvirt(ctx context.Context) {
	for {
		cause := a.followLibvirt(ctx)
		if ctx.Err() != nil {
			return
		}
		// In this order, no report shows a ready host without its domains.
		a.host.SetNotReady(cause)
		a.workers.LibvirtLost()
		a.watches.LibvirtLost()
		a.rehearsals.LibvirtLost()
		if !wait.Sleep(ctx, reconnectInterval) {
			return
		}
	}
}

// followLibvirt lasts as long as one subscription to libvirt's events, and returns why that ended.
func (a *agent) followLibvirt(ctx context.Context) error {
	ctx, lose := context.WithCancelCause(ctx)
	subscribed, watching := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watching)
		lose(a.hypervisor.Watch(ctx, func() { close(subscribed) }, a.domainChanged))
	}()
	// The workers look at their domains only once events are flowing, so that no change falls in between.
	select {
	case <-subscribed:
		lose(a.keepDescribing(ctx))
	case <-time.After(host.LibvirtTimeout):
		lose(hypervisor.ErrUnavailable)
	case <-ctx.Done():
	}
	<-watching
	return context.Cause(ctx)
}

func (a *agent) domainChanged(event hypervisor.Event) {
	a.watches.DomainChanged(event)
	a.workers.DomainChanged(event)
}

// keepDescribing keeps the strays and the host's status current until libvirt fails. The host becomes ready only after
// the strays have been listed, so that every report of a ready host includes them.
func (a *agent) keepDescribing(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return a.workers.KeepStraysCurrent(ctx, func() {
			group.Go(func() error { return a.host.KeepStatusCurrent(ctx, a.workers.LibvirtReady) })
		})
	})
	return group.Wait()
}
