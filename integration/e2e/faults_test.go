package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
)

// settled waits until every migration is over on both hosts, and web runs.
func (c cluster) settled() {
	c.Helper()
	c.eventually("every migration is over", func() bool { return !strings.Contains(c.drover("get all -o name"), "migration/") })
	c.await("web", "Running")
	if litter, _ := filepath.Glob(filepath.Join(c.lab.PoolDir(), ".drover-proof-*")); len(litter) > 0 {
		c.Errorf("left in the pool: %v", litter)
	}
}

func TestAFaultWhileMemoryIsCopiedLeavesTheGuestOnItsSource(t *testing.T) {
	c := up(t, pair())
	web := c.boot("web", cpu.HostModel, "a")

	for _, part := range []lab.Target{lab.Agent("a"), lab.Agent("b"), lab.Libvirtd("a"), lab.Libvirtd("b"), lab.WholeHost("b")} {
		c.part(part.String(), func(c cluster) {
			migration := c.slowMigration(web, "b")
			c.kill(part)
			c.revive(part)
			c.failed(migration(), 1, "stays on a")
			c.settled()
			c.livesOn(web, "a")
		})
	}

	c.part("the target's QEMU", func(c cluster) {
		migration := c.slowMigration(web, "b")
		c.virsh("b", "destroy", "web")
		c.failed(migration(), 1, "stays on a")
		c.settled()
		c.livesOn(web, "a")
	})

	c.part("a domain of the same name on the target", func(c cluster) {
		c.createForeign("b", "web")
		c.failed(c.try("migrate web"), 1, "on b:", "already exists")
		if got := c.copies("web"); got != "a:running b:running" {
			c.Fatalf("virsh shows %q, want the guest and the other domain", got)
		}
		c.virsh("b", "destroy", "web")
	})

	c.part("a pool that is only a copy", func(c cluster) {
		pool := "/run/lab/pool"
		_, err := c.lab.Output(c.ctx(), "b", "sh",
			"-ec", `cp -a --sparse=always "$0" "$1"; mount --bind "$1" "$0"`, pool, filepath.Join(c.TempDir(), "copy"))
		c.check(err)
		c.failed(c.try("migrate web"), 1, "is not the source's storage")
		_, err = c.lab.Output(c.ctx(), "b", "umount", pool)
		c.check(err)
		c.livesOn(web, "a")
	})

	c.part("with every coordinator down, a hand-over completes", func(c cluster) {
		c.drover("migrate web --bandwidth 30Mi --wait=false")
		c.eventually("the target has a domain", func() bool { return c.copies("web", "b") != "" })
		c.kill(lab.Leader())
		c.eventually("the guest has moved", func() bool { return c.copies("web") == "b:running" })
		c.revive(lab.Leader())
		c.settled()
		c.livesOn(web, "b")
	})

	c.part("stop cancels a migration", func(c cluster) {
		migration := c.slowMigration(web, "a")
		c.drover("stop web --wait")
		c.failed(migration(), 1, "cancelled")
		if got := c.copies("web"); got != "" {
			c.Fatalf("virsh still shows %q", got)
		}
	})
}

// The target's agent is frozen while memory is copied, so the source asks it to finish and hears nothing.
func TestTheSourceWaitsForAVerdict(t *testing.T) {
	c := up(t, pair())
	web := c.boot("web", cpu.HostModel, "a")
	untilAsked := func(c cluster) {
		c.drover("migrate web --to b --bandwidth 30Mi --wait=false")
		c.eventually("memory is being sent", func() bool { return strings.Contains(c.virsh("a", "domjobinfo", "web"), "Memory processed") })
		c.signalAgent("b", "STOP")
		c.eventually("both copies are paused", func() bool { return c.copies("web") == "a:paused b:paused" })
	}

	c.part("a target that dies has not refused, until it is back and says so", func(c cluster) {
		untilAsked(c)
		c.kill(lab.Agent("b"))
		c.drover("wait migration %s --for Unresolved --timeout %s", c.vm("web").GetStatus().GetMigration(), patience)
		if got := c.copies("web", "a"); got != "a:paused" {
			c.Fatalf("without a verdict, virsh shows %q", got)
		}
		c.revive(lab.Agent("b"))
		c.settled()
		c.livesOn(web, "a")
	})

	c.part("a source that dies before the answer removes its stale copy when it is back", func(c cluster) {
		untilAsked(c)
		c.eventually("the request is in the target's socket", func() bool { return c.unread("b") })
		c.signalAgent("a", "STOP")
		c.signalAgent("b", "CONT")
		c.eventually("the guest runs on the target", func() bool { return c.copies("web") == "a:paused b:running" })
		c.kill(lab.Agent("a"))
		c.revive(lab.Agent("a"))
		c.settled()
		c.livesOn(web, "b")
	})

	c.part("a target that has lost its journal does not refuse a guest that it runs", func(c cluster) {
		c.drover("migrate web --to a")
		untilAsked(c)
		c.eventually("the request is in the target's socket", func() bool { return c.unread("b") })
		c.kill(lab.Leader())
		c.signalAgent("a", "STOP")
		c.signalAgent("b", "CONT")
		c.eventually("the guest runs on the target", func() bool { return c.copies("web") == "a:paused b:running" })
		c.kill(lab.Agent("a"))
		c.kill(lab.Agent("b"))
		journals, _ := filepath.Glob(filepath.Join(c.lab.Dir(), "hosts/b/*/journal.db"))
		c.check(os.Remove(journals[0]))
		for _, part := range []lab.Target{lab.Agent("b"), lab.Agent("a"), lab.Leader()} {
			c.revive(part)
		}
		c.settled()
		c.livesOn(web, "b")
	})
}

// signalAgent signals the process that listens on the agent's port, inside that lab host.
func (c cluster) signalAgent(host, signal string) {
	c.Helper()
	socket, err := c.lab.Output(c.ctx(), host, "ss", "--listening", "--tcp", "--processes", "--no-header", "sport = :7422")
	c.check(err)
	_, pid, _ := strings.Cut(socket, "pid=")
	pid, _, _ = strings.Cut(pid, ",")
	_, err = c.lab.Output(c.ctx(), host, "sh", "-c", `kill -s "$0" "$1"`, signal, pid)
	c.check(err)
}

// unread reports whether a host's agent has more unread bytes from a peer than a keepalive has.
func (c cluster) unread(host string) bool {
	c.Helper()
	sockets, err := c.lab.Output(c.ctx(), host, "ss", "--tcp", "--no-header", "state", "established", "sport = :7422")
	c.check(err)
	fields := strings.Fields(sockets)
	return len(fields) > 0 && len(fields[0]) >= 3
}
