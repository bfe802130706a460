package inprocess_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/integration/inprocess"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	armed    = droverv1.WatchdogPhase_WATCHDOG_PHASE_ARMED
	disarmed = droverv1.WatchdogPhase_WATCHDOG_PHASE_DISARMED
)

// onArmedHost plays a story about a highly available guest, on hosts that have a watchdog and no BMC.
func onArmedHost(t *testing.T, story func(c *cluster, web *vm, h *host)) {
	onArmedHostOf(t, threeCoordinators, story)
}

func onArmedHostOf(t *testing.T, options inprocess.Options, story func(c *cluster, web *vm, h *host)) {
	options.Watchdogs = true
	inprocess.Run(t, options, func(c *cluster) {
		for _, h := range c.Hosts {
			h.SetFenceDevice(inprocess.DeviceFails)
		}
		web := c.Boot("web", inprocess.HighlyAvailable)
		awaitWatchdog(c, web.RunsOn(), armed)
		time.Sleep(time.Minute) // a new leader fences nobody
		story(c, web, web.RunsOn())
	})
}

func awaitWatchdog(c *cluster, h *host, phase droverv1.WatchdogPhase) {
	c.Helper()
	c.Await("the watchdog of "+h.Name+" is "+phase.String(), func() bool {
		return h.Status().GetWatchdog().GetPhase() == phase && h.WatchdogRuns() == (phase == armed)
	})
}

func TestAHostThatIsCutOffResetsBeforeItsVMStartsElsewhere(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		cut := time.Now()
		c.Isolate(h.Name)
		awaitFailover(c, web, h)
		expect(c, "the host is on", h.IsOn(), false)
		expect(c, "it took under 90 s of the test's clock", time.Since(cut) < 90*time.Second, true)
		awaitWatchdog(c, web.RunsOn(), armed)

		c.Heal()
		h.PowerOn()
		c.AwaitRest()
		awaitWatchdog(c, h, disarmed)
	})
}

func TestAHostThatIsBackWithinItsLeaseKeepsItsGuests(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		c.Isolate(h.Name)
		c.Await("only the watchdog is waited for", func() bool { return h.Status().GetFence().GetPowerFailed() })
		c.Heal()
		time.Sleep(5 * time.Minute)
		expectUndisturbed(c, web, h)
		awaitWatchdog(c, h, armed)
	})
}

func TestAHostWhoseAgentDiesForGoodResets(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		h.KillAgent()
		awaitFailover(c, web, h)
		expect(c, "the host is on", h.IsOn(), false)
	})
}

func TestABMCIsFasterThanAWatchdog(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		h.SetFenceDevice(inprocess.DeviceWorks)
		c.Isolate(h.Name)
		awaitFailover(c, web, h)
		expect(c, "the proof", h.Status().GetFence().GetMessage(), "its power was read back as off")
	})
}

func TestANewLeaderWaitsForTheWatchdogAfresh(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		h.PowerOff()
		awaitFence(c, h, droverv1.FencePhase_FENCE_PHASE_FENCING)
		wait := h.Status().GetFence().GetWatchdogWait().AsDuration()
		time.Sleep(wait - 10*time.Second)
		c.Leader().Kill()
		killed := time.Now()
		awaitFailover(c, web, h)
		expect(c, "the new leader has waited in full", time.Since(killed) > wait, true)
	})
}

func TestAnArmedHostOutlastsOrdinaryFaults(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		for _, fault := range []func(){
			func() { c.Leader().Kill() },
			func() { c.Isolate(c.Leader().Name) },
			h.KillLibvirt,
			func() {
				h.KillAgent()
				time.Sleep(2 * time.Second) // as systemd does
				h.StartAgent()
			},
		} {
			fault()
			time.Sleep(3 * time.Minute)
			expect(c, "the host is on", h.IsOn(), true)
			awaitWatchdog(c, h, armed)
			c.Repair()
			c.AwaitRest()
		}
		expectUndisturbed(c, web, h)
	})
}

// slowLibvirt takes longer to describe its host than a watchdog runs.
type slowLibvirt struct{ hypervisor.Hypervisor }

func (l slowLibvirt) Facts(ctx context.Context) (*hypervisor.Facts, error) {
	wait.Sleep(ctx, 15*time.Second)
	return l.Hypervisor.Facts(ctx)
}

func TestAnAgentThatHasCrashedDoesNotWaitForLibvirtToFeedItsWatchdog(t *testing.T) {
	var slow atomic.Bool
	options := oneCoordinator
	options.Sabotage = func(libvirt hypervisor.Hypervisor) hypervisor.Hypervisor {
		if slow.Load() {
			return slowLibvirt{libvirt}
		}
		return libvirt
	}
	onArmedHostOf(t, options, func(c *cluster, web *vm, h *host) {
		slow.Store(true)
		h.KillAgent()
		time.Sleep(2 * time.Second)
		h.StartAgent()
		time.Sleep(time.Minute)
		expectUndisturbed(c, web, h)
	})
}

func TestOnlyArmedHostsResetWithoutAQuorum(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		c.Coordinators[0].Kill()
		c.Coordinators[1].Kill()
		time.Sleep(2 * time.Minute)
		for _, other := range c.Hosts {
			expect(c, other.Name+" is on", other.IsOn(), other != h)
		}
		c.Repair()
		c.Await("web has booted again", func() bool { return web.Boots() == 2 })
	})
}

func TestTheWatchdogFollowsAMigration(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		target := c.HostOtherThan(h)
		awaitWatchdog(c, target, disarmed)
		web.Migrate(target).AwaitPhase(succeeded)
		awaitWatchdog(c, target, armed)
		awaitWatchdog(c, h, disarmed)
	})
}

func TestStoppingTheAgentDisarmsOnceALeaderHasRecordedIt(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		c.Isolate(h.Name)
		exited := h.StopAgent()
		time.Sleep(8 * time.Second)
		expect(c, "the watchdog runs", h.WatchdogRuns(), true)

		c.Heal()
		<-exited
		awaitWatchdog(c, h, disarmed)
		time.Sleep(5 * time.Minute)
		expectUndisturbed(c, web, h)

		h.StartAgent()
		awaitWatchdog(c, h, armed)
	})
}

func TestAnAgentThatStopsWithoutALeaderLeavesItsHostToReset(t *testing.T) {
	onArmedHost(t, func(c *cluster, web *vm, h *host) {
		c.Isolate(h.Name)
		h.StopAgent()
		awaitFailover(c, web, h)
		expect(c, "the host is on", h.IsOn(), false)
	})
}
