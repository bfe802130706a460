package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/guest"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c cluster) volume(name string) *droverv1.VolumeInfo {
	c.Helper()
	var listed droverv1.ListVolumesResponse
	c.check(manifest.Unmarshal("the volumes", []byte(c.drover("get volumes %s -o json", name)), &listed))
	return listed.GetItems()[0]
}

// editWeb applies a change to the spec of web, and waits for any work that follows from it.
func (c cluster) editWeb(change func(*droverv1.VirtualMachineSpec)) result {
	c.Helper()
	vm := &droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Name: "web"}, Spec: c.vm("web").GetSpec()}
	change(vm.GetSpec())
	text, err := manifest.YAML(vm)
	c.check(err)
	return c.begin(text, "drover", "apply", "--wait", "-f", "-")()
}

func (c cluster) awaitDiskSize(disk *guest.Client, mebibytes int64) {
	c.Helper()
	c.eventually("the guest sees the disk's size", func() bool {
		size, _ := disk.DiskSize(c.ctx()) // a disk that is not there yet has none
		return size == mebibytes<<20
	})
}

func TestChangingDisks(t *testing.T) {
	c := up(t, pair())
	disc := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content(0, 0)) }))
	defer disc.Close()
	c.drover("image import disc %s/disc.iso", disc.URL)
	c.place(c.guestWith("web", "cdroms: [{empty: true}]"), "a")
	web := &scribe{boot: c.awaitGuest("web")}

	c.part("a larger size grows a disk, and a smaller one is refused", func(c cluster) {
		c.scribbling(web, func() {
			c.succeeded(c.editWeb(func(spec *droverv1.VirtualMachineSpec) { spec.Disks[0].Size = "80Mi" }))
			c.awaitDiskSize(web.Client, 80)
			c.drover("disk grow web vda 96Mi")
			c.awaitDiskSize(web.Client, 96)
		})
		c.failed(c.editWeb(func(spec *droverv1.VirtualMachineSpec) { spec.Disks[0].Size = "64Mi" }), 2, "cannot shrink")
		c.failed(c.try("disk grow web vda 1Mi"), 2, "cannot shrink")
		c.failed(c.try("disk grow web vdz 1Gi"), 1, "vda (lab/web.raw)")
	})
	c.part("another pool moves it while the guest writes, there and back", func(c cluster) {
		c.scribbling(web, func() {
			c.succeeded(c.editWeb(func(spec *droverv1.VirtualMachineSpec) { spec.Disks[0].Pool = lab.LocalPool }))
		})
		c.contains(c.virsh("a", "domblklist", "web"), localPool("a")+"/web.raw")
		c.holds("a:web.raw")
		c.sharedHolds("")
		c.scribbling(web, func() { c.drover("migrate web") })
		c.scribbling(web, func() { c.drover("disk move web vda lab --format qcow2") })
		c.livesOn(web.boot, "b")
		c.settled()
		c.holds("")
		c.sharedHolds("web.raw")
	})
	c.part("a move shows its progress, bars a migration, and can be cancelled", func(c cluster) {
		c.scribbling(web, func() {
			moving := c.begin(nil, "drover", "disk", "move", "web", "vda", "local", "--bandwidth", "64Ki")
			c.eventually("it is copying", func() bool { return strings.Contains(c.drover("describe vm web"), "copying vda, ") })
			c.failed(c.try("migrate web"), 1, "move the disk")
			c.drover("cancel vm/web")
			c.failed(moving(), 1, "cancelled")
		})
		c.holds("")
		c.sharedHolds("web.raw")
	})
	c.part("disks are attached and discs changed with no restart, and follow a migration", func(c cluster) {
		c.drover("disk attach web lab/data.qcow2 --size 8Mi --format qcow2")
		c.succeeded(c.editWeb(func(spec *droverv1.VirtualMachineSpec) {
			spec.Disks = append(spec.Disks, &droverv1.Disk{Pool: lab.LocalPool, Volume: "logs.raw", Size: "4Mi"})
			spec.Cdroms[0] = &droverv1.CDROM{Image: "disc"}
		}))
		c.awaitDiskSize(web.OnDisk("vdb"), 8)
		c.awaitDiskSize(web.OnDisk("vdc"), 4)
		c.check(web.OnDisk("vdb").WriteDisk(c.ctx(), 0, []byte("precious")))
		c.drover("migrate web")
		c.livesOn(web.boot, "a")
		c.contains(c.virsh("a", "domblklist", "web"), "data.qcow2", "logs.raw", "/media/")
		c.drover("cdrom eject web")
		if drives := c.virsh("a", "domblklist", "web"); strings.Contains(drives, "/media/") {
			c.Errorf("the disc is still there:\n%s", drives)
		}
		c.drover("cdrom insert web disc")
		c.contains(c.virsh("a", "domblklist", "web"), "/media/")
		c.awaitNoConditions("web")
	})
	c.part("a detached volume is an orphan, which can be attached or deleted", func(c cluster) {
		c.failed(c.try("delete volume lab/data.qcow2"), 1, "web")
		c.drover("disk detach web vdb")
		c.drover("migrate web")
		c.livesOn(web.boot, "b")
		if got := c.volume("lab/data.qcow2"); got.GetState() != droverv1.VolumeState_VOLUME_STATE_ORPHAN || got.GetSize() != 8<<20 {
			c.Errorf("the volume is listed as %v", got)
		}
		if got := c.volume("local/logs.raw"); got.GetVm() != "web" || got.GetHost() != "b" || got.GetUsed() >= got.GetSize() {
			c.Errorf("the volume is listed as %v", got)
		}
		c.contains(c.drover("get pools"), "shared", "local")
		c.drover("disk attach web lab/data.qcow2 --format qcow2")
		c.awaitDiskSize(web.OnDisk("vdb"), 8)
		if got, err := web.OnDisk("vdb").ReadDisk(c.ctx(), 0, 8); string(got) != "precious" {
			c.Errorf("the guest reads %q, %v", got, err)
		}
		c.drover("disk detach web data.qcow2")
	})
	c.part("a stopped VM's disks change too", func(c cluster) {
		c.drover("stop web --wait")
		c.contains(c.try("disk attach web lab/data.qcow2").stderr, "looks like a qcow2")
		c.drover("disk detach web data.qcow2")
		c.drover("delete volume lab/data.qcow2")
		c.drover("disk grow web vda 128Mi")
		c.drover("disk move web vda local --format raw")
		c.holds("b:logs.raw b:web.raw")
		c.sharedHolds("")
		c.drover("start web --wait")
		c.rebooted(web)
		c.awaitDiskSize(web.Client, 128)
		c.findsOnItsDisk(web, web.now())
	})
	c.part("a move takes over no volume of the same name", func(c cluster) {
		stranger := filepath.Join(c.lab.LocalPoolDir("a"), "new.raw")
		c.check(os.WriteFile(stranger, make([]byte, 1<<20), 0o600))
		c.succeeded(c.tryApply(c.firmwareOnlyWith("new", "powerState: Stopped, disks: [{pool: lab, volume: new.raw, size: 1Mi}]")))
		c.failed(c.try("disk move new vda local --host a"), 1, "will not overwrite")
		c.drover("delete vm new --disks")
		c.check(os.Remove(stranger))
	})
	c.part("a deleted VM's disks are named, and a new VM of its name does not boot them", func(c cluster) {
		deleted := c.try("delete vm web")
		c.contains(c.succeeded(deleted)+deleted.stderr, "local/web.raw", "local/logs.raw")
		kept := filepath.Join(c.lab.PoolDir(), "crm.raw")
		c.check(os.WriteFile(kept, make([]byte, 1<<20), 0o600))
		c.drover("create vm crm --image disc --disk-size 4Mi --pool lab --memory 64Mi --network none")
		c.await("crm", "Running")
		if drives := c.virsh(c.vm("crm").GetStatus().GetHost(), "domblklist", "crm"); strings.Contains(drives, "/crm.raw") {
			c.Errorf("the new VM has the old disk:\n%s", drives)
		}
	})
}
