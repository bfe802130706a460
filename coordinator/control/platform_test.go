package control_test

import (
	"slices"
	"testing"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var (
	largeOVMF = &droverv1.FirmwareImage{Path: "/4M.fd", Size: 4000, VariablesSize: 500}
	smallOVMF = &droverv1.FirmwareImage{Path: "/2M.fd", Size: 2000, VariablesSize: 100}
)

const uefi = "boot: {firmware: UEFI}, disks: [{pool: shared, volume: root, size: 1Gi}]"

// hasCatalog has a host report the CPU models and names of its libvirt.
func (c *cluster) hasCatalog(host string, catalog *cpu.Catalog) {
	c.Helper()
	c.facts[host].CpuCatalog = catalog.ID()
	c.ok(c.turn(func(t *txn.Turn) error {
		_, err := control.Report(t, host, &nodev1.Report{Host: c.facts[host]}, catalog.Proto())
		return err
	}))
}

// needs has a VM's host report what its guest needs.
func (c *cluster) needs(name string, platform *droverv1.GuestPlatform) {
	c.Helper()
	vm := c.state.VM(name)
	seen := &nodev1.Observation{
		Uid: vm.GetMetadata().GetUid(), Generation: vm.GetStatus().GetHostGeneration(), State: domainRunning, Platform: platform,
	}
	c.report(vm.GetStatus().GetHost(), &nodev1.Report{Vms: []*nodev1.Observation{seen}})
}

// mixedFleet has two hosts that differ in all that a baseline chooses.
func mixedFleet(t *testing.T) *cluster {
	c := newCluster(t)
	c.join("newer", "EPYC", "16Gi")
	c.join("older", "EPYC", "8Gi")
	for host, images := range map[string][]*droverv1.FirmwareImage{"newer": {largeOVMF, smallOVMF}, "older": {smallOVMF}} {
		c.refresh(host, func(h *droverv1.HostStatus) {
			h.Uefi = true
			h.Platform.Firmware = images
			h.Platform.UdpSegmentation = new(host == "newer")
			h.MachineTypes = []string{"pc-q35-9.0", "pc-q35-8.1"}
		})
	}
	c.refresh("newer", func(h *droverv1.HostStatus) {
		h.Cpu.Features, h.Platform.Mtus["lan"] = append(h.Cpu.Features, "gds-no"), 9000
	})
	models := []cpu.Model{*cpu.Builtin().Model("EPYC")}
	c.hasCatalog("newer", cpu.NewCatalog(models, cpu.Builtin().Features()))
	c.hasCatalog("older", cpu.NewCatalog(models, cpu.Builtin().Features().Minus(cpu.Recent())))
	return c
}

func TestABaselineTakesWhatEveryHostCanCarry(t *testing.T) {
	c := mixedFleet(t)
	c.ok(c.apply(vm("web", "1Gi", baseline+", interfaces: [{network: lan}], "+uefi)))
	c.is("web", "Starting on newer")
	given := control.Assignments(c.state, "newer").GetVms()[0]
	if plan := given.GetPlatform(); given.GetMachineType() != "pc-q35-8.1" || plan.GetAnnouncedMtus()["lan"] != 1500 ||
		plan.GetFirmware().GetPath() != smallOVMF.GetPath() || !slices.Equal(plan.GetUnnamedCpuFeatures(), []string{"gds-no"}) {
		t.Errorf("the plan is %s with %v", given.GetMachineType(), plan)
	}
}

func TestOtherModesShareOnlyTheMachineType(t *testing.T) {
	c := mixedFleet(t)
	c.ok(c.apply(vm("web", "1Gi", "cpu: {mode: custom, model: EPYC, features: [-gds-no]}, interfaces: [{network: lan}], "+uefi)))
	given := control.Assignments(c.state, "newer").GetVms()[0]
	plan := given.GetPlatform()
	if given.GetMachineType() != "pc-q35-8.1" || len(plan.GetAnnouncedMtus()) > 0 || plan.GetFirmware().GetPath() != largeOVMF.GetPath() {
		t.Fatalf("the plan is %s with %v", given.GetMachineType(), plan)
	}
	c.needs("web", &droverv1.GuestPlatform{
		LibvirtVersion: "11.3.0", DisabledCpuFeatures: []string{"gds-no"}, Mtus: map[string]uint32{"lan": 9000}, UdpSegmentation: true,
		Firmware: largeOVMF,
	})
	for _, reason := range []string{"has no name for gds-no", "an MTU of 1500", "USO", "no firmware like the guest's /4M.fd"} {
		c.cannotMove("web", "older", reason)
	}
}

func TestAVMBootsOnlyWhereItsVariablesFit(t *testing.T) {
	c := mixedFleet(t)
	c.ok(c.apply(vm("web", "1Gi", "restartPolicy: Always, "+uefi+", cpu: {mode: custom, model: EPYC}")))
	c.needs("web", &droverv1.GuestPlatform{LibvirtVersion: "11.3.0", Firmware: largeOVMF})
	_, err := call(c, vmctl.Stop, &droverv1.StopRequest{Vm: "web"})
	c.ok(err)
	c.sees("web", nodev1.DomainState_DOMAIN_STATE_STOPPED)
	_, err = call(c, hostctl.Cordon, &droverv1.CordonRequest{Host: "newer"})
	c.ok(err)
	_, err = call(c, vmctl.Start, &droverv1.StartRequest{Vm: "web"})
	c.ok(err)
	c.is("web", "Pending")
	c.told("1 has the hazard firmware-size")
}

func TestAnOlderAgentIsATargetWithAWarning(t *testing.T) {
	c := newCluster(t)
	c.join("a", "EPYC", "8Gi")
	c.join("b", "EPYC", "8Gi")
	c.refresh("b", func(h *droverv1.HostStatus) { h.Level, h.Platform = 0, nil })
	c.run("web", "1Gi", "interfaces: [{network: lan}]", "a")
	c.needs("web", &droverv1.GuestPlatform{
		LibvirtVersion: "9.0.0", Mtus: map[string]uint32{"lan": 1500}, SecurityDriver: droverv1.SecurityDriver_SECURITY_DRIVER_NONE,
	})
	c.move("web", "b")
	c.told("not judged for lack of facts: mtu")

	// What it booted with is still known when it comes back.
	c.sees("web", domainRunning)
	c.refresh("a", func(h *droverv1.HostStatus) { h.Platform.Mtus["lan"] = 1400 })
	c.cannotMove("web", "a", "the guest has had 1500")
}

func TestAGuestLeavesAnOlderAgentForItsUpgradedTwin(t *testing.T) {
	c := newCluster(t)
	for _, host := range []string{"old", "upgraded"} {
		c.join(host, "EPYC", "8Gi")
		c.refresh(host, func(h *droverv1.HostStatus) {
			h.MachineTypes, h.Platform.RingReset = []string{"pc-q35-7.2"}, new(false)
		})
	}
	c.refresh("old", func(h *droverv1.HostStatus) { h.Level, h.Platform = 0, nil })
	c.run("web", "1Gi", "interfaces: [{network: lan}]", "old")
	c.move("web", "upgraded")
	c.told("not judged for lack of facts: mtu, offloads")
}

func TestAVMKeepsTheDefaultDevicesThatItWasCreatedWith(t *testing.T) {
	c := firstRelease(t)
	c.join("a", "EPYC", "8Gi")
	c.run("early", "1Gi", "restartPolicy: Always", "a")
	c.raiseLevel()
	c.run("late", "1Gi", "restartPolicy: Always", "a")
	for name, want := range map[string]version.Level{"early": version.FirstRelease, "late": version.CurrentLevel()} {
		_, err := call(c, vmctl.Stop, &droverv1.StopRequest{Vm: name})
		c.ok(err)
		c.sees(name, nodev1.DomainState_DOMAIN_STATE_STOPPED)
		_, err = call(c, vmctl.Start, &droverv1.StartRequest{Vm: name})
		c.ok(err)
		given := control.Assignments(c.state, "a").GetVms()
		i := slices.IndexFunc(given, func(vm *nodev1.Assignment) bool { return vm.GetVm() == name })
		if i < 0 || version.Level(given[i].GetHardwareLevel()) != want {
			t.Errorf("%s should boot with the devices of level %d: %v", name, want, given)
		}
	}
}

func TestACatalogThatWasStoredWithoutItsNamesIsCompleted(t *testing.T) {
	c := newCluster(t)
	c.join("a", "EPYC", "8Gi")
	whole := cpu.NewCatalog([]cpu.Model{*cpu.Builtin().Model("EPYC")}, cpu.Builtin().Features())
	c.facts["a"].CpuCatalog = whole.ID()
	c.ok(c.turn(func(t *txn.Turn) error {
		_, err := control.Report(t, "a", &nodev1.Report{Host: c.facts["a"]}, &droverv1.CPUCatalog{Models: whole.Proto().GetModels()})
		return err
	}))
	if !c.state.LacksCatalog(whole.ID()) {
		t.Fatal("the leader would not ask for it")
	}
	c.hasCatalog("a", whole)
	if c.state.LacksCatalog(whole.ID()) || !c.state.Host("a").CPU.Catalog.Complete() {
		t.Error("the host still has the catalog without names")
	}
}

func TestAGuestIsNotOfferedWhatItCouldTakeUpAfterAMove(t *testing.T) {
	c := newCluster(t)
	for _, host := range []string{"older", "newer"} {
		c.join(host, "EPYC", "8Gi")
		c.refresh(host, func(h *droverv1.HostStatus) {
			h.MachineTypes, h.Platform.RingReset = []string{"pc-q35-7.2", "pc-q35-7.1"}, new(host == "newer")
		})
	}
	c.run("web", "1Gi", "interfaces: [{network: lan}]", "older")
	if got := c.state.VM("web").GetStatus().GetMachineType(); got != "pc-q35-7.1" {
		t.Errorf("its machine type is %s", got)
	}
}
