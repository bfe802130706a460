package inprocess_test

import (
	"testing"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/integration/inprocess"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestARestoredClusterLooksBeforeItActs(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		moved, waiting := c.Boot("moved"), c.Boot("waiting", inprocess.HighlyAvailable)
		dead := waiting.RunsOn()
		snapshot := c.Save()
		target := c.HostOtherThan(moved.RunsOn(), dead)
		moved.Migrate(target).AwaitPhase(succeeded)
		newer := c.Boot("newer")
		newersHost := newer.RunsOn()
		c.AwaitRest()

		c.Check(c.Restore(c.Context(), snapshot))
		dead.PowerOff()
		_, err := c.Admin.Hosts.Fence(c.Context(), &droverv1.FenceRequest{Host: dead.Name})
		c.Check(err)
		time.Sleep(time.Minute)
		expect(c, "the copies of the fenced host's guest before the operator confirms", len(waiting.Copies()), 0)

		c.Check(c.Confirm(c.Context()))
		waiting.AwaitRunning()
		c.Repair()
		c.AwaitRest()
		expectUndisturbed(c, moved, target)
		expectUndisturbed(c, newer, newersHost)
		expect(c, "the host on record for a VM newer than the snapshot", newer.Stored().GetStatus().GetHost(), newersHost.Name)
	})
}

func TestARestoreSettlesAHandOverThatItsSnapshotDoesNotKnow(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db")
		snapshot := c.Save()
		source := db.RunsOn()
		target := c.HostOtherThan(source)
		target.At(inprocess.Before(handover.Finish), func() { c.Isolate(target.Name) })
		db.Migrate(target).AwaitPhase(unresolved)

		c.Check(c.Restore(c.Context(), snapshot))
		time.Sleep(time.Minute)
		expectRefused(c, "confirming while a host has not answered", c.Confirm(c.Context()))

		c.Heal()
		c.Await("the restore is confirmed", func() bool { return c.Confirm(c.Context()) == nil })
		c.AwaitRest()
		expectUndisturbed(c, db, target)
	})
}

// A follower first passes the file to the dead leader. In some of the rounds it then wins the election, and restores the file itself.
func TestARestoreOutlastsAnElection(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		guest := c.Boot("guest")
		host := guest.RunsOn()
		snapshot := c.Save()
		for range 6 {
			c.Leader().Kill()
			c.Check(c.Restore(c.Context(), snapshot))
			c.Repair()
			time.Sleep(time.Minute)
			c.Check(c.Confirm(c.Context()))
			c.AwaitRest()
		}
		expectUndisturbed(c, guest, host)
	})
}
