package inprocess_test

import (
	"slices"
	"testing"
	"time"

	"github.com/drover-kvm/drover/agent/rehearsal"
	"github.com/drover-kvm/drover/integration/inprocess"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	passed        = droverv1.RehearsalPhase_REHEARSAL_PHASE_PASSED
	spokeAgainst  = droverv1.RehearsalPhase_REHEARSAL_PHASE_FAILED
	inconclusive  = droverv1.RehearsalPhase_REHEARSAL_PHASE_INCONCLUSIVE
	rehearsalName = "the rehearsal"
)

var rehearsalSteps = []step{
	{point: inprocess.Point(rehearsal.Offered)},
	{onTarget: true, point: inprocess.Point(rehearsal.Prepared)},
	{point: inprocess.Point(rehearsal.CanaryBooted)},
	{onTarget: true, point: inprocess.Point(rehearsal.CanaryAwaited)},
	{point: inprocess.Point(rehearsal.CanarySent)},
	{onTarget: true, point: inprocess.Point(rehearsal.CanaryFinished)},
}

// beginRehearsal returns a function that waits for the end of the rehearsal.
func beginRehearsal(c *cluster, guest *vm, target *host) (await func() *droverv1.RehearsalStatus) {
	c.Helper()
	response, err := c.Admin.Rehearsals.Rehearse(c.Context(), &droverv1.RehearseRequest{Vm: guest.Name, Target: target.Name})
	c.Check(err)
	return func() *droverv1.RehearsalStatus {
		var r *droverv1.Rehearsal
		c.Await("the rehearsal has ended", func() bool {
			r, err = client.Get[*droverv1.Rehearsal](c.Context(), c.Admin, response.GetRehearsal().GetMetadata().GetName())
			return err == nil && object.RehearsalEnded(r)
		})
		return r.GetStatus()
	}
}

func TestARehearsalLeavesTheGuestAndBothHostsAsTheyWere(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db", inprocess.LocalDisk)
		source := db.RunsOn()
		target := c.HostOtherThan(source)
		before := db.Copies()
		prepared := target.At(inprocess.Point(rehearsal.Prepared), func() {
			if !slices.Contains(target.Volumes(), "db") {
				c.Error("the target has not made a copy of the disk")
			}
		})
		status := beginRehearsal(c, db, target)()
		expect(c, rehearsalName, status.GetPhase(), passed)
		expect(c, "the target has prepared", prepared(), true)
		expect(c, "the guest's domains are as before", slices.Equal(db.Copies(), before), true)
		expect(c, "the target has the disk", slices.Contains(target.Volumes(), "db"), false)
		c.AwaitRest()
		for _, alarm := range []string{"Conflict", "PausedByLibvirt"} {
			expect(c, "the events "+alarm, c.Events()[alarm], 0)
		}
		db.Migrate(target).AwaitPhase(succeeded)
	})
}

// Whatever dies, the rehearsal ends, leaves nothing, and does not take the death for a fault of the move.
func TestSomethingDiesAtEachStepOfARehearsal(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(c *cluster, here, peer *host){
		"its agent":        func(_ *cluster, here, _ *host) { here.KillAgent() },
		"the other agent":  func(_ *cluster, _, peer *host) { peer.KillAgent() },
		"its libvirtd":     func(_ *cluster, here, _ *host) { here.KillLibvirt() },
		"the other's":      func(_ *cluster, _, peer *host) { peer.KillLibvirt() },
		"the coordinator":  func(c *cluster, _, _ *host) { c.Coordinators[0].Kill() },
		"its journal, too": func(_ *cluster, here, _ *host) { here.LoseJournal() },
	} {
		subtest(t, name, oneCoordinator, func(c *cluster) {
			traits := []inprocess.Trait{inprocess.LocalDisk}
			if name == "its journal, too" {
				traits = nil // as in a migration, only the journal knows of the copy of a disk
			}
			db := c.Boot("db", traits...)
			source := db.RunsOn()
			target := c.HostOtherThan(source)
			for _, at := range rehearsalSteps {
				here, peer := source, target
				if at.onTarget {
					here, peer = target, source
				}
				reached := here.At(at.point, func() { fault(c, here, peer) })
				await := beginRehearsal(c, db, target)
				c.Await("the rehearsal is at "+string(at.point), reached)
				time.Sleep(time.Second)
				c.Repair()
				if status := await(); status.GetPhase() == spokeAgainst {
					c.Fatalf("a death at %q is held against the move: %s", at.point, status.GetMessage())
				}
				c.AwaitRest()
				expect(c, "the target has the disk", slices.Contains(target.Volumes(), "db"), false)
				expectUndisturbed(c, db, source)
			}
			expect(c, rehearsalName, beginRehearsal(c, db, target)().GetPhase(), passed)
		})
	}
}

