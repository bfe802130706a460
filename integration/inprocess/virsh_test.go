package inprocess_test

import (
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/inprocess"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestAGuestThatVirshMigratesIsFollowed(t *testing.T) {
	t.Parallel()
	for name, agentWatches := range map[string]bool{"while the agent watches": true, "while the agent is down": false} {
		subtest(t, name, oneCoordinator, func(c *cluster) {
			web := c.Boot("web", inprocess.HighlyAvailable)
			source := web.RunsOn()
			target := c.HostOtherThan(source)
			if !agentWatches {
				source.KillAgent()
			}
			expect(c, "virsh migrate worked", web.VirshMigrate(target), true)

			c.Repair()
			c.AwaitRest()
			expectUndisturbed(c, web, target)
			expect(c, "the events that say Followed", c.Events()["Followed"], 1)
		})
	}
}

func TestTheRollCallFindsAGuestThatLeftAHostJustBeforeItDied(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		source := web.RunsOn()
		target := c.HostOtherThan(source)
		source.KillAgent()
		expect(c, "virsh migrate worked", web.VirshMigrate(target), true)
		web.AwaitCondition(droverv1.ConditionType_CONDITION_TYPE_CONFLICT)

		source.PowerOff()
		web.AwaitRunning()
		expectUndisturbed(c, web, target)
	})
}

func TestASavedGuestIsNotStartedAgain(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		h := web.RunsOn()
		image := web.VirshSave()
		web.AwaitCondition(droverv1.ConditionType_CONDITION_TYPE_SAVED)
		h.KillAgent()
		h.StartAgent()
		time.Sleep(2 * time.Minute)
		expect(c, "the copies while it is saved", len(web.Copies()), 0)

		expect(c, "virsh restore worked", web.VirshRestore(image, h), true)
		c.AwaitRest()
		expectUndisturbed(c, web, h)
	})
}

func TestAGuestThatVirshPausesStaysPausedWhenItMigrates(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web")
		target := c.HostOtherThan(web.RunsOn())
		expect(c, "virsh suspend worked", web.VirshSuspend(), true)
		web.AwaitCondition(droverv1.ConditionType_CONDITION_TYPE_PAUSED)
		web.Migrate(target).AwaitPhase(succeeded)
		c.AwaitRest()
		expectPausedOn(c, web, target)
	})
}

func TestAGuestWhoseQEMUHangsIsNotMovedAndCanBeStopped(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		web.SetHung(true)
		web.AwaitCondition(droverv1.ConditionType_CONDITION_TYPE_UNRESPONSIVE)
		_, err := c.Admin.VMs.Migrate(c.Context(), &droverv1.MigrateRequest{Vm: web.Name})
		expectRefused(c, "a migration", err)

		c.Check(web.Stop(c.Context()))
		web.AwaitPhase(stopped)
		c.AwaitRest()
		expect(c, "the boots", web.Boots(), 1)
	})
}
