package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// files returns the guest's files that match a pattern, on one line.
func (c cluster) files(b boot, pattern string) string {
	c.Helper()
	text, _ := b.Files(c.ctx(), pattern) // a file can go while it is read, and the caller compares
	return strings.Join(strings.Fields(text), " ")
}

func (c cluster) awaitFiles(b boot, pattern, want string) {
	c.Helper()
	c.eventually(fmt.Sprintf("the guest's %s is %q", pattern, want), func() bool { return c.files(b, pattern) == want })
}

// awaitSize waits until the guest has some CPUs online in sockets of two cores, and uses some MiB of memory.
func (c cluster) awaitSize(b boot, cpus, mebibytes int) {
	c.Helper()
	c.awaitFiles(b, "/sys/devices/system/cpu/cpu*/topology/physical_package_id", "0 0 1 1"[:2*cpus-1])
	c.awaitFiles(b, "/sys/devices/system/cpu/cpu*/topology/core_id", "0 1 0 1"[:2*cpus-1])
	c.awaitFiles(b, "/sys/devices/system/memory/memory*/online", strings.TrimSpace(strings.Repeat("1 ", mebibytes/128)))
}

func (c cluster) awaitInterfaces(b boot, count int) {
	c.Helper()
	c.awaitFiles(b, "/sys/class/net/eth*/addr_len", strings.TrimSpace(strings.Repeat("6 ", count)))
}

func TestAGuestIsChangedWhileItRuns(t *testing.T) {
	c := up(t, hooked())
	vm := c.guestWith("web", "maxVcpus: 4, maxMemory: 1Gi")
	vm.Spec.Memory, vm.Spec.Cpu.Topology = "256Mi", &droverv1.CPUTopology{Cores: 2}
	vm.Spec.Disks = append(vm.Spec.Disks, &droverv1.Disk{Pool: lab.Pool, Volume: "data", Size: "8Mi", Bus: droverv1.DiskBus_DISK_BUS_SCSI})
	c.place(vm, "b")
	web := c.awaitGuest("web")
	c.awaitSize(web, 1, 256)
	c.awaitInterfaces(web, 1)
	c.awaitFiles(web, "/sys/class/misc/hw_random/rng_current", "virtio_rng.0")

	c.part("it moves first when its host is full", func(c cluster) {
		total, _ := quantity.ParseCPU(c.hostStatus("b").GetAllocatable().GetCpu())
		c.place(c.firmwareOnlyWith("filler", "resources: {requests: {cpu: %s}}", total-quantity.CPU), "b")
		c.succeeded(c.editWeb(func(spec *droverv1.VirtualMachineSpec) { spec.Vcpus = 2 }))
		c.livesOn(web, "a")
		c.awaitSize(web, 2, 256)
		c.drover("delete vm filler")
	})
	c.part("it gets memory, an interface, a SCSI disk and limits on its own host", func(c cluster) {
		c.succeeded(c.editWeb(func(spec *droverv1.VirtualMachineSpec) {
			spec.Memory = "512Mi"
			spec.Interfaces = append(spec.Interfaces, &droverv1.Interface{Network: lab.Network})
			spec.Disks[0].Limits = &droverv1.DiskLimits{Iops: 300, WriteBytes: "1Mi"}
			spec.Disks = append(spec.Disks, &droverv1.Disk{Pool: lab.Pool, Volume: "more", Size: "16Mi", Bus: droverv1.DiskBus_DISK_BUS_SCSI})
		}))
		c.livesOn(web, "a")
		c.awaitSize(web, 2, 512)
		c.awaitInterfaces(web, 2)
		c.awaitFiles(web, "/sys/block/sd*/size", "16384 32768")
		c.contains(c.virsh("a", "domif-getlink", "web", c.vm("web").GetSpec().GetInterfaces()[1].GetMac()), "up")
		if status := c.vm("web").GetStatus(); len(status.GetRestartDue())+len(status.GetConditions()) > 0 {
			c.Errorf("it is left with %v and %v", status.GetRestartDue(), status.GetConditions())
		}
	})
	for _, how := range deaths[:2] {
		c.part(how.name+" dies between a change and its result", func(c cluster) {
			hold, err := c.lab.Hold("a", "plugged")
			c.check(err)
			grown := c.vm("web")
			grown.Status, grown.Metadata = nil, &droverv1.ObjectMeta{Name: "web"}
			memory := object.Memory(grown.GetSpec()) + 128*quantity.MiB
			grown.Spec.Memory = memory.String()
			c.succeeded(c.tryApply(grown))
			c.eventually("the memory is plugged in", hold.Reached)
			how.inflict(c, func() { c.check(hold.Release()) })
			c.eventually("the change is done", func() bool { return c.vm("web").GetStatus().GetHotPlug() == nil })
			c.awaitSize(web, 2, int(memory.WholeMiB()))
			c.awaitNoConditions("web")
		})
	}
	c.part("it migrates with all that it has been given", func(c cluster) {
		// It is paused for that, because the emulator can miss writes to a module of memory. On whole machines it runs.
		c.drover("pause web")
		c.drover("migrate web --to b")
		c.drover("resume web")
		c.livesOn(web, "b")
		c.awaitSize(web, 2, 768)
		c.awaitInterfaces(web, 2)
		limits := strings.Join(strings.Fields(c.virsh("b", "blkdeviotune", "web", "vda")), " ")
		c.contains(limits, "write_bytes_sec: 1048576", "total_iops_sec : 300")
	})
	c.part("what virsh adds keeps it from migrating", func(c cluster) {
		c.virsh("b", "setvcpus", "web", "3", "--live")
		c.awaitCondition("web", "DeviceChanged", "3 vCPUs")
		c.refusesToMigrate("web", "more than the VM has")
	})
	c.part("what cannot be changed live waits for a restart, which may be elsewhere", func(c cluster) {
		applied := c.editWeb(func(spec *droverv1.VirtualMachineSpec) { spec.Memory, spec.MaxMemory = "1152Mi", "2Gi" })
		c.contains(applied.stderr, "drover restart", "room for 1Gi of memory")
		c.contains(c.drover("get vms"), "RestartDue")
		c.drover("cordon a b")
		c.failed(c.try("restart web"), 1, "no host could start it again")
		c.drover("uncordon a")
		c.drover("restart web")
		c.runsOn("web", "a")
		web = c.awaitGuest("web")
		c.awaitSize(web, 2, 1152)
		c.awaitInterfaces(web, 2)
		if listed := c.drover("get vms"); strings.Contains(listed, "RestartDue") {
			c.Errorf("a restart is still due:\n%s", listed)
		}
	})
}
