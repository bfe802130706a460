package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// sharedPool is where every host has that pool.
const sharedPool = "/run/lab/pool"

func (c cluster) write(b boot, text string) {
	c.Helper()
	c.check(b.WriteDisk(c.ctx(), 0, []byte(text)))
}

// reads checks what a guest, in its present boot, finds at the start of its disk.
func (c cluster) reads(name, want string) {
	c.Helper()
	got, err := c.awaitGuest(name).ReadDisk(c.ctx(), 0, len(want))
	c.check(err)
	if string(got) != want {
		c.Fatalf("%s reads %q from its disk, want %q", name, got, want)
	}
}

// addOverlay has a guest write to a new file from now on, as backup tools do.
func (c cluster) addOverlay(host, name, path string) {
	c.Helper()
	c.virsh(host, "snapshot-create-as", name, "--disk-only", "--atomic", "--no-metadata", "--diskspec", "vda,file="+path)
}

func TestDrivesThatVirshChanges(t *testing.T) {
	c := up(t, pair())
	vm := c.guestManifest("web", cpu.Baseline)
	vm.Spec.Disks[0].Volume, vm.Spec.Disks[0].Format = "web.qcow2", droverv1.DiskFormat_DISK_FORMAT_QCOW2
	c.place(vm, "a")
	web := c.awaitGuest("web")

	c.part("a guest that writes to an overlay is refused by drive", func(c cluster) {
		c.write(web, "in the volume")
		c.addOverlay("a", "web", sharedPool+"/web.overlay")
		// This does not wait for the condition, as the source has to look for itself.
		c.failed(c.try("migrate web"), 1, "drive vda", "web.overlay")
		c.write(web, "in an overlay")
		c.awaitStatus("DriveChanged web")
		c.refusesToMigrate("web", "drive vda", "web.overlay")
		c.livesOn(web, "a")
	})

	c.part("it boots from the overlay again, also on another host", func(c cluster) {
		c.drover("stop web --wait")
		c.awaitCondition("web", "DriveChanged", "web.overlay")
		c.drover("cordon a")
		c.drover("start web --wait")
		c.drover("uncordon a")
		c.runsOn("web", "b")
		c.reads("web", "in an overlay")
		web = c.awaitGuest("web")
	})

	c.part("once the overlay is merged back, it migrates with its data", func(c cluster) {
		c.virsh("b", "blockcommit", "web", "vda", "--active", "--pivot", "--wait")
		c.awaitNoConditions("web")
		c.check(os.Remove(filepath.Join(c.lab.PoolDir(), "web.overlay")))
		c.drover("migrate web")
		c.livesOn(web, "a")
		c.reads("web", "in an overlay")
	})

	c.part("a disk that is attached holds it until that is detached", func(c cluster) {
		c.check(os.WriteFile(filepath.Join(c.lab.PoolDir(), "extra.raw"), make([]byte, 1<<20), 0o600))
		c.virsh("a", "attach-disk", "web", sharedPool+"/extra.raw", "vdb", "--live")
		c.awaitCondition("web", "DeviceChanged", "vdb")
		c.refusesToMigrate("web", "disk vdb")
		c.eventually("the guest has let go of the disk", func() bool {
			// A guest that is still setting the disk up does not hear the request, and one that has let go has no such disk.
			_, _ = c.lab.Output(c.ctx(), "a", "virsh", "detach-disk", "web", "vdb", "--live")
			return !strings.Contains(c.virsh("a", "domblklist", "web"), "vdb")
		})
		c.awaitNoConditions("web")
		c.drover("migrate web")
		c.livesOn(web, "b")
		c.drover("delete vm web")
	})

	c.part("an overlay outside the pools outlasts a crash, and ties the VM to its host", func(c cluster) {
		c.place(c.firmwareOnlyWith("db", "restartPolicy: OnFailure, disks: [{pool: lab, volume: db.raw, size: 8Mi}]"), "a")
		const overlay = "/var/lib/libvirt/db.overlay"
		c.addOverlay("a", "db", overlay)
		c.awaitCondition("db", "DriveChanged", overlay)
		booted := c.virsh("a", "domid", "db")
		c.signalQEMU("a", "db", "KILL")
		c.awaitNewDomain("db", "a", booted)
		c.contains(c.virsh("a", "domblklist", "db"), overlay)

		c.drover("stop db --wait")
		c.drover("cordon a")
		c.drover("start db")
		c.awaitStatus("VMPending db")
		c.isOff("db")
	})

	c.part("start --recorded-drives gives the overlay up", func(c cluster) {
		c.drover("stop db --wait")
		c.drover("start db --recorded-drives --wait")
		c.contains(c.virsh("b", "domblklist", "db"), sharedPool+"/db.raw")
		c.awaitNoConditions("db")
		c.drover("uncordon a")
	})

	c.part("internal snapshots hold a running VM, and travel with a stopped one", func(c cluster) {
		volume := func(host string) string { return filepath.Join(c.lab.LocalPoolDir(host), "erp.qcow2") }
		c.run("qemu-img", "create", "-f", "qcow2", volume("a"), "8M")
		c.run("qemu-img", "snapshot", "-c", "before-upgrade", volume("a"))
		c.place(c.firmwareOnlyWith("erp", "disks: [{pool: %s, volume: erp.qcow2, format: qcow2}]", lab.LocalPool), "a")
		c.refusesToMigrate("erp", "internal snapshot")
		c.runsOn("erp", "a")

		c.drover("stop erp --wait")
		c.drover("migrate erp")
		c.contains(c.on("b", "qemu-img", "snapshot", "-l", volume("b")), "before-upgrade")
		c.holds("b:erp.qcow2")
	})

	c.part("an overlay outlasts a failover", func(c cluster) {
		c.place(c.firmwareOnlyWith("pay", "highlyAvailable: true, disks: [{pool: lab, volume: pay.raw, size: 8Mi}]"), "a")
		c.addOverlay("a", "pay", sharedPool+"/pay.overlay")
		c.awaitCondition("pay", "DriveChanged", "pay.overlay")
		c.kill(lab.WholeHost("a"))
		c.await("pay", "Unknown")
		c.drover("fence a")
		c.awaitCopies("pay", "b:running", "b")
		c.contains(c.virsh("b", "domblklist", "pay"), sharedPool+"/pay.overlay")
		c.revive(lab.WholeHost("a"))
	})

	c.part("a snapshot that libvirt keeps holds a VM until it is deleted", func(c cluster) {
		c.place(c.firmwareOnlyWith("crm", "disks: [{pool: lab, volume: crm.qcow2, format: qcow2, size: 8Mi}]"), "a")
		c.virsh("a", "snapshot-create-as", "crm", "kept")
		c.failed(c.try("migrate crm"), 1, "snapshot")
		c.awaitCondition("crm", "Snapshots", "1 snapshot")
		c.virsh("a", "snapshot-delete", "crm", "kept")
		c.awaitNoConditions("crm")
		c.drover("migrate crm")
		c.runsOn("crm", "b")
	})
}
