package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/integration/lab"
)

// tryVirshMigrate migrates a domain with no Drover in it, and returns what virsh has printed.
func (c cluster) tryVirshMigrate(name, source, target string, flags ...string) (string, error) {
	c.Helper()
	uri := func(host string) string {
		socket, err := c.lab.LibvirtSocket(c.ctx(), host)
		c.check(err)
		return "qemu+unix:///system?socket=" + socket
	}
	args := []string{
		"--connect", uri(source), "migrate", "--live", "--unsafe", name, uri(target), "--migrateuri", "tcp://" + c.lab.Address(target).String(),
	}
	output, err := exec.CommandContext(c.ctx(), "virsh", slices.Concat(args, flags)...).CombinedOutput()
	return string(output), err
}

// moveByVirsh migrates a domain with virsh, and fails the test if that fails.
func (c cluster) moveByVirsh(name, source, target string, flags ...string) {
	c.Helper()
	// The lab has no virtlogd, which would make the console's log on the target.
	c.on(target, "sh", "-c", `mkdir -p "$(dirname "$0")" && touch "$0"`, domain.ConsoleLog(c.virsh(source, "dumpxml", name)))
	if output, err := c.tryVirshMigrate(name, source, target, flags...); err != nil {
		c.Fatalf("virsh migrate: %v\n%s", err, output)
	}
}

// awaitHost waits until Drover has a VM running on a host.
func (c cluster) awaitHost(name, host string) {
	c.Helper()
	c.eventually("Drover has "+name+" on "+host, func() bool { return c.vm(name).GetStatus().GetHost() == host })
	c.await(name, "Running")
	c.awaitNoConditions(name)
}

// awaitRestartWindow returns once a VM that had been taken for dead would have been started again. It
// destroys another highly available VM on host, and waits for that one's restart.
func (c cluster) awaitRestartWindow(host string) {
	c.Helper()
	c.place(firmwareOnly("witness", true), host)
	c.virsh(host, "destroy", "witness")
	c.eventually("the witness runs again", func() bool {
		return c.vm("witness").GetStatus().GetRestarts() == 1 && strings.HasSuffix(c.copies("witness"), ":running")
	})
	c.drover("delete vm witness")
}

func TestGuestsThatVirshMoves(t *testing.T) {
	c := up(t, pair())
	c.place(c.guestWith("web", "highlyAvailable: true"), "a")
	web := c.awaitGuest("web")

	c.part("a migration is followed", func(c cluster) {
		c.moveByVirsh("web", "a", "b")
		c.awaitHost("web", "b")
		c.livesOn(web, "b")
		c.contains(c.drover("describe vm web"), "Followed")
	})

	c.part("one with --persistent leaves no definition", func(c cluster) {
		c.moveByVirsh("web", "b", "a", "--persistent")
		c.awaitHost("web", "a")
		c.eventually("the domain is transient", func() bool { return strings.Contains(c.dominfo("a", "web"), "Persistent: no") })
		c.livesOn(web, "a")
	})

	c.part("one that the source's agent has missed is a conflict until that agent is back", func(c cluster) {
		c.kill(lab.Agent("a"))
		c.moveByVirsh("web", "a", "b")
		c.awaitCondition("web", "Conflict", "it runs on b")
		c.revive(lab.Agent("a"))
		c.awaitHost("web", "b")
		c.livesOn(web, "b")
	})

	c.part("one that the target's agent has missed starts no second copy", func(c cluster) {
		c.kill(lab.Agent("a"))
		c.moveByVirsh("web", "b", "a")
		c.awaitStatus("VMLeft web")
		c.awaitRestartWindow("b")
		c.shows("web", "a:running")
		c.revive(lab.Agent("a"))
		c.awaitHost("web", "a")
		c.livesOn(web, "a")
	})

	c.part("nor does the fence of a source that has died since", func(c cluster) {
		c.kill(lab.Agent("a"))
		c.moveByVirsh("web", "a", "b")
		c.kill(lab.WholeHost("a"))
		c.await("web", "Unknown")
		c.drover("fence a")
		c.awaitHost("web", "b")
		c.revive(lab.WholeHost("a"))
		c.livesOn(web, "b")
		c.drover("migrate web")
	})

	c.part("a guest that is saved is not started again, and goes on when it is restored", func(c cluster) {
		file := filepath.Join(c.TempDir(), "saved")
		c.virsh("a", "save", "web", file)
		c.awaitCondition("web", "Saved", "")
		c.kill(lab.Agent("a"))
		c.revive(lab.Agent("a"))
		c.awaitRestartWindow("a")
		c.isOff("web")
		c.awaitStatus("VMLeft web")
		c.virsh("a", "restore", file)
		c.awaitHost("web", "a")
		c.livesOn(web, "a")
	})

	c.part("one that is restored paused waits for no job, and can be resumed", func(c cluster) {
		file := filepath.Join(c.TempDir(), "saved")
		c.virsh("a", "save", "web", file)
		c.virsh("a", "restore", "--paused", file)
		c.awaitCondition("web", "Paused", "drover resume")
		c.drover("resume web")
		c.awaitNoConditions("web")
		c.livesOn(web, "a")
	})

	c.part("one that is restored on another host is followed, and Drover can move it back", func(c cluster) {
		file := filepath.Join(c.TempDir(), "saved")
		c.virsh("a", "save", "web", file)
		c.virsh("b", "restore", file)
		c.awaitHost("web", "b")
		c.drover("migrate web")
		c.livesOn(web, "a")
		c.drover("delete vm web")
	})

	c.part("a copy onto other storage is a conflict, and nothing is started", func(c cluster) {
		c.place(c.firmwareOnlyWith("db", "highlyAvailable: true, disks: [{pool: local, volume: db.raw, size: 8Mi}]"), "a")
		copied := filepath.Join(c.lab.LocalPoolDir("b"), "db.raw")
		definition := filepath.Join(c.TempDir(), "db.xml")
		c.check(os.WriteFile(copied, make([]byte, 8<<20), 0o600))
		c.check(os.WriteFile(definition,
			[]byte(strings.ReplaceAll(c.virsh("a", "dumpxml", "--migratable", "db"), localPool("a"), localPool("b"))), 0o600))
		c.moveByVirsh("db", "a", "b", "--copy-storage-all", "--xml", definition)
		c.awaitCondition("db", "Conflict", "its pool local is not the storage")
		c.awaitStatus("VMConflict db")
		c.awaitRestartWindow("a")
		c.shows("db", "b:running")
	})

	c.part("its host is not called empty, nor deleted, while it runs there", func(c cluster) {
		c.awaitStatus("StrayDomain b")
		drain := c.try("drain b --yes")
		c.failed(drain, 1)
		c.contains(drain.stdout+drain.stderr, "runs the domain db")
		c.failed(c.try("delete host b"), 1, "runs the domain db")
		c.shows("db", "b:running")

		c.virsh("b", "destroy", "db")
		c.eventually("the conflict is over", func() bool { return c.condition("db", "Conflict") == "" })
		c.drover("drain b --yes")
	})

	c.part("a stop and a start then boot it from the disk that Drover knows", func(c cluster) {
		c.drover("stop db --wait")
		c.drover("start db --wait")
		c.awaitHost("db", "a")
		c.runsOn("db", "a")
	})
}
