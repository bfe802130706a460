package inprocess_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/integration/inprocess"
)

// These tests show that the safety rules can be broken, and that the harness notices.

func TestAFenceDeviceThatLiesRunsAGuestTwice(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		silent := c.Boot("web", inprocess.HighlyAvailable).RunsOn()
		silent.SetFenceDevice(inprocess.DeviceLies)
		c.Isolate(silent.Name)
		c.AwaitViolation(inprocess.RunsTwice)
	})
}

func sabotaged(wrap func(hypervisor.Hypervisor) hypervisor.Hypervisor) inprocess.Options {
	return inprocess.Options{Coordinators: 1, Hosts: 2, Sabotage: wrap}
}

// blind hides the guests that have come unasked, and calls those that have left dead.
type blind struct{ hypervisor.Hypervisor }

func (blind) Marked(context.Context) ([]hypervisor.MarkedDomain, error) { return nil, nil }

func (b blind) Watch(ctx context.Context, subscribed func(), changed func(hypervisor.Event)) error {
	return b.Hypervisor.Watch(ctx, subscribed, func(event hypervisor.Event) {
		if event.End != nil {
			event.End = &hypervisor.End{Cause: "it is gone"}
		}
		changed(event)
	})
}

func TestAnAgentThatTakesGoneForDeadRunsAGuestTwice(t *testing.T) {
	inprocess.Run(t, sabotaged(func(h hypervisor.Hypervisor) hypervisor.Hypervisor { return blind{h} }), func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		// A worker that is still busy with the boot could miss the guest before the event comes, and read the truth in libvirt's log.
		time.Sleep(time.Second)
		web.VirshMigrate(c.HostOtherThan(web.RunsOn()))
		c.AwaitViolation(inprocess.RunsTwice)
	})
}

// meddling does something, once, to a guest that it finds paused on purpose.
type meddling struct {
	hypervisor.Hypervisor
	meddle func(h hypervisor.Hypervisor, ctx context.Context, uuid string) error
	once   *sync.Once
}

func (m meddling) Details(ctx context.Context, uuid string) (hypervisor.Details, error) {
	if state, err := m.State(ctx, uuid); err == nil && state.Held {
		m.once.Do(func() { _ = m.meddle(m.Hypervisor, ctx, uuid) }) // the test waits for its effect
	}
	return m.Hypervisor.Details(ctx, uuid)
}

func TestAnAgentThatMeddlesWithAPausedGuestIsCaught(t *testing.T) {
	t.Parallel()
	for rule, meddle := range map[inprocess.Rule]func(hypervisor.Hypervisor, context.Context, string) error{
		inprocess.ResumedUnasked: hypervisor.Hypervisor.Resume,
		inprocess.Lost:           hypervisor.Hypervisor.Destroy,
		inprocess.RebootedTwice: func(h hypervisor.Hypervisor, ctx context.Context, uuid string) error {
			return h.Reboot(ctx, uuid, true)
		},
	} {
		options := sabotaged(func(h hypervisor.Hypervisor) hypervisor.Hypervisor { return meddling{h, meddle, new(sync.Once)} })
		subtest(t, string(rule), options, func(c *cluster) {
			c.Boot("web").VirshSuspend()
			c.AwaitViolation(rule)
		})
	}
}
