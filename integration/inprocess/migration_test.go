package inprocess_test

import (
	"slices"
	"testing"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/integration/inprocess"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestALiveMigrationTakesTheGuestAndItsLocalDisk(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db", inprocess.LocalDisk)
		source := db.RunsOn()
		target := c.HostOtherThan(source)
		db.Migrate(target).AwaitPhase(succeeded)
		c.AwaitRest()
		expectUndisturbed(c, db, target)
		expect(c, "the source has the disk", slices.Contains(source.Volumes(), "db"), false)
		expect(c, "the target has the disk", slices.Contains(target.Volumes(), "db"), true)
	})
}

// step is a point of a hand-over, on one of its two hosts.
type step struct {
	onTarget bool
	point    inprocess.Point
	// movesOn is set if the migration succeeds although the agent is killed there.
	movesOn bool
}

var preCopySteps = []step{
	{point: inprocess.Before(handover.Begin), movesOn: true},
	{point: inprocess.BeforeRecording(handover.Sending), movesOn: true},
	{point: inprocess.Before(handover.AskPrepare)},
	{onTarget: true, point: inprocess.Before(handover.Check)},
	{onTarget: true, point: inprocess.BeforeRecording(handover.Receiving)},
	{onTarget: true, point: inprocess.Before(handover.Prepare)},
	{point: inprocess.Before(handover.Perform)},
	{point: inprocess.BeforeRecording(handover.FinishAsked)},
	{point: inprocess.Before(handover.AskFinish)},
	{onTarget: true, point: inprocess.Before(handover.Finish)},
	{onTarget: true, point: inprocess.BeforeRecording(handover.MayHaveRun)},
	{onTarget: true, point: inprocess.Before(handover.Resume), movesOn: true},
	{onTarget: true, point: inprocess.BeforeRecording(handover.Arrived), movesOn: true},
	{point: inprocess.Before(handover.Release), movesOn: true},
	{point: inprocess.BeforeRecording(handover.Released), movesOn: true},
}

// interrupt migrates a guest, has a fault strike at a step, and repairs everything after a while. It checks that the
// migration's record then tells the truth, and reports whether the guest has moved.
func interrupt(c *cluster, guest *vm, at step, outage time.Duration, fault func(here, peer *host)) (moved bool) {
	c.Helper()
	source := c.Host(guest.Stored().GetStatus().GetHost())
	target := c.HostOtherThan(source)
	here, peer := source, target
	if at.onTarget {
		here, peer = target, source
	}
	reached := here.At(at.point, func() { fault(here, peer) })
	migration := guest.Migrate(target)
	c.Await("the hand-over is at "+string(at.point), reached)
	time.Sleep(outage)
	c.Repair()
	c.AwaitRest()

	moved = migration.Status().GetPhase() == succeeded
	want := source
	if moved {
		want = target
	}
	expect(c, "the VM's host after a fault at "+string(at.point), guest.Stored().GetStatus().GetHost(), want.Name)
	expect(c, "the copies after a fault at "+string(at.point), len(guest.Copies()), 1)
	expect(c, "the boots after a fault at "+string(at.point), guest.Boots(), 1)
	return moved
}

func killAgent(here, _ *host) { here.KillAgent() }

func TestTheAgentIsKilledAtEachStepOfAHandOver(t *testing.T) {
	t.Parallel()
	for name, traits := range map[string][]inprocess.Trait{"shared disk": nil, "local disk": {inprocess.LocalDisk}} {
		subtest(t, name, oneCoordinator, func(c *cluster) {
			db := c.Boot("db", traits...)
			for _, at := range preCopySteps {
				expect(c, "moved after a kill at "+string(at.point), interrupt(c, db, at, time.Second, killAgent), at.movesOn)
			}
		})
	}
}

func TestLibvirtdIsKilledAtEachStepOfAHandOver(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db", inprocess.LocalDisk)
		for _, at := range preCopySteps {
			interrupt(c, db, at, time.Second, func(here, _ *host) { here.KillLibvirt() })
		}
	})
}

