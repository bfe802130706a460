package inprocess_test

import (
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/inprocess"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func awaitFence(c *cluster, h *host, phase droverv1.FencePhase) {
	c.Helper()
	c.Await("the fence of "+h.Name+" is "+phase.String(), func() bool { return h.Status().GetFence().GetPhase() == phase })
}

func awaitFailover(c *cluster, guest *vm, from *host) {
	c.Helper()
	c.Await(guest.Name+" has booted again", func() bool { return guest.Boots() == 2 })
	expect(c, guest.Name+" has left "+from.Name, guest.AwaitRunning() != from, true)
}

func TestADeadHostIsFencedItsVMMovesAndItReturnsEmpty(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		dead := web.RunsOn()
		dead.PowerOff()
		awaitFailover(c, web, dead)
		awaitFence(c, dead, droverv1.FencePhase_FENCE_PHASE_FENCED)

		dead.PowerOn()
		c.AwaitRest()
		expect(c, "the boots", web.Boots(), 2)
		web.Migrate(dead).AwaitPhase(succeeded)
	})
}

func TestAHostThatIsOnlyCutOffLosesItsPowerBeforeItsVMStartsElsewhere(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		silent := web.RunsOn()
		c.Isolate(silent.Name)
		awaitFailover(c, web, silent)
		expect(c, "the silent host is on", silent.IsOn(), false)
	})
}

func TestNothingFailsOverWhileTheFenceFails(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		silent := web.RunsOn()
		silent.SetFenceDevice(inprocess.DeviceFails)
		c.Isolate(silent.Name)
		awaitFence(c, silent, droverv1.FencePhase_FENCE_PHASE_FAILED)
		time.Sleep(5 * time.Minute) // all of the attempts
		expect(c, "the phase", web.Stored().GetStatus().GetPhase(), unknown)

		c.Heal()
		c.AwaitRest()
		expectUndisturbed(c, web, silent)
	})
}

func TestNoHostIsFencedWhenAllGoSilentAtOnce(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		h := web.RunsOn()
		c.Isolate(c.Leader().Name)
		time.Sleep(3 * time.Minute)
		expect(c, "the fence", h.Status().GetFence().GetPhase(), droverv1.FencePhase_FENCE_PHASE_HELD)

		c.Heal()
		c.AwaitRest()
		expectUndisturbed(c, web, h)
	})
}

func TestAHostWhoseAgentWasStoppedIsNotFenced(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		h := web.RunsOn()
		<-h.StopAgent()
		time.Sleep(3 * time.Minute)
		expectUndisturbed(c, web, h)
	})
}

func TestANewLeaderFinishesAFailover(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		silent := web.RunsOn()
		silent.SetFenceDevice(inprocess.DeviceFails)
		c.Isolate(silent.Name)
		awaitFence(c, silent, droverv1.FencePhase_FENCE_PHASE_FAILED)

		c.Leader().Kill()
		silent.SetFenceDevice(inprocess.DeviceWorks)
		awaitFailover(c, web, silent)
		c.Repair()
		c.AwaitRest()
	})
}

func TestALeaderThatIsCutOffFencesNobody(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		h, old := web.RunsOn(), c.Leader()
		c.Isolate(old.Name)
		time.Sleep(time.Minute)
		expect(c, "another coordinator leads", c.Leader() != old, true)
		c.Boot("later")

		c.Heal()
		c.AwaitRest()
		expectUndisturbed(c, web, h)
	})
}

func TestAHostThatWasNotOffAfterAllDestroysItsStaleCopy(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		silent := web.RunsOn()
		c.Check(web.Pause(c.Context())) // or the device's lie would run it twice
		silent.SetFenceDevice(inprocess.DeviceLies)
		c.Isolate(silent.Name)
		awaitFailover(c, web, silent)
		expect(c, "the copies", len(web.Copies()), 2)

		c.Heal()
		c.AwaitRest()
		expect(c, "the copies", len(web.Copies()), 1)
	})
}
