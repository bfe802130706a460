package libvirt

import (
	"context"
	"fmt"
	"sync"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Watch implements hypervisor.Hypervisor.
func (l *Libvirt) Watch(ctx context.Context, subscribed func(), changed func(hypervisor.Event)) error {
	c, err := l.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	// Only closing the socket ends the subscription, and the channel must be read until then.
	defer context.AfterFunc(ctx, c.Close)()
	subscription, unsubscribe := context.WithCancel(context.WithoutCancel(ctx))
	defer unsubscribe()
	events, err := c.LifecycleEvents(subscription)
	if err != nil {
		return translate(err)
	}
	reboots, err := c.SubscribeEvents(subscription, virt.DomainEventIDReboot, nil)
	if err != nil {
		return translate(err)
	}
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer unsubscribe()
	watchers.Go(func() {
		for message := range reboots {
			if reboot, ok := message.(*virt.DomainEventCallbackRebootMsg); ok {
				changed(hypervisor.Event{UUID: uuid.UUID(reboot.Msg.Dom.UUID).String(), Rebooted: true})
			}
		}
	})
	watchers.Go(func() { l.watchEdits(subscription, c, changed) })
	watchers.Go(func() { l.watchHangs(subscription, c, changed) })
	subscribed()

	// libvirt also gives "shutdown" as the reason when QEMU was killed by a signal. Only the preceding event tells the two apart.
	signalled := map[string]bool{}
	for message := range events {
		event := hypervisor.Event{UUID: uuid.UUID(message.Dom.UUID).String()}
		switch virt.DomainEventType(message.Event) {
		case virt.DomainEventShutdown:
			signalled[event.UUID] = virt.DomainEventShutdownDetailType(message.Detail) == virt.DomainEventShutdownHost
			continue
		case virt.DomainEventStopped:
			event.End = describeEnd(virt.DomainEventStoppedDetailType(message.Detail), signalled[event.UUID])
			delete(signalled, event.UUID)
			l.lastRuns.Delete(message.Dom.UUID)
		case virt.DomainEventCrashed:
			event.Panicked = true
		case virt.DomainEventResumed:
			l.noteRunning(message.Dom)
		default:
		}
		changed(event)
	}
	return fmt.Errorf("%w: it closed the connection", hypervisor.ErrUnavailable)
}

func describeEnd(detail virt.DomainEventStoppedDetailType, signalled bool) *hypervisor.End {
	switch detail {
	case virt.DomainEventStoppedShutdown:
		if signalled {
			return &hypervisor.End{Cause: "QEMU was ended by a signal"}
		}
		return &hypervisor.End{ShutDown: true, Cause: "the guest shut down"}
	case virt.DomainEventStoppedDestroyed:
		return &hypervisor.End{Cause: "the domain was destroyed through libvirt"}
	case virt.DomainEventStoppedCrashed:
		return &hypervisor.End{Cause: "the guest crashed"}
	case virt.DomainEventStoppedMigrated:
		return &hypervisor.Left
	case virt.DomainEventStoppedFailed:
		return &hypervisor.End{Failed: true, Cause: "QEMU ended unexpectedly"}
	default:
		return &hypervisor.Saved
	}
}
