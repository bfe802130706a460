package inprocess_test

import (
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/inprocess"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestAGuestIsPausedResumedAndRebooted(t *testing.T) {
	inprocess.Run(t, oneHost, func(c *cluster) {
		web, h := c.Boot("web"), c.Hosts[0]
		c.Check(web.Pause(c.Context()))
		expectPausedOn(c, web, h)
		web.AwaitCondition(droverv1.ConditionType_CONDITION_TYPE_PAUSED)
		expectRefused(c, "a reboot of a paused guest", web.Reboot(c.Context()))

		c.Check(web.Resume(c.Context()))
		c.Check(web.Reboot(c.Context()))
		expect(c, "the reboots", web.Reboots(), 1)
		expectUndisturbed(c, web, h)
	})
}

// inBackground returns a function that waits for the result of a call.
func inBackground(call func() error) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error { return <-done }
}

func TestARebootIsNotRepeatedByAnAgentThatRestarts(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(*host){"with its journal": (*host).KillAgent, "without": (*host).LoseJournal} {
		subtest(t, name, oneHost, func(c *cluster) {
			web, h := c.Boot("web"), c.Hosts[0]
			reached := h.At(inprocess.AfterReboot, func() { kill(h) })
			result := inBackground(func() error { return web.Reboot(c.Context()) })
			c.Await("the guest has rebooted", reached)

			h.StartAgent()
			c.Tell("the call ends with %v", result())
			c.AwaitRest()
			expect(c, "the reboots", web.Reboots(), 1)
		})
	}
}

func TestARebootThatDidNotHappenIsNotReportedAsDone(t *testing.T) {
	inprocess.Run(t, oneHost, func(c *cluster) {
		web, h := c.Boot("web"), c.Hosts[0]
		reached := h.At(inprocess.BeforeReboot, h.KillAgent)
		result := inBackground(func() error { return web.Reboot(c.Context()) })
		c.Await("the agent is about to reboot the guest", reached)

		h.StartAgent()
		reportedAsDone := result() == nil
		expect(c, "the reboot is reported as done", reportedAsDone, web.Reboots() == 1)
	})
}

func TestARebootHappensOnceThoughTheLeaderDies(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		web := c.Boot("web")
		reached := web.RunsOn().At(inprocess.AfterReboot, c.Leader().Kill)
		c.Check(web.Reboot(c.Context()))
		expect(c, "the leader was killed", reached(), true)
		c.AwaitRest()
		expect(c, "the reboots", web.Reboots(), 1)
	})
}

func TestARebootThatHasTimedOutDoesNotHappenLater(t *testing.T) {
	inprocess.Run(t, oneHost, func(c *cluster) {
		web := c.Boot("web")
		c.Isolate(c.Hosts[0].Name)
		expectRefused(c, "a reboot on a silent host", web.Reboot(c.Context()))

		c.Heal()
		c.AwaitRest()
		time.Sleep(time.Minute)
		expect(c, "the reboots", web.Reboots(), 0)
	})
}

func TestAPauseOutlastsAFaultAtEachStepOfAHandOver(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web")
		c.Check(web.Pause(c.Context()))
		for _, at := range preCopySteps {
			interrupt(c, web, at, time.Second, killAgent)
			expect(c, "the host that runs it after a kill at "+string(at.point), web.RunsOn(), nil)
		}
		c.Check(web.Resume(c.Context()))
		expectUndisturbed(c, web, web.AwaitRunning())
	})
}

func TestAStopEndsOnlyDroversOwnPause(t *testing.T) {
	inprocess.Run(t, oneHost, func(c *cluster) {
		ours, theirs := c.Boot("ours"), c.Boot("theirs")
		c.Check(ours.Pause(c.Context()))
		expect(c, "virsh suspend worked", theirs.VirshSuspend(), true)
		c.Check(ours.Stop(c.Context()))
		c.Check(theirs.Stop(c.Context()))

		// One is resumed, and hears the button. The other keeps its grace period, paused, and then loses its power.
		ours.AwaitPhase(stopped)
		expectPausedOn(c, theirs, c.Hosts[0])
		theirs.AwaitPhase(stopped)
		c.AwaitRest()
	})
}
