package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
)

// webStatus is the record from which a libvirtd that starts learns of the guest's drives, and olderStatus a copy of it.
const webStatus, olderStatus = "/run/libvirt/qemu/web.xml", "/run/web-before"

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
			c.on("a", "cp", webStatus, olderStatus)
			wait, release := c.heldAt("a", "frozen", "snapshot create web two")
			c.kill(lab.Agent("a"))
			release()
			c.forgetTheSwitch("a")
			c.check(second.WriteDisk(c.ctx(), 0, []byte("meanwhile")))
			c.revive(lab.Agent("a"))
			c.succeeded(wait())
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

// A libvirtd that dies in a pivot either has not recorded that it asked for it, or has not recorded that it is over.
func TestLibvirtdDiesWithinAPivot(t *testing.T) {
	c := up(t, hooked())
	c.drover("cordon b")
	web := c.newScribe("web", lab.Pool, "qcow2")
	c.snapshot(web, "one")
	unasked := func(c cluster) {
		job := regexp.MustCompile(`"id":"([^"]+)"`).FindStringSubmatch(c.monitor(`{"execute": "query-jobs"}`))[1]
		c.monitor(`{"execute": "job-complete", "arguments": {"id": %q}}`, job)
		c.eventually("the job is over", func() bool { return !strings.Contains(c.monitor(`{"execute": "query-jobs"}`), job) })
	}
	unfinished := func(c cluster) {
		c.on("a", "cp", webStatus, olderStatus)
		c.virsh("a", "blockjob", "web", "vda", "--pivot")
		c.forgetTheSwitch("a")
	}
	for _, each := range []struct {
		name, command string
		pivot         func(cluster)
	}{
		{"a move, as it is asked for", "disk move web vda local", unasked},
		{"a move, as it ends", "disk move web vda local", unfinished},
		{"a merge, as it ends", "snapshot delete web one", unfinished},
	} {
		c.part(each.name, func(c cluster) {
			c.scribbling(web, func() {
				wait, release := c.heldAt("a", "pivot", each.command)
				c.kill(lab.Agent("a"))
				release()
				each.pivot(c)
				c.revive(lab.Agent("a"))
				c.eventually("Drover says what to do", func() bool { return strings.Contains(c.drover("describe vm web"), "stop web --force") })
				c.shows("web", "a:paused")
				c.drover("stop web --force --wait")
				c.failed(wait(), 1)
				c.drover("start web --wait")
			})
			c.rebooted(web)
		})
	}
	c.scribbling(web, func() { c.drover("snapshot delete web --all") })
	c.onlyTheDiskIsLeft()
}

// monitor gives web's QEMU on a a command that has to succeed.
func (c cluster) monitor(format string, args ...any) string {
	c.Helper()
	reply := c.virsh("a", "qemu-monitor-command", "web", fmt.Sprintf(format, args...))
	c.contains(reply, `"return"`)
	return reply
}

// openTheHead has QEMU open the only layer in the pool under the name that libvirt will give next, and kills the agent.
func openTheHead(c cluster, release func()) {
	head := c.on("a", "sh", "-c", `ls "$(virsh domblklist web | awk '/vda/ { print $2 }')"@*.qcow2`)
	last, err := strconv.Atoi(regexp.MustCompile(`<nodename index='(\d+)'`).FindStringSubmatch(c.on("a", "cat", webStatus))[1])
	c.check(err)
	const add = `{"execute": "blockdev-add", "arguments": {"driver": "file", "node-name": "libvirt-%d-storage", "filename": %q}}`
	c.monitor(add, last+1, head)
	killing(lab.Agent("a"))(c, release)
}

// forgetTheSwitch restarts a host's libvirtd from the older record of web.
func (c cluster) forgetTheSwitch(host string) {
	c.Helper()
	c.kill(lab.Libvirtd(host))
	c.on(host, "mv", olderStatus, webStatus)
	c.revive(lab.Libvirtd(host))
}

// testUnknownHead has QEMU merge under AppArmor and on NFS, with each release's libvirt.
func (m machines) testUnknownHead() {
	b := m.guestOn(m.portable("web"), bookworm)
	for _, host := range []string{bookworm, trixie} {
		m.installHooks(host)
		m.sh(host, "cp %s %s; touch /run/holds/work-frozen", webStatus, olderStatus)
		wait := m.beginPatiently("snapshot create web %s", host)
		m.until("QEMU has switched", func() bool { return m.on(host, "cat", "/run/holds/work-frozen") != "" })
		m.kill(lab.Agent(host))
		m.on(host, "rm", "/run/holds/work-frozen")
		m.forgetTheSwitch(host)
		m.write(b, "meanwhile on "+host)
		m.revive(lab.Agent(host))
		m.succeeded(wait())
		m.awaitReady(host)
		m.virsh(host, "suspend", "web") // so that the agent has to ask QEMU where the merge has left the drive
		m.succeeded(m.patiently("snapshot delete web %s", host))
		m.virsh(host, "resume", "web")
		m.awaitNoConditions("web")
		m.migrate(b, otherMachine(host))
		m.reads("web", "meanwhile on "+host)
	}
}

// installHooks has a machine run the agent that files in /run/holds can stop, until the subtest ends.
func (m machines) installHooks(host string) {
	m.Helper()
	const dropIn, restart = "/run/systemd/system/drover-agent.service.d/hooks.conf", "systemctl daemon-reload; systemctl restart drover-agent"
	agent, err := os.ReadFile(filepath.Join(filepath.Dir(m.program("drover")), "hooks", "drover-agent"))
	m.check(err)
	m.succeeded(m.droverLab(string(agent), "exec", host, "--", "install", "/dev/stdin", "/var/tmp/hooked-agent"))
	m.afterwards(func(m machines) { m.sh(host, "rm -r %s /run/holds /var/tmp/hooked-agent; %s", dropIn, restart) })
	m.sh(host, `mkdir -p /run/holds "$(dirname %s)"
		printf '[Service]\nEnvironment=DROVER_HOOKS=/run/holds\nExecStart=\nExecStart=/var/tmp/hooked-agent\n' >%[1]s; %s`, dropIn, restart)
	m.awaitReady(host)
}
