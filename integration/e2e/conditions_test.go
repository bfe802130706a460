package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// firmwareOnlyWith returns a VM that runs only its firmware, with more in its spec, given as YAML.
func (c cluster) firmwareOnlyWith(name, format string, args ...any) *droverv1.VirtualMachine {
	c.Helper()
	vm, more := firmwareOnly(name, false), new(droverv1.VirtualMachineSpec)
	c.check(manifest.Unmarshal(name, fmt.Appendf(nil, "{"+format+"}", args...), more))
	proto.Merge(vm.GetSpec(), more)
	return vm
}

// condition returns the message of a VM's condition, or "" if the VM does not have it.
func (c cluster) condition(name, conditionType string) string {
	c.Helper()
	for _, condition := range c.vm(name).GetStatus().GetConditions() {
		if spelling.Of(condition.GetType()) == conditionType {
			return condition.GetMessage()
		}
	}
	return ""
}

// awaitCondition waits until a VM has a condition whose message holds the phrase.
func (c cluster) awaitCondition(name, conditionType, phrase string) {
	c.Helper()
	c.eventually(fmt.Sprintf("%s has the condition %s, with %q", name, conditionType, phrase), func() bool {
		message := c.condition(name, conditionType)
		return message != "" && strings.Contains(message, phrase)
	})
}

func (c cluster) awaitNoConditions(name string) {
	c.Helper()
	c.eventually(name+" has no conditions", func() bool { return len(c.vm(name).GetStatus().GetConditions()) == 0 })
}

// awaitStatus waits until drover status has a line, such as "VMPaused web".
func (c cluster) awaitStatus(line string) {
	c.Helper()
	c.eventually("the status has "+line, func() bool { return slices.Contains(strings.Split(c.drover("status"), "\n"), line) })
}

// awaitCopies waits until virsh shows what copies would return.
func (c cluster) awaitCopies(name, want string, hosts ...string) {
	c.Helper()
	c.eventually(fmt.Sprintf("virsh shows %s as %q", name, want), func() bool { return c.copies(name, hosts...) == want })
}

// refusesToMigrate checks that a migration and its dry run are both refused with the phrases.
func (c cluster) refusesToMigrate(name string, phrases ...string) {
	c.Helper()
	dry := c.try("migrate %s --dry-run", name)
	c.failed(dry, 1)
	c.contains(dry.stdout+dry.stderr, phrases...)
	c.failed(c.try("migrate %s", name), 1, phrases...)
}

func (c cluster) signalQEMU(host, name, signal string) {
	c.Helper()
	c.on(host, "sh", "-c", `kill -s "$0" "$(cat "/run/libvirt/qemu/$1.pid")"`, signal, name)
}

func TestPausedGuests(t *testing.T) {
	c := up(t, pair())
	web := c.boot("web", cpu.Baseline, "a")

	c.part("pause and resume", func(c cluster) {
		c.drover("pause web")
		c.shows("web", "a:paused")
		c.awaitStatus("VMPaused web")
		c.failed(c.try("reboot web"), 1, "resume it first")
		c.drover("resume web")
		c.livesOn(web, "a")
		c.awaitNoConditions("web")
	})

	c.part("a guest that virsh has paused migrates, and stays paused", func(c cluster) {
		c.virsh("a", "suspend", "web")
		c.awaitCondition("web", "Paused", "")
		c.drover("migrate web --dry-run")
		c.drover("migrate web")
		c.settled()
		c.shows("web", "b:paused")
		c.awaitCondition("web", "Paused", "")
	})

	c.part("it is not migrated again before it has run, if that would crash its QEMU", func(c cluster) {
		major, _, _ := strings.Cut(c.hostStatus("b").GetQemuVersion(), ".")
		if version, _ := strconv.Atoi(major); version >= 10 {
			c.Skip("QEMU survives that from version 10")
		}
		c.awaitCondition("web", "NeedsResume", "")
		c.refusesToMigrate("web", "drover resume")
		c.kill(lab.Agent("b"))
		c.revive(lab.Agent("b"))
		c.await("web", "Running")
		c.refusesToMigrate("web", "drover resume")
		c.shows("web", "b:paused")
	})

	c.part("once it has run, it migrates paused again, and resumes as the same boot", func(c cluster) {
		c.virsh("b", "resume", "web")
		c.awaitNoConditions("web")
		c.drover("pause web")
		c.drover("migrate web")
		c.settled()
		c.shows("web", "a:paused")
		c.awaitCondition("web", "Paused", "")
		c.drover("resume web")
		c.livesOn(web, "a")
		c.awaitNoConditions("web")
	})

	c.part("a drain waits for the end of a pause that Drover did not order", func(c cluster) {
		c.virsh("a", "suspend", "web")
		c.awaitCondition("web", "Paused", "")
		c.drover("drain a --yes --wait=false")
		// Once another VM has started, the leader has also had a turn to work on the drain.
		c.succeeded(c.tryApply(firmwareOnly("other", false)))
		c.await("other", "Running")
		c.shows("web", "a:paused")
		c.virsh("a", "resume", "web")
		c.drover("drain a --yes")
		c.livesOn(web, "b")
		c.drover("uncordon a")
		c.drover("delete vm other")
	})

	c.part("a drain moves a guest that Drover has paused, and a stop lets it shut down", func(c cluster) {
		c.drover("pause web")
		c.drover("drain b")
		c.shows("web", "a:paused")
		c.drover("uncordon b")
		c.drover("stop web --wait")
		c.contains(c.drover("describe vm web"), "the guest shut down")
	})

	c.part("a full disk pauses a guest until there is room, and no write is lost", func(c cluster) {
		c.shrinkLocalPool("a", "80m")
		vm := c.guestManifest("db", cpu.Baseline)
		vm.Spec.Disks[0].Pool = lab.LocalPool
		c.place(vm, "a")
		db, ctx := c.awaitGuest("db"), c.ctx()
		c.on("a", "sh", "-c", `cat /dev/zero >$0/filler; true`, localPool("a"))
		written := make(chan error, 1)
		go func() { written <- db.WriteDisk(ctx, 1<<20, content(0, 1)) }()

		c.awaitStatus("VMPausedByIOError db")
		c.awaitStatus("PoolNearlyFull a/local")
		c.contains(c.virsh("a", "domstate", "--reason", "db"), "paused (I/O error)")
		c.refusesToMigrate("db", "I/O error")

		c.on("a", "rm", localPool("a")+"/filler")
		c.awaitCopies("db", "a:running")
		c.check(<-written)
		if got, err := db.ReadDisk(ctx, 1<<20, blockSize); err != nil || !bytes.Equal(got, content(0, 1)) {
			c.Fatalf("the disk does not hold the write: %v", err)
		}
		c.awaitNoConditions("db")
		c.livesOn(db, "a")
	})
}

