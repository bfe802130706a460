package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// awaitNewDomain waits until a VM runs on a host with another domain ID than before.
func (c cluster) awaitNewDomain(name, host, before string) {
	c.Helper()
	c.eventually(name+" has started again on "+host, func() bool {
		id, err := c.lab.Output(c.ctx(), host, "virsh", "domid", name)
		return err == nil && id != before
	})
	c.await(name, "Running")
	c.runsOn(name, host)
}

// lockImage takes every lock that QEMU could want on a file, until the returned function is called.
func (c cluster) lockImage(path string) (unlock func()) {
	c.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	c.check(err)
	c.check(unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}))
	return func() { c.check(file.Close()) }
}

func TestVMsComeBack(t *testing.T) {
	c := up(t, pair())

	c.part("after their host's reboot, unless their policy is Never or they were stopped", func(c cluster) {
		c.place(firmwareOnly("plain", false), "a")
		c.place(c.firmwareOnlyWith("never", "restartPolicy: Never"), "a")
		c.place(firmwareOnly("stopped", false), "a")
		c.drover("stop stopped --wait")
		c.drover("cordon b")
		c.kill(lab.WholeHost("a"))
		c.revive(lab.WholeHost("a"))
		c.awaitCopies("plain", "a:running")
		c.await("plain", "Running")
		c.await("never", "Failed")
		c.isOff("never")
		c.isOff("stopped")
		c.drover("uncordon b")
		c.drover("delete vm plain never stopped")
	})

	c.part("after a fence, once the storage has dropped the dead host's lock", func(c cluster) {
		c.place(c.firmwareOnlyWith("pay", "highlyAvailable: true, disks: [{pool: lab, volume: pay.raw, size: 8Mi}]"), "a")
		c.kill(lab.WholeHost("a"))
		unlock := c.lockImage(filepath.Join(c.lab.PoolDir(), "pay.raw"))
		c.await("pay", "Unknown")
		c.drover("fence a")
		c.eventually("two boots have failed, and the VM says why", func() bool {
			status := c.vm("pay").GetStatus()
			return status.GetRestarts() >= 2 && strings.Contains(status.GetMessage(), "lock")
		})
		c.awaitStatus("VMPending pay")
		unlock()
		c.awaitCopies("pay", "b:running", "b")
		c.revive(lab.WholeHost("a"))
		c.runsOn("pay", "b")
		c.drover("delete vm pay")
	})

	c.part("after a reboot that a migration has turned into a power-off", func(c cluster) {
		// The firmware ignores the power button, so the reboot is still to come when the guest migrates.
		c.place(firmwareOnly("slow", false), "a")
		c.drover("reboot slow")
		c.drover("migrate slow")
		booted := c.virsh("b", "domid", "slow")
		c.eventually("the guest has turned itself off", func() bool {
			// This is the write to ACPI's control register with which a guest does so. QEMU may end before it answers.
			_, _ = c.lab.Output(c.ctx(), "b", "virsh", "qemu-monitor-command", booted, "--hmp", "o /h 0x604 0x2000")
			_, err := c.lab.Output(c.ctx(), "b", "virsh", "domname", booted)
			return err != nil
		})
		c.eventually("it runs again", func() bool { return strings.HasSuffix(c.copies("slow"), ":running") })
		c.contains(c.drover("describe vm slow"), "shut down for its reboot")
		c.drover("delete vm slow")
	})

	image := c.imageFile("base")
	c.drover("image import base %s", image)
	fresh := c.firmwareOnlyWith("fresh", "nodeSelector: {kubernetes.io/hostname: b}, disks: [{pool: lab, volume: fresh.raw, image: base}]")

	c.part("but not after a stop has called off the boot", func(c cluster) {
		c.signalAgent("a", "STOP")
		c.on("b", "sh", "-c", "rm /run/lab/hosts/b/media/*")
		c.succeeded(c.tryApply(fresh))
		// On a slow machine, a is missed before b asks it, and the boot then fails at once.
		c.eventually("b has tried to fetch the image", func() bool { return c.unread("a") || c.vm("fresh").GetStatus().GetRestarts() > 0 })
		c.drover("stop fresh --wait")
		c.isOff("fresh")
		c.kill(lab.Agent("a"))
	})

	c.part("after a first boot that could not fetch its image", func(c cluster) {
		c.drover("start fresh")
		c.eventually("a boot has failed", func() bool { return c.vm("fresh").GetStatus().GetRestarts() > 0 })
		c.isOff("fresh")
		c.revive(lab.Agent("a"))
		c.await("fresh", "Running")
		c.runsOn("fresh", "b")
		c.run("cmp", image, filepath.Join(c.lab.PoolDir(), "fresh.raw"))
	})
}

func TestACoordinatorThatIsInterrupted(t *testing.T) {
	c := up(t, pair())
	vm := c.guestManifest("web", cpu.Baseline)
	vm.Spec.HighlyAvailable = new(true)
	c.place(vm, "a")
	web := c.awaitGuest("web")

	c.part("fences nobody when it wakes from a freeze", func(c cluster) {
		// The freeze outlasts both the silence after which a host is fenced, and the time for which a new leader holds back.
		const freeze = 31 * time.Second
		pid, err := c.lab.PID(c.ctx(), lab.Coordinator("c1"))
		c.check(err)
		c.check(unix.Kill(pid, unix.SIGSTOP))
		time.Sleep(freeze)
		c.check(unix.Kill(pid, unix.SIGCONT))

		c.eventually("a carries out orders again", func() bool { return c.try("resume web").status == 0 })
		c.drover("wait host a b --for Ready --timeout %s", patience)
		c.awaitRestartWindow("a")
		c.livesOn(web, "a")
		if described := c.drover("describe host a"); strings.Contains(described, "Fenc") {
			c.Errorf("a fence was considered:\n%s", described)
		}
	})

	c.part("reboots a guest once for a call that is retried", func(c cluster) {
		reboot := func() {
			client, err := c.lab.Client()
			c.check(err)
			defer func() { _ = client.Close() }()
			_, err = client.VMs.Reboot(c.ctx(), &droverv1.RebootRequest{Vm: "web", Force: true, RequestId: "only-once"})
			c.check(err)
		}
		reboot()
		again := c.awaitGuest("web")
		if again.id == web.id {
			c.Fatal("the guest has not rebooted")
		}
		reboot()
		for _, daemon := range []lab.Target{lab.Coordinator("c1"), lab.Agent("a")} {
			c.kill(daemon)
			c.revive(daemon)
		}
		c.await("web", "Running")
		reboot()
		// A host carries out requests in order, so a second reset would have come before this.
		c.drover("resume web")
		c.livesOn(again, "a")
	})
}
