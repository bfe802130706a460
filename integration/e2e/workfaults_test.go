package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
)

// diskWork is a command, the points at which an agent can be held during it, and a check of what it has done.
type diskWork struct {
	name    string
	points  []string
	prepare func(c cluster, s *scribe) (command string, check func(during span, succeeded bool))
}

func otherPool(c cluster) string {
	return map[string]string{lab.Pool: lab.LocalPool, lab.LocalPool: lab.Pool}[c.vm("web").GetSpec().GetDisks()[0].GetPool()]
}

var diskWorks = []diskWork{
	{"move", []string{"pivot", "pivoted", "committed"}, func(c cluster, _ *scribe) (string, func(span, bool)) {
		to := otherPool(c)
		return "disk move web vda " + to, func(_ span, succeeded bool) {
			if moved := otherPool(c) != to; succeeded && !moved {
				c.Error("the disk has not moved")
			}
		}
	}},
	{"snapshot", []string{"freeze", "frozen", "committed"}, func(c cluster, _ *scribe) (string, func(span, bool)) {
		return "snapshot create web taken", func(during span, succeeded bool) {
			if succeeded {
				c.copyIsFrom(during, "clone web copy --snapshot taken")
				c.drover("snapshot delete web taken")
			}
		}
	}},
	{"merge", []string{"merged", "pivot", "pivoted"}, func(c cluster, s *scribe) (string, func(span, bool)) {
		c.snapshot(s, "one")
		c.snapshot(s, "two")
		return "snapshot delete web --all", func(_ span, succeeded bool) {
			if !succeeded {
				c.drover("snapshot delete web --all")
			}
		}
	}},
	{"clone", []string{"frozen", "commit", "pivoted"}, func(c cluster, _ *scribe) (string, func(span, bool)) {
		return "clone web copy --pool lab", func(during span, succeeded bool) {
			if succeeded {
				c.takeCopy(during, "the clone")
			}
		}
	}},
	{"backup", []string{"copying", "commit", "committed"}, func(c cluster, s *scribe) (string, func(span, bool)) {
		return "backup create web --pool lab --name held", func(during span, succeeded bool) {
			if succeeded {
				c.copyIsFrom(during, "backup restore held --as copy")
			}
			// Whether or not this one is based on the other, it has to be exact.
			next := c.scribbling(s, func() { c.drover("backup create web --pool lab --name next") })
			c.isFrom(next, "the next backup", c.readImage(c.backupFile("next", "vda.qcow2"), "qcow2"))
			c.drover("delete backup next held")
		}
	}},
}

// death ends a process, and brings back what will not come back by itself. Work survives those that spare the guest.
type death struct {
	name        string
	sparesGuest bool
	inflict     func(c cluster, release func())
}

func killing(target lab.Target) func(cluster, func()) {
	return func(c cluster, release func()) {
		c.kill(target)
		release()
		c.revive(target)
	}
}

var deaths = []death{
	{"the agent", true, killing(lab.Agent("a"))},
	{"libvirtd", true, killing(lab.Libvirtd("a"))},
	{"QEMU", false, func(c cluster, release func()) {
		c.signalQEMU("a", "web", "KILL")
		release()
	}},
	{"the leader", true, killing(lab.Leader())},
	{"the host", false, killing(lab.WholeHost("a"))},
}

// TestEveryFaultDuringWorkOnDisks tries each kind of work with one death at one point, and with -all-faults with each at each.
func TestEveryFaultDuringWorkOnDisks(t *testing.T) {
	if !*allFaults {
		c := up(t, hooked())
		web := c.newScribe("web", lab.Pool, "qcow2")
		for i, work := range diskWorks {
			c.dieDuring(web, work, work.points[1], deaths[i%3])
		}
		c.dieDuringRevert(web, deaths[0])
		c.loseTheDomain(web)
		return
	}
	t.Parallel()
	for _, how := range deaths {
		t.Run(how.name, func(t *testing.T) {
			c := up(t, hooked())
			web := c.newScribe("web", lab.Pool, "qcow2")
			c.drover("cordon b")
			for _, work := range diskWorks {
				for _, point := range work.points {
					c.dieDuring(web, work, point, how)
				}
			}
			if how.name != "QEMU" {
				c.dieDuringRevert(web, how)
			}
		})
	}
}

func hooked() lab.Options { return lab.Options{Hosts: pair().Hosts, Coordinators: 1, Hooks: true} }

// heldAt begins a command, and returns once a host's agent has stopped at a point of the work.
func (c cluster) heldAt(host, point, command string) (wait func() result, release func()) {
	c.Helper()
	hold, err := c.lab.Hold(host, "work-"+point)
	c.check(err)
	wait = c.begin(nil, "drover", strings.Fields(command)...)
	c.eventually("the agent has come to "+point, hold.Reached)
	return wait, func() { c.check(hold.Release()) }
}

// interrupt runs a command, and inflicts a death once the agent of a has come to a point.
func (c cluster) interrupt(command, point string, how death) result {
	c.Helper()
	wait, release := c.heldAt("a", point, command)
	how.inflict(c, release)
	return wait()
}

func (c cluster) dieDuring(web *scribe, work diskWork, point string, how death) {
	c.part(fmt.Sprintf("%s dies at %s of a %s", how.name, point, work.name), func(c cluster) {
		if !how.sparesGuest { // so that it does not wait ever longer to start it again
			c.drover("stop web --force --wait")
			c.drover("start web --wait")
			c.rebooted(web)
		}
		command, check := work.prepare(c, web)
		var ended result
		during := c.scribbling(web, func() { ended = c.interrupt(command, point, how) })
		c.awaitWebIdle()
		if how.sparesGuest {
			c.succeeded(ended)
		} else {
			c.rebooted(web)
		}
		check(during, ended.status == 0)
		c.livesOn(web.boot, "a")
		c.findsOnItsDisk(web, web.now())
		c.onlyTheDiskIsLeft()
	})
}