func TestHungGuests(t *testing.T) {
	c := up(t, pair())
	// That is as many calls as an agent makes to libvirt at once.
	const hung = 12
	const small = "resources: {requests: {cpu: 10m}}"
	var names []string
	c.drover("cordon b")
	for i := range hung {
		name, grace := fmt.Sprint("hung-", i), 3600
		if i == 0 {
			grace = 1
		}
		c.succeeded(c.tryApply(c.firmwareOnlyWith(name, "%s, terminationGracePeriodSeconds: %d", small, grace)))
		names = append(names, name)
	}
	all := strings.Join(names, " ")
	c.await(all, "Running")
	c.drover("uncordon b")

	c.part("a guest whose QEMU hangs is reported and refused, until it answers again", func(c cluster) {
		c.signalQEMU("a", "hung-0", "STOP")
		c.awaitStatus("VMUnresponsive hung-0")
		c.refusesToMigrate("hung-0", "does not answer")
		c.failed(c.try("pause hung-0"), 1, "does not answer")
		c.signalQEMU("a", "hung-0", "CONT")
		c.awaitNoConditions("hung-0")
		c.runsOn("hung-0", "a")
	})

	c.part("guests that hang while they are stopped hold up no other", func(c cluster) {
		for _, name := range names {
			c.signalQEMU("a", name, "STOP")
		}
		c.drover("stop %s", all)
		c.place(c.firmwareOnlyWith("healthy", small), "a")
		c.drover("migrate healthy")
		c.runsOn("healthy", "b")
	})

	c.part("a stop ends one after its grace period, and --force ends the rest", func(c cluster) {
		c.await("hung-0", "Stopped")
		c.isOff("hung-0")
		c.shows("hung-1", "a:running")
		c.drover("stop %s --force --wait", all)
		if left := c.virsh("a", "list", "--all", "--name"); left != "" {
			c.Fatalf("virsh still shows %s", left)
		}
	})

	c.part("a stop ends one that hangs in the middle of a migration", func(c cluster) {
		c.place(c.guestWith("web", ""), "a")
		migration := c.slowMigration(c.awaitGuest("web"), "b")
		c.signalQEMU("a", "web", "STOP")
		c.drover("stop web")
		c.eventually("the guest is gone", func() bool {
			c.reviveCrashedLibvirtd("a")
			if c.vm("web").GetStatus().GetPhase() != droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPED {
				return false
			}
			left, err := c.lab.Output(c.ctx(), "a", "virsh", "list", "--all", "--name")
			return err == nil && left == ""
		})
		c.failed(migration(), 1)
		c.shows("web", "", "b")
	})
}

// reviveCrashedLibvirtd does what systemd would, and reports whether it had to. libvirtd 9.0 sometimes crashes when a migrating domain
// is destroyed.
func (c cluster) reviveCrashedLibvirtd(host string) bool {
	_, err := c.lab.PID(c.ctx(), lab.Libvirtd(host))
	if err != nil {
		c.Log("libvirtd has died")
		c.revive(lab.Libvirtd(host))
	}
	return err != nil
}
