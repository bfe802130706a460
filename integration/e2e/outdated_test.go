package e2e

import (
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
)

func TestARisingBaseline(t *testing.T) {
	c := up(t, lab.Options{})
	var guests []boot
	for _, name := range []string{"web-1", "web-2"} {
		vm := c.guestWith(name, "")
		vm.Metadata.Labels = map[string]string{"app": "web"}
		c.place(vm, "mid")
		guests = append(guests, c.awaitGuest(name))
	}
	db := c.boot("db", cpu.HostModel, "new")
	hasAVX2 := func(b boot) bool {
		has, err := b.AVX2(c.ctx())
		c.check(err)
		return has
	}

	c.part("guests that have just booted are not behind", func(c cluster) {
		if listing := c.drover("get vms"); strings.Contains(listing, "OUTDATED") || hasAVX2(guests[0]) {
			c.Errorf("got:\n%s", listing)
		}
		c.contains(c.drover("restart --all --outdated"), "nothing to restart")
		c.contains(c.drover("mobility --to old"), "\ndb ", "avx2")
	})

	c.part("once the old host is retired, they are", func(c cluster) {
		c.kill(lab.Agent("old"))
		c.drover("delete host old")
		c.contains(c.drover("get vms"), "OUTDATED", "-features")
		c.contains(c.drover("mobility"), "web-1 and web-2: a restart brings the CPU features", "avx2")
		c.contains(c.drover("describe vm web-1"), "a restart brings")
	})

	c.part("a restart of them outlives its leader, and leaves the others alone", func(c cluster) {
		restart := c.begin(nil, "drover", "restart", "-l", "app=web", "--outdated", "--settle", "3s")
		c.eventually("the first has booted again", func() bool { return c.vm("web-1").GetStatus().GetHostGeneration() > 1 })
		c.kill(lab.Leader())
		c.contains(c.succeeded(restart()), "succeeded: 2 VMs restarted")
		for _, before := range guests {
			if after := c.awaitGuest(before.name); after.id == before.id || !hasAVX2(after) {
				c.Errorf("%s has not booted again with AVX2", before.name)
			}
		}
		c.livesOn(db, "new")
		c.contains(c.drover("restart --all --outdated"), "nothing to restart")
		c.contains(c.drover("get rollingrestarts"), "Succeeded", "2/2")
	})
}