func (c cluster) dieDuringRevert(web *scribe, how death) {
	c.part(how.name+" dies between the disks of a revert", func(c cluster) {
		c.drover("cordon b")
		c.drover("disk attach web lab/first.raw --size 1Mi")
		taken := c.snapshot(web, "one")
		c.scribbling(web, func() { c.awaitDiskSize(web.OnDisk("vdb"), 1) })
		c.check(web.OnDisk("vdb").WriteDisk(c.ctx(), 0, []byte("later")))
		c.succeeded(c.interrupt("snapshot revert web one --yes", "reverted", how))
		c.rebooted(web)
		c.findsOnItsDisk(web, taken)
		if got, err := web.OnDisk("vdb").ReadDisk(c.ctx(), 0, 5); err != nil || string(got) == "later" {
			c.Errorf("the second disk holds %q, %v", got, err)
		}
	})
}

// loseTheDomain does on purpose what a libvirtd does by chance if it dies as a block job ends.
func (c cluster) loseTheDomain(web *scribe) {
	c.part("a QEMU that libvirt has forgotten is not started a second time", func(c cluster) {
		c.drover("uncordon b")
		c.kill(lab.Libvirtd("a"))
		c.on("a", "sed", "-i", "s/<disk /<mirror /", webStatus)
		c.revive(lab.Libvirtd("a"))
		c.eventually("Drover says so", func() bool { return strings.Contains(c.drover("describe vm web"), "lost track of the guest's QEMU") })
		c.scribbling(web, func() { c.failed(c.try("wait vm web --for Pending --timeout 3s"), 1) })
		if copies := c.copies("web"); copies != "" {
			c.Fatalf("virsh shows %q", copies)
		}
		c.signalQEMU("a", "web", "KILL")
		c.eventually("it runs again", func() bool { return strings.HasSuffix(c.copies("web"), ":running") })
		c.rebooted(web)
		c.findsOnItsDisk(web, web.now())
	})
}

// onlyTheDiskIsLeft checks that the pools have web's one file, and that libvirt has nothing of any work.
func (c cluster) onlyTheDiskIsLeft() {
	c.Helper()
	host, volume := c.vm("web").GetStatus().GetHost(), "web.img"
	if otherPool(c) == lab.Pool {
		c.holds(host + ":" + volume)
		c.sharedHolds("")
	} else {
		c.holds("")
		c.sharedHolds(volume)
	}
	if left := c.virsh(host, "checkpoint-list", "web", "--name") + c.virsh(host, "snapshot-list", "web", "--name"); left != "" {
		c.Errorf("libvirt has %s", left)
	}
	c.awaitNoConditions("web")
}

func TestAFullPoolDuringWorkOnDisks(t *testing.T) {
	c := up(t, hooked())
	c.shrinkLocalPool("a", "48m")
	web := c.newScribe("web", lab.Pool, "qcow2")
	c.check(web.WriteDisk(c.ctx(), blocks*blockSize, []byte(strings.Repeat("data", 2<<20))))
	backup := c.backUp(web, "first backup")
	filler := filepath.Join(localPool("a"), "filler")
	fill := func(c cluster) { c.on("a", "sh", "-c", `cat /dev/zero >"$0"; true`, filler) }
	refused := func(c cluster, r result) {
		c.Helper()
		c.failed(r, 1, "pool local")
		c.awaitWebIdle()
		c.on("a", "rm", filler)
		c.livesOn(web.boot, "a")
	}

	for _, command := range []string{
		"disk move web vda local", "clone web copy --pool local", "backup create web --pool local",
		"backup restore " + backup.name() + " --as copy --pool local --host a",
	} {
		c.part(command, func(c cluster) {
			c.scribbling(web, func() {
				fill(c)
				refused(c, c.try("%s", command))
				c.eventually("there is no copy", func() bool { return c.try("get vm copy").status != 0 })
				if strings.HasPrefix(command, "backup create") { // QEMU copies so small a disk before a limit takes hold
					running, release := c.heldAt("a", "planned", command)
					fill(c)
					c.on("a", "truncate", "--size", "-4M", filler)
					release()
					refused(c, running())
					return
				}
				running := c.begin(nil, "drover", strings.Fields(command+" --bandwidth 1Mi")...)
				c.eventually("it has begun to write", func() bool {
					return c.on("a", "find", localPool("a"), "-type", "f", "-size", "+500k") != ""
				})
				fill(c)
				refused(c, running())
			})
			c.eventually("there is no copy", func() bool { return c.try("get vm copy").status != 0 })
			c.on("a", "rm", "-df", localPool("a")+"/drover-backups")
			c.onlyTheDiskIsLeft()
		})
	}
	c.part("snapshots", func(c cluster) {
		c.drover("disk move web vda local")
		taken := c.snapshot(web, "one")
		c.scribbling(web, func() {})
		// The guest does not write meanwhile, as a full pool would pause it whatever Drover does.
		for _, command := range []string{"snapshot create web two", "disk attach web local/new.qcow2 --size 1Mi --format qcow2"} {
			fill(c)
			refused(c, c.try("%s", command))
		}
		fill(c)
		c.failed(c.try("snapshot revert web one --yes"), 1, "pool local")
		c.on("a", "rm", filler)
		c.rebooted(web)
		c.findsOnItsDisk(web, web.now())
		c.copyIsFrom(taken, "clone web copy --snapshot one")
		fill(c)
		refused(c, c.try("snapshot delete web one"))
		c.drover("snapshot delete web one")
		c.findsOnItsDisk(web, web.now())
		c.onlyTheDiskIsLeft()
	})
}
