package e2e

import (
	"testing"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
)

func TestAPauseOutlastsAnyMigration(t *testing.T) {
	c := up(t, lab.Options{Hosts: pair().Hosts, Coordinators: 1, Hooks: true})
	vm := c.guestManifest("web", cpu.Baseline)
	vm.Spec.Disks[0].Pool = lab.LocalPool
	c.place(vm, "a")
	web := c.awaitGuest("web")
	c.write(web, "before")
	// resumes checks that web has stayed paused, and that it goes on with its disk.
	resumes := func(c cluster, host string) {
		c.Helper()
		c.settled()
		c.shows("web", host+":paused")
		c.awaitCondition("web", "Paused", "")
		c.drover("resume web")
		c.livesOn(web, host)
		c.reads("web", "before")
		c.write(web, "before")
		c.awaitNoConditions("web")
	}
	holdAt := func(c cluster, host, point string) (release func()) {
		c.Helper()
		hold, err := c.lab.Hold(host, point)
		c.check(err)
		c.drover("migrate web --wait=false")
		c.eventually(host+" is about to "+point, hold.Reached)
		return func() { c.check(hold.Release()) }
	}

	c.part("one that fails after all of the memory was sent", func(c cluster) {
		c.drover("pause web")
		release := holdAt(c, "b", string(handover.Finish))
		c.signalQEMU("b", "web", "KILL")
		release()
		c.settled()
		c.awaitCondition("web", "NeedsResume", "")
		c.refusesToMigrate("web", "drover resume")
		resumes(c, "a")
	})

	c.part("one whose target's agent restarts in the hand-over", func(c cluster) {
		c.drover("pause web")
		release := holdAt(c, "b", string(handover.Resume))
		c.kill(lab.Agent("b"))
		release()
		c.revive(lab.Agent("b"))
		resumes(c, "b")
	})

	c.part("one that only a post-copy could finish, which would run the guest", func(c cluster) {
		c.drover("pause web")
		c.slow("b", "a", "16mbit")
		c.failed(c.try("migrate web --allow-post-copy --completion-timeout 4s"), 1, "stays on b")
		resumes(c, "b")
	})
}
