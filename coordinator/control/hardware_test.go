package control_test

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/checkup"
	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func suitsWindows(h *droverv1.HostStatus) {
	h.Uefi, h.Platform.Tpm = true, new(true)
	h.Platform.Firmware = []*droverv1.FirmwareImage{{Path: "/plain.fd"}, {Path: "/ms.fd", SecureBoot: true, EnrolledKeys: true}}
}

func withWindows(t *testing.T, spec string) *cluster {
	c := withPools(t)
	c.refresh("a", suitsWindows)
	c.refresh("b", suitsWindows)
	c.run("web", "1Gi", spec, "a")
	return c
}

func (c *cluster) writes(name, want string) {
	c.Helper()
	var got []string
	for _, disk := range object.Written(object.RunningSpec(c.state.VM(name))) {
		got = append(got, object.VolumeName(disk))
	}
	if strings.Join(got, " ") != want {
		c.Fatalf("%s writes to %v, want %s", name, got, want)
	}
}

func TestAnOldClientsApplyErasesNothing(t *testing.T) {
	const old = "disks: [{pool: shared, volume: v}], interfaces: [{network: lan}]"
	for _, spec := range [][2]string{
		{"tpm: true, display: VNC, maxVcpus: 2, clock: LocalTime, cpu: {topology: {cores: 2}}, " + old, old},
		{"disks: [{pool: shared, volume: v, bus: sata, limits: {iops: 9}}], interfaces: [{network: lan, model: e1000e}]", old},
		{"boot: {firmware: UEFI, secureBoot: true, order: [CDROM]}, " + old, "boot: {firmware: UEFI}, " + old},
	} {
		c := withWindows(t, spec[0])
		before, request := c.state.VM("web").GetSpec(), c.request(vm("web", "1Gi", spec[1]))
		request.Level = 0
		_, err := call(c, control.Apply, request)
		c.ok(err)
		if after := c.state.VM("web").GetSpec(); !proto.Equal(before, after) {
			t.Errorf("%v has become %v", before, after)
		}
	}
}

func TestNewHardwareNeedsItsLevelOfTheClusterAndOfTheHost(t *testing.T) {
	for _, more := range []string{
		"display: VNC", "maxVcpus: 2", "maxMemory: 2Gi", "clock: LocalTime", "hyperv: [relaxed]", dedicated, inPages, withGPU, "numa: {nodes: 1}",
		"boot: {order: [Network]}", "disks: [{pool: shared, volume: v, bus: scsi}]", "interfaces: [{network: lan, limits: {inbound: 1Mi}}]",
	} {
		if err := firstRelease(t).apply(vm("web", "1Gi", more)); err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("%s at level 0: %v", more, err)
		}
		c := twoNodes(t, 1)
		c.downgrade("a")
		c.ok(c.apply(vm("web", "1Gi", more)))
		c.waitsAs("web", "agent")
	}
}

// Such a host is one whose agent cannot read sysfs. It would be given the guest without a pinning.
func TestALiveHostWithoutATopologyGetsNoPinnedGuest(t *testing.T) {
	for _, more := range []string{dedicated, inPages, withGPU} {
		c := ranked(t, "8Gi")
		c.ok(c.apply(vm("web", "1Gi", more)))
		c.is("web", "Pending")
	}
}

func TestSecureBootIsNotSwitchedOverVariablesThatExist(t *testing.T) {
	const disk = ", disks: [{pool: shared, volume: v}]"
	c := withWindows(t, "boot: {firmware: UEFI}"+disk)
	secure := vm("web", "1Gi", "boot: {firmware: UEFI, secureBoot: true}"+disk)
	c.refused(c.apply(secure), apierror.Invalid, "shared/v.nvram were made for the other setting")
	c.shutDown()
	c.refused(c.apply(secure), apierror.Invalid, "shared/v.nvram were made for the other setting")
	c.ok(c.apply(vm("web", "1Gi", "boot: {firmware: UEFI, secureBoot: true, variables: {pool: shared, volume: new}}"+disk)))
}

