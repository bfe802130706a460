package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c cluster) snapshot(s *scribe, name string) span {
	c.Helper()
	return c.scribbling(s, func() { c.drover("snapshot create %s %s", s.name, name) })
}

func (c cluster) revert(s *scribe, name string, taken span) {
	c.Helper()
	c.drover("snapshot revert %s %s --yes", s.name, name)
	c.rebooted(s)
	c.findsOnItsDisk(s, taken)
}

func TestSnapshots(t *testing.T) {
	c := up(t, pair())
	web := c.newScribe("web", lab.LocalPool, "raw")
	var one, two, three span

	c.part("they go with a VM's local disks", func(c cluster) {
		one = c.snapshot(web, "one")
		c.drover("disk attach web local/data.qcow2 --size 8Mi --format qcow2")
		c.scribbling(web, func() { c.drover("migrate web") })
		two, three = c.snapshot(web, "two"), c.snapshot(web, "three")
		c.failed(c.try("snapshot create web two"), 1, "already")
		c.failed(c.try("disk detach web vdb"), 1, "snapshot two")
		c.scribbling(web, func() { c.drover("migrate web") })
		c.livesOn(web.boot, "a")
		c.contains(c.drover("snapshot list web"), "one", "two", "three")
	})
	c.part("a revert keeps every snapshot, and a deletion changes no other", func(c cluster) {
		c.failed(c.try("snapshot revert web two"), 1, "--yes")
		c.revert(web, "two", two)
		c.scribbling(web, func() { c.drover("snapshot delete web one") })
		c.failed(c.try("snapshot revert web one --yes"), 1, "no snapshot")
		c.scribbling(web, func() { c.drover("disk move web vda lab") })
		c.copyIsFrom(three, "clone web copy --snapshot three")
		one = c.snapshot(web, "one")
		c.scribbling(web, func() { c.drover("snapshot delete web two") })
		c.scribbling(web, func() { c.drover("migrate web") })
		c.copyIsFrom(one, "clone web copy --snapshot one")
	})
	c.part("a clone of a running guest has an identity of its own", func(c cluster) {
		cloned := c.scribbling(web, func() { c.drover("clone web copy --pool lab") })
		original, clone := c.vm("web"), c.vm("copy")
		if original.GetMetadata().GetUid() == clone.GetMetadata().GetUid() ||
			original.GetSpec().GetInterfaces()[0].GetMac() == clone.GetSpec().GetInterfaces()[0].GetMac() {
			c.Errorf("the clone is %v", clone)
		}
		c.takeCopy(cloned, "the clone")
	})
	c.part("a stopped VM moves with them, and deleting all leaves plain files", func(c cluster) {
		c.drover("stop web --wait")
		c.drover("migrate web")
		c.drover("snapshot revert web three --yes")
		c.drover("snapshot create web cold")
		c.drover("snapshot delete web three")
		c.drover("start web --wait")
		c.rebooted(web)
		c.findsOnItsDisk(web, three)
		c.scribbling(web, func() { c.drover("snapshot delete web --all") })
		c.livesOn(web.boot, "a")
		c.settled()
		c.holds("a:data.qcow2")
		c.sharedHolds("web.img")
	})
	c.part("a merge through virsh is followed, and a deleted VM leaves whole files", func(c cluster) {
		c.snapshot(web, "lower")
		upper := c.snapshot(web, "upper")
		middle := sharedPool + "/web.img@" + c.vm("web").GetStatus().GetStorage().GetSnapshots()[0].GetId() + ".qcow2"
		c.scribbling(web, func() { c.virsh("a", "blockcommit", "web", "vda", "--top", middle, "--wait") })
		c.eventually("the loss is known", func() bool { return strings.Contains(c.drover("snapshot list web"), "not whole") })
		c.failed(c.try("snapshot revert web lower --yes"), 1, "merged through libvirt")
		c.copyIsFrom(upper, "clone web copy --snapshot upper")
		c.scribbling(web, func() { c.virsh("a", "blockcommit", "web", "vda", "--active", "--pivot", "--wait") })
		c.eventually("both are lost", func() bool { return strings.Count(c.drover("snapshot list web"), "not whole") == 2 })
		c.awaitNoConditions("web")
		c.snapshot(web, "last")
		c.drover("delete vm web")
		c.sharedHolds("web.img")
		c.isFrom(web.now(), "the volume", c.readImage(filepath.Join(c.lab.PoolDir(), "web.img"), "raw"))
	})
	c.part("a pull through virsh loses nothing", func(c cluster) {
		db := c.newScribe("db", lab.Pool, "raw")
		taken := c.snapshot(db, "one")
		c.scribbling(db, func() { c.virsh("a", "blockpull", "db", "vda", "--wait") })
		c.copyIsFrom(taken, "clone db copy --snapshot one")
		c.drover("snapshot delete db one")
		c.drover("stop db --wait")
		c.drover("start db --wait")
		c.rebooted(db)
		c.findsOnItsDisk(db, db.now())
		c.drover("delete vm db --disks")
		c.sharedHolds("web.img")
	})
	c.part("UEFI variables are in a snapshot", func(c cluster) {
		vm := c.firmwareOnlyWith("efi", "powerState: Stopped, disks: [{pool: lab, volume: efi.raw, size: 8Mi}]")
		vm.Spec.Boot = &droverv1.Boot{Firmware: droverv1.Firmware_FIRMWARE_UEFI}
		c.succeeded(c.tryApply(vm))
		c.drover("start efi --wait")
		c.drover("stop efi --force --wait")
		variables, kept := filepath.Join(c.lab.PoolDir(), "efi.raw.nvram"), filepath.Join(c.TempDir(), "variables")
		c.run("cp", variables, kept)
		c.drover("snapshot create efi before")
		c.check(os.WriteFile(variables, content(0, 0), 0o600))
		c.drover("snapshot revert efi before --yes")
		c.run("cmp", variables, kept)
		c.drover("clone efi twin")
		c.run("cmp", filepath.Join(c.lab.PoolDir(), "twin.raw.nvram"), kept)
		c.drover("start efi twin --wait")
		c.drover("snapshot create twin running")
	})
}
