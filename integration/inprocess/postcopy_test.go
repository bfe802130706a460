package inprocess_test

import (
	"testing"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/integration/inprocess"
)

// bootBusy boots a guest that only post-copy can move.
func bootBusy(c *cluster, traits ...inprocess.Trait) (guest *vm, source, target *host) {
	guest = c.Boot("busy", traits...)
	guest.SetBusy(true)
	return guest, guest.RunsOn(), c.HostOtherThan(guest.RunsOn())
}

func TestABusyGuestMovesByPostCopy(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		busy, _, target := bootBusy(c)
		migration := busy.Migrate(target)
		migration.AwaitPhase(succeeded)
		expect(c, "post-copy was used", migration.Status().GetPostCopy(), true)
		c.AwaitRest()
		expectUndisturbed(c, busy, target)
	})
}

// The steps between the switch and the target's first instruction are missing. There the target's QEMU dies with its
// agent's connection, and the guest with it.
var postCopySteps = []step{
	{point: inprocess.Before(handover.AskBind)},
	{onTarget: true, point: inprocess.BeforeRecording(handover.Bound)},
	{point: inprocess.BeforeRecording(handover.Switching)},
	{point: inprocess.Before(handover.Switch)},
	{point: inprocess.BeforeRecording(handover.Feeding), movesOn: true},
	{point: inprocess.Before(handover.Feed), movesOn: true},
	{onTarget: true, point: inprocess.Before(handover.Resume), movesOn: true},
	{point: inprocess.Before(handover.Release), movesOn: true},
}

func TestTheAgentIsKilledAtEachStepOfAPostCopy(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		busy, _, _ := bootBusy(c)
		for _, at := range postCopySteps {
			expect(c, "moved after a kill at "+string(at.point), interrupt(c, busy, at, time.Second, killAgent), at.movesOn)
		}
	})
}

func TestAPostCopyOutlastsAPartitionAndItsAgentsWaitForIt(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		busy, source, target := bootBusy(c)
		reached := target.At(inprocess.Before(handover.Pull), func() { c.Cut(source.Name, target.Name) })
		migration := busy.Migrate(target)
		c.Await("the target has half of the guest", reached)

		exited := source.StopAgent()
		select {
		case <-exited:
			c.Fatal("the source's agent has stopped in the middle of a post-copy")
		case <-time.After(10 * time.Minute): // past the migration's deadline
		}
		expect(c, "the halves", len(busy.Copies()), 2)

		c.Heal()
		<-exited
		source.StartAgent()
		migration.AwaitPhase(succeeded)
		c.AwaitRest()
		expectUndisturbed(c, busy, target)
	})
}

func TestAGuestThatLosesEitherHalfOfAPostCopyStartsCold(t *testing.T) {
	t.Parallel()
	for name, onTarget := range map[string]bool{"source": false, "target": true} {
		subtest(t, name, oneCoordinator, func(c *cluster) {
			busy, victim, target := bootBusy(c, inprocess.HighlyAvailable)
			if onTarget {
				victim = target
			}
			target.At(inprocess.Before(handover.Pull), func() { busy.KillQEMU(victim) })
			busy.Migrate(target).AwaitPhase(failed)
			c.AwaitRest()
			busy.AwaitRunning()
			expect(c, "the boots", busy.Boots(), 2)
		})
	}
}