func TestAHostIsCutOffAtEachStepOfAHandOver(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db")
		for _, at := range preCopySteps {
			interrupt(c, db, at, 40*time.Second, func(here, _ *host) { c.Isolate(here.Name) })
		}
	})
}

func TestTheLeaderIsKilledAtEachStepOfAHandOver(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		db := c.Boot("db")
		for _, at := range preCopySteps {
			leader := c.Leader()
			expect(c, "moved after a kill at "+string(at.point), interrupt(c, db, at, 0, func(_, _ *host) { leader.Kill() }), true)
		}
	})
}

func TestASourceThatHearsNoVerdictKeepsTheGuestPaused(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db")
		source := db.RunsOn()
		target := c.HostOtherThan(source)
		target.At(inprocess.Before(handover.Finish), func() { c.Isolate(target.Name) })
		migration := db.Migrate(target)
		migration.AwaitPhase(unresolved)

		time.Sleep(2 * time.Minute)
		expect(c, "the phase while the target is cut off", migration.Status().GetPhase(), unresolved)
		expect(c, "the copies", len(db.Copies()), 2)
		expectUndisturbed(c, db, target)

		c.Heal()
		migration.AwaitPhase(succeeded)
		c.AwaitRest()
	})
}

func TestHostsThatCannotReachEachOtherSettleThroughTheLeader(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db")
		source := db.RunsOn()
		target := c.HostOtherThan(source)
		target.At(inprocess.Before(handover.Finish), func() { c.Cut(source.Name, target.Name) })
		db.Migrate(target).AwaitPhase(succeeded)
		c.AwaitRest()
		expectUndisturbed(c, db, target)
	})
}

func TestAGuestStartsColdIfItsTargetDiesWithoutAVerdict(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db", inprocess.HighlyAvailable)
		target := c.HostOtherThan(db.RunsOn())
		target.At(inprocess.Before(handover.Resume), target.PowerOff)
		db.Migrate(target).AwaitPhase(failed)
		db.AwaitRunning()
		expect(c, "the boots", db.Boots(), 2)
		c.Repair()
		c.AwaitRest()
	})
}

func TestATargetThatHasLostItsJournalDoesNotRefuseAGuestThatRan(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db")
		source := db.RunsOn()
		target := c.HostOtherThan(source)
		target.At(inprocess.Before(handover.Finish), func() { c.Isolate(target.Name) })
		reached := target.At(inprocess.BeforeRecording(handover.Arrived), target.LoseJournal)
		migration := db.Migrate(target)
		c.Await("the guest has run on the target", reached)

		c.Repair()
		migration.AwaitPhase(succeeded)
		c.AwaitRest()
		expectUndisturbed(c, db, target)
	})
}

func TestADrainEmptiesAHostThoughTheLeaderDies(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		drained := c.Hosts[0]
		guests := []*vm{c.Boot("a"), c.Boot("b", inprocess.LocalDisk), c.Boot("c"), c.Boot("d")}
		for _, guest := range guests {
			if guest.RunsOn() != drained {
				guest.Migrate(drained).AwaitPhase(succeeded)
			}
		}
		c.AwaitRest()

		reached := drained.At(inprocess.Before(handover.AskFinish), c.Leader().Kill)
		c.Check(drained.Drain(c.Context(), false))
		c.Await("the leader is killed", reached)
		c.Await("the drain has succeeded", func() bool { return drainPhase(c) == droverv1.JobPhase_JOB_PHASE_SUCCEEDED })
		c.AwaitRest()
		for _, guest := range guests {
			expect(c, guest.Name+" runs elsewhere", guest.RunsOn() != nil && guest.RunsOn() != drained, true)
			expect(c, "the boots of "+guest.Name, guest.Boots(), 1)
		}
	})
}

func drainPhase(c *cluster) droverv1.JobPhase {
	drains, err := client.All[*droverv1.Drain](c.Context(), c.Admin)
	c.Check(err)
	expect(c, "the number of drains", len(drains), 1)
	return drains[0].GetStatus().GetPhase()
}
