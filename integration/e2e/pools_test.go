package e2e

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/guest"
	"github.com/drover-kvm/drover/pkg/cpu"
)

func (c cluster) exists(path string) bool {
	c.Helper()
	_, err := os.Stat(path)
	if !errors.Is(err, fs.ErrNotExist) {
		c.check(err)
	}
	return err == nil
}

func TestAPoolThatIsNotMounted(t *testing.T) {
	c := up(t, pair())
	// An empty directory over the pool is what a host sees of a mount point whose storage is missing.
	bare := c.TempDir()
	unmount := func(c cluster) { c.on("a", "mount", "--bind", bare, sharedPool) }
	onA := func(c cluster, name string) {
		c.succeeded(c.tryApply(c.firmwareOnlyWith(name,
			"nodeSelector: {kubernetes.io/hostname: a}, disks: [{pool: lab, volume: %s.raw, size: 8Mi}]",
			name)))
	}
	unused := func(c cluster, name string) {
		c.Helper()
		c.awaitStatus("PoolGone a/lab")
		c.awaitStatus("VMPending " + name)
		c.isOff(name)
		if written := c.on("a", "ls", "-A", sharedPool); written != "" {
			c.Fatalf("the mount point holds %s", written)
		}
	}

	c.part("is not written to, even before the agent's next look", func(c cluster) {
		unmount(c)
		onA(c, "early")
		unused(c, "early")
		c.contains(c.drover("describe host a"), "is it mounted?")
	})

	c.part("nor by an agent that starts without it", func(c cluster) {
		c.kill(lab.Agent("a"))
		c.revive(lab.Agent("a"))
		unused(c, "early")
	})

	c.part("is used again once it is back", func(c cluster) {
		c.on("a", "umount", sharedPool)
		c.await("early", "Running")
		c.runsOn("early", "a")
		if !c.exists(filepath.Join(c.lab.PoolDir(), "early.raw")) {
			c.Error("the disk is not in the pool")
		}
		c.drover("stop early --wait")
	})

	c.part("can be accepted as new storage, which the VMs of the old do not boot from", func(c cluster) {
		unmount(c)
		onA(c, "late")
		unused(c, "late")
		c.drover("start early")
		c.contains(c.drover("pool accept a lab"), "has the ID")
		c.contains(c.drover("pool accept a lab -o json"), `"id": "`)
		c.await("late", "Running")
		c.awaitStatus("VMPending early")
		c.isOff("early")
		if got := strings.Fields(c.on("a", "ls", bare)); len(got) != 1 || got[0] != "late.raw" {
			c.Errorf("the new storage holds %v", got)
		}
	})
}

func TestNothingIsLostOrLeftBehind(t *testing.T) {
	c := up(t, pair())

	// These are made first, as an agent takes some seconds to come across them.
	abandoned := []string{filepath.Join(c.lab.PoolDir(), ".drover-new-locked-1"), filepath.Join(c.lab.LocalPoolDir("b"), ".drover-new-2")}
	recent := filepath.Join(c.lab.PoolDir(), ".drover-new-3")
	locked := filepath.Join(c.lab.PoolDir(), ".drover-new-locked-4")
	c.check(os.WriteFile(recent, nil, 0o600))
	// It is locked before it has a draft's name, so that no agent finds it unlocked.
	c.check(os.WriteFile(filepath.Join(c.lab.PoolDir(), "next"), nil, 0o600))
	defer c.lockImage(filepath.Join(c.lab.PoolDir(), "next"))()
	c.check(os.Rename(filepath.Join(c.lab.PoolDir(), "next"), locked))
	for _, draft := range abandoned {
		c.check(os.WriteFile(draft, nil, 0o600))
		c.check(os.Chtimes(draft, time.Time{}, time.Now().Add(-time.Hour)))
	}

	c.part("a new VM does not show the console of a deleted one", func(c cluster) {
		c.boot("web", cpu.Baseline, "a")
		c.eventually("the guest has written to its console", func() bool {
			return strings.Contains(c.drover("console web --log"), guest.ReadyMessage)
		})
		c.drover("delete vm web")
		c.place(firmwareOnly("web", false), "a")
		running := c.drover("console web --log")
		c.drover("stop web --wait")
		if log := running + c.drover("console web --log"); strings.Contains(log, guest.ReadyMessage) {
			c.Errorf("the new VM shows:\n%s", log)
		}
		c.drover("delete vm web")
	})

	withDisk := func(c cluster, pool, size string) result {
		return c.tryApply(c.firmwareOnlyWith("crm", "powerState: Stopped, disks: [{pool: %s, volume: crm.raw, size: %s}]", pool, size))
	}
	shared := filepath.Join(c.lab.PoolDir(), "crm.raw")
	local := filepath.Join(c.lab.LocalPoolDir("a"), "crm.raw")

	c.part("a size that the volume has been given by hand is accepted", func(c cluster) {
		c.place(c.firmwareOnlyWith("crm", "disks: [{pool: lab, volume: crm.raw, size: 8Mi}]"), "a")
		c.drover("stop crm --wait")
		c.check(os.WriteFile(shared, append([]byte("precious"), make([]byte, 8<<20-8)...), 0o600))
		c.check(os.Truncate(shared, 16<<20))
		c.succeeded(withDisk(c, lab.Pool, "8Mi"))
		c.failed(withDisk(c, lab.Pool, "12Mi"), 2, "cannot shrink")
		c.succeeded(withDisk(c, lab.Pool, "16Mi"))
	})

	c.part("so is a pool that it has been copied to, and the VM then boots there", func(c cluster) {
		c.run("cp", shared, local)
		c.succeeded(withDisk(c, lab.LocalPool, "16Mi"))
		c.drover("start crm --wait")
		c.contains(c.virsh("a", "domblklist", "crm"), localPool("a")+"/crm.raw")
		c.drover("stop crm --wait")
		c.run("cmp", shared, local)
	})

	c.part("drafts that a crash has left are removed, and those in use are not", func(c cluster) {
		c.eventually("the abandoned drafts are gone", func() bool { return !c.exists(abandoned[0]) && !c.exists(abandoned[1]) })
		if !c.exists(recent) || !c.exists(locked) {
			c.Error("a draft that may be in use has been removed")
		}
	})

	c.part("a host with the only copy of a stopped VM's disk is not deleted", func(c cluster) {
		c.contains(c.drover("drain a --yes"), "--move-stopped: crm")
		c.failed(c.try("delete host a"), 1, "the only copy of the disks of crm", "--force")
		c.holds("a:crm.raw")
	})

	c.part("until a drain has moved the disk", func(c cluster) {
		c.drover("drain a --yes --move-stopped")
		c.holds("b:crm.raw")
		c.run("cmp", shared, filepath.Join(c.lab.LocalPoolDir("b"), "crm.raw"))
		c.kill(lab.Agent("a"))
		c.drover("delete host a")
		c.drover("start crm --wait")
		c.runsOn("crm", "b")
	})

	c.part("or the deletion is forced, which leaves the disk alone", func(c cluster) {
		c.drover("stop crm --wait")
		c.kill(lab.Agent("b"))
		c.failed(c.try("delete host b"), 1, "--force")
		c.drover("delete host b --force")
		c.holds("b:crm.raw")
	})
}
