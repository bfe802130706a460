package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
)

// webStatus is the record from which a libvirtd that starts learns of the guest's drives.
const webStatus = "/run/libvirt/qemu/web.xml"

// A kill seldom falls between QEMU's part of a snapshot and libvirt's record of it, so this makes what such a kill leaves.
func TestLibvirtdDiesWithinASnapshot(t *testing.T) {
	c := up(t, hooked())
	web := c.newScribe("web", lab.Pool, "qcow2")

	c.part("QEMU has opened the new head", func(c cluster) {
		taken := c.scribbling(web, func() { c.succeeded(c.interrupt("snapshot create web one", "freeze", death{inflict: openTheHead})) })
		c.copyIsFrom(taken, "clone web copy --snapshot one")
		c.scribbling(web, func() { c.drover("snapshot delete web one") })
		c.onlyTheDiskIsLeft()
	})

	c.part("the guest writes to the new heads", func(c cluster) {
		below := c.snapshot(web, "below")
		c.backUp(web, "first backup")
		c.drover("disk attach web lab/second.raw --size 1Mi")
		second := web.OnDisk("vdb")
		c.awaitDiskSize(second, 1)
		taken := c.scribbling(web, func() {
			c.forgetSnapshot("a", "two", func() { c.check(second.WriteDisk(c.ctx(), 0, []byte("meanwhile"))) })
		})
		c.livesOn(web.boot, "a")
		c.backUp(web, "")

		c.scribbling(web, func() { c.drover("migrate web") }) // to a QEMU that has only what is in the pool
		if got, err := second.ReadDisk(c.ctx(), 0, 9); err != nil || string(got) != "meanwhile" {
			c.Errorf("the second disk holds %q, %v", got, err)
		}
		c.revert(web, "two", taken)
		c.copyIsFrom(below, "clone web copy --snapshot below")
	})
}

// openTheHead has QEMU open the only layer in the pool under the name that libvirt will give next, and kills the agent.
func openTheHead(c cluster, release func()) {
	head := c.on("a", "sh", "-c", `ls "$(virsh domblklist web | awk '/vda/ { print $2 }')"@*.qcow2`)
	last, err := strconv.Atoi(regexp.MustCompile(`<nodename index='(\d+)'`).FindStringSubmatch(c.on("a", "cat", webStatus))[1])
	c.check(err)
	const add = `{"execute": "blockdev-add", "arguments": {"driver": "file", "node-name": "libvirt-%d-storage", "filename": %q}}`
	c.contains(c.virsh("a", "qemu-monitor-command", "web", fmt.Sprintf(add, last+1, head)), `"return"`)
	killing(lab.Agent("a"))(c, release)
}

// forgetSnapshot takes a snapshot of web, whose first attempt ends with a libvirtd that does not know of the switch.
func (c cluster) forgetSnapshot(host, name string, meanwhile func()) {
	c.Helper()
	c.on(host, "cp", webStatus, "/run/web-before")
	wait, release := c.heldAt(host, "frozen", "snapshot create web "+name)
	c.kill(lab.Agent(host))
	c.kill(lab.Libvirtd(host))
	release()
	c.on(host, "mv", "/run/web-before", webStatus)
	meanwhile()
	c.revive(lab.Libvirtd(host))
	c.revive(lab.Agent(host))
	c.succeeded(wait())
}