func TestAVMThatIsStoppedInItsRehearsalCanStartOnTheTarget(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db")
		source := db.RunsOn()
		target := c.HostOtherThan(source)
		for _, h := range []*host{source, c.HostOtherThan(source, target)} {
			_, err := c.Admin.Hosts.Cordon(c.Context(), &droverv1.CordonRequest{Host: h.Name})
			c.Check(err)
		}
		reached := target.At(inprocess.Point(rehearsal.Prepared), func() { time.Sleep(time.Minute) })
		await := beginRehearsal(c, db, target)
		time.Sleep(5 * time.Second)
		c.Check(db.Stop(c.Context()))
		db.AwaitPhase(stopped)
		c.Check(db.Start(c.Context()))
		expect(c, "the VM's host", db.AwaitRunning(), target)
		expect(c, "the rehearsal had let go first", reached(), true)
		expect(c, rehearsalName, await().GetPhase(), inconclusive)
		c.AwaitRest()
	})
}

func TestAnUnreachableHostIsNotBlamedOnItsTwin(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db")
		source := db.RunsOn()
		target := c.HostOtherThan(source)
		c.Cut(source.Name, target.Name)
		expect(c, "the fault", beginRehearsal(c, db, target)().GetFault(), droverv1.Fault_FAULT_LINK)
		c.Check(source.Drain(c.Context(), false))
		c.Await("the guest is on the twin", func() bool { return db.RunsOn() == c.HostOtherThan(source, target) })
		expect(c, "the migrations that failed", c.Events()["MigrationFailed"], 0)
	})
}

func TestACanaryThatDiesOnArrivalSpeaksAgainstTheStacks(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db")
		target := c.HostOtherThan(db.RunsOn())
		target.SetFate(model.Panics)
		expect(c, "the fault", beginRehearsal(c, db, target)().GetFault(), droverv1.Fault_FAULT_STACKS)
		_, err := c.Admin.VMs.Migrate(c.Context(), &droverv1.MigrateRequest{Vm: db.Name})
		expectRefused(c, "a migration to any twin", err)
		c.AwaitRest()
	})
}

func TestAGuestThatDiesHaltsItsDrainBeforeASecondGoes(t *testing.T) {
	inprocess.Run(t, inprocess.Options{Coordinators: 1, Hosts: 2}, func(c *cluster) {
		source, target := c.Hosts[0], c.Hosts[1]
		_, err := c.Admin.Hosts.Cordon(c.Context(), &droverv1.CordonRequest{Host: target.Name})
		c.Check(err)
		guests := []*vm{c.Boot("x"), c.Boot("y"), c.Boot("z")}
		_, err = c.Admin.Hosts.Uncordon(c.Context(), &droverv1.UncordonRequest{Host: target.Name})
		c.Check(err)
		target.SetFate(model.Panics)
		c.Check(source.Drain(c.Context(), true))
		c.Await("the drain has ended", func() bool {
			drain, err := client.Get[*droverv1.Drain](c.Context(), c.Admin, source.Name)
			return err == nil && object.JobEnded(drain)
		})
		expect(c, "the migrations", c.Events()["Migrating"], 1)
		expect(c, "the guests that stayed", len(slices.DeleteFunc(guests, func(g *vm) bool { return g.RunsOn() != source })), 2)
		health, err := c.Admin.Cluster.GetHealth(c.Context(), new(droverv1.GetHealthRequest))
		c.Check(err)
		expect(c, "the most urgent concern", health.GetConcerns()[0].GetReason(), "PairClosed")
	})
}