func TestTheStateOfATPMFollowsItsVM(t *testing.T) {
	c := withWindows(t, "tpm: true, disks: [{pool: shared, volume: v, size: 1Gi}, {pool: shared, volume: w, size: 1Gi}]")
	c.writes("web", "shared/v shared/w shared/v.tpm")
	c.refused(c.apply(vm("thief", "1Gi", drives("v.tpm"))), apierror.InUse, "shared/v.tpm")

	c.does(`clone {name: "twin" pool: "vault"}`)
	c.writes("twin", "vault/twin.raw vault/twin-2.raw vault/twin.raw.tpm")
	c.does(`clone {name: "block" pool: "ceph"}`)
	if got := object.TPMState.Of(c.state.VM("block").GetSpec()); got.GetPool() != "shared" || got.GetVolume() != "block.tpm" {
		t.Errorf("a clone in Ceph has its TPM's state in %v", got)
	}
	c.ok(c.restoreBackup("copy", c.backUp("b")))
	c.writes("copy", "shared/copy.raw shared/copy-2.raw shared/copy.raw.tpm")

	c.does(`move_disk {disk: "shared/v" pool: "vault"}`)
	c.writes("web", "vault/v shared/w shared/v.tpm")
	c.does(`detach_disk {disk: "vault/v"}`)
	c.writes("web", "shared/w shared/v.tpm")
	err := c.work(`move_disk {disk: "shared/v.tpm" pool: "vault"}`)
	if err == nil || !strings.Contains(err.Error(), "only while the VM is stopped") {
		t.Errorf("moving it under the guest: %v", err)
	}
	c.shutDown()
	c.does(`move_disk {disk: "shared/v.tpm" pool: "vault"}`)
	c.writes("web", "shared/w vault/v.tpm")
}

func TestATPMStaysWhenItsVMGetsAnotherFirstDisk(t *testing.T) {
	c := withWindows(t, "tpm: true, "+drives("v w"))
	c.shutDown()
	for range 2 {
		c.ok(c.apply(vm("web", "1Gi", "tpm: true, "+drives("w v"))))
		c.writes("web", "shared/w shared/v shared/v.tpm")
	}
}

func TestACloneOfASnapshotFromBeforeTheTPMGetsANewOne(t *testing.T) {
	c := withWindows(t, drives("v"))
	c.does(`create_snapshot {name: "s"}`)
	c.shutDown()
	c.ok(c.apply(vm("web", "1Gi", "tpm: true, "+drives("v"))))
	c.ok(c.work(`clone {name: "twin" snapshot: "s"}`))
	if _, order := c.workOrder("web"); len(order.GetWork().GetResults()) != 2 {
		t.Errorf("its host is told to make only %v", order.GetWork().GetResults())
	}
}

func TestSATAAndSCSIDisksShareTheirNamesWithDiscs(t *testing.T) {
	const disc = "], cdroms: [{pool: shared, volume: a.iso}]"
	c := withDisks(t, "disks: [{pool: shared, volume: u, bus: sata}, {pool: shared, volume: v}"+disc)
	c.drivesAre("sda vda sdb")
	for _, bus := range []string{"SATA", "SCSI"} {
		if err := c.work(`attach_disk {pool: "shared" volume: "x" size: "1Gi" bus: DISK_BUS_` + bus + `}`); err == nil {
			t.Errorf("a running guest takes its first %s disk", bus)
		}
	}
	c.warns(vm("web", "1Gi", "disks: [{pool: shared, volume: u}, {pool: shared, volume: v, bus: scsi}"+disc), "(disks)")
	c.drivesAre("sda vda sdb")
	c.ok(c.restartWeb())
	c.sees("web", domainStopped)
	c.sees("web", domainRunning)
	c.drivesAre("vda sda sdb")
	c.does(`attach_disk {pool: "shared" volume: "x" size: "1Gi" bus: DISK_BUS_SCSI}`)
	c.drivesAre("vda sda sdc sdb")
}

func TestExtraSpecsShapeOnlyVMsThatWereCreatedWithThem(t *testing.T) {
	flavor := setting("Flavor", "f", `vcpus: 2, memory: 1Gi, extraSpecs: {"hw:cpu_policy": dedicated, "trait:HW_CPU_X86_AVX512F": required}`)
	of := func(name string) string { return setting("VirtualMachine", name, "flavor: f") }
	c := firstRelease(t)
	c.join("a", "Haswell", "8Gi")
	c.ok(c.apply(flavor, of("old")))
	c.sees("old", domainRunning)
	c.raiseLevel()
	c.refresh("a", func(*droverv1.HostStatus) {})
	c.warns(flavor, "will not be applied to a VM that was adopted, or created before the upgrade that brought them: old")
	c.warns(of("old"), "will not be applied")
	notices := new(checkup.Assessor).Health(t.Context(), c.state).GetNotices()
	if !slices.ContainsFunc(notices, func(n *droverv1.Concern) bool { return n.GetReason() == "ExtraSpecsIgnored" }) {
		t.Errorf("drover status has only the notices %v", notices)
	}
	c.stop("old")
	c.sees("old", domainStopped)
	c.start("old")
	c.is("old", "Starting on a")

	c = twoNodes(t, 1)
	c.warns(flavor, "")
	c.warns(of("new"), "")
	c.waitsAs("new", "has a CPU that does not suit the VM's flavor")
	c.warns(strings.Replace(flavor, "required", `forbidden, "os:type": x`, 1), "the extra spec os:type has no effect")
	c.pinnedTo("new", "0[2 3]")
}
