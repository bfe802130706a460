package vms

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// hardwareFlags are the flags of drover create vm that choose the guest's devices, and how its CPUs and memory are arranged.
type hardwareFlags struct {
	flags *pflag.FlagSet
	spec  *droverv1.VirtualMachineSpec
	disk  *droverv1.Disk
	// nic is the pattern of every interface.
	nic  *droverv1.Interface
	boot *droverv1.Boot
	cpu  *droverv1.CPUSpec

	os, display, clock, diskBus, nicModel, cpuMode string
	bootOrder                                      []string
	topology, diskLimits, nicLimits                map[string]string
	numaNodes                                      uint32
	uefi, guestAgent, entropy                      bool
}

func addHardwareFlags(flags *pflag.FlagSet, spec *droverv1.VirtualMachineSpec, disk *droverv1.Disk) *hardwareFlags {
	f := &hardwareFlags{
		flags: flags, spec: spec, disk: disk, nic: new(droverv1.Interface), boot: new(droverv1.Boot), cpu: new(droverv1.CPUSpec),
	}
	flags.StringVar(&f.os, "os", "", "linux, or windows for what Windows 11 needs; any other flag overrides its part (default linux)")
	flags.StringVar(&f.display, "display", "", "VNC, for drover vnc, or none (default none)")
	flags.BoolVar(&f.uefi, "uefi", false, "boot with UEFI, and not the BIOS")
	flags.BoolVar(&f.boot.SecureBoot, "secure-boot", false, "boot with UEFI and Secure Boot")
	flags.StringSliceVar(&f.bootOrder, "boot-order", nil, "some of Disk, CDROM and Network (default Disk,CDROM)")
	flags.BoolVar(&spec.Tpm, "tpm", false, "give it an emulated TPM 2.0")
	flags.StringSliceVar(&spec.Hyperv, "hyperv", nil, "Hyper-V's `enlightenments`, such as relaxed,vapic")
	flags.StringVar(&f.clock, "clock", "", "UTC or LocalTime (default UTC)")
	flags.BoolVar(&f.guestAgent, "guest-agent", true, "give it a channel to QEMU's guest agent")
	flags.BoolVar(&f.entropy, "entropy", true, "give it a source of random numbers")
	flags.StringVar(&f.diskBus, "disk-bus", "", "virtio, sata or scsi (default virtio)")
	flags.StringToStringVar(&f.diskLimits, "disk-limits", nil,
		"the most in a second, as `bytes=100Mi,iops=500`; also readBytes, writeIOPS and so on")
	flags.StringVar(&f.nicModel, "network-model", "", "virtio or e1000e (default virtio)")
	flags.StringToStringVar(&f.nicLimits, "network-limits", nil, "the most bytes in a second, as `inbound=100Mi,outbound=10Mi`")
	flags.StringVar(&f.cpuMode, "cpu-mode", "", "a `mode`, such as baseline (default: the cluster's)")
	flags.StringToStringVar(&f.topology, "cpu-topology", nil, "as `sockets=1,cores=4,threads=2` (default: a socket for each vCPU)")
	flags.BoolVar(&f.cpu.Dedicated, "dedicated-cpus", false, "give each vCPU a CPU of its host's to itself")
	flags.StringVar(&spec.HugePages, "huge-pages", "", "keep its memory in huge pages of this `size`, such as 2Mi")
	flags.Uint32Var(&f.numaNodes, "numa-nodes", 0, "1 to keep it within a NUMA node, or more to give it that many of its own")
	flags.Uint32Var(&spec.MaxVcpus, "max-vcpus", 0, "the most vCPUs that it can be given while it runs")
	flags.StringVar(&spec.MaxMemory, "max-memory", "", "the most memory that it can be given while it runs, as a `size`")
	flags.StringArrayVar(&spec.PciDevices, "pci-device", nil, "a `VENDOR:DEVICE` that a host offers, such as 10de:20b5")
	return f
}

// windowsFlags has what --os windows stands for. The installer has drivers for SATA and e1000e, and none for virtio.
// The enlightenments leave out the two that would tie the guest to its host's TSC.
var windowsFlags = map[string]string{
	"display": "VNC", "uefi": "true", "secure-boot": "true", "tpm": "true", "clock": "LocalTime",
	"disk-bus": "sata", "network-model": "e1000e",
	"hyperv": "relaxed,vapic,spinlocks,vpindex,runtime,synic,stimer,reset,tlbflush,ipi",
}

func (f *hardwareFlags) isWindows() bool { return strings.EqualFold(f.os, "windows") }

// takeOS sets the flags that follow from --os, and that were not given.
func (f *hardwareFlags) takeOS() error {
	if !f.isWindows() {
		if f.os != "" && !strings.EqualFold(f.os, "linux") {
			return env.WrongCallf("--os: %q is neither linux nor windows", f.os)
		}
		return nil
	}
	defaults := maps.Clone(windowsFlags)
	if f.flags.Changed("uefi") && !f.uefi {
		delete(defaults, "secure-boot")
	}
	// Windows 11 needs two cores, and its editions use no more than one or two sockets.
	if f.spec.GetFlavor() == "" {
		defaults["vcpus"], defaults["memory"] = "2", "4Gi"
		defaults["cpu-topology"] = fmt.Sprint("sockets=", max(f.numaNodes, 1))
	}
	if f.disk.GetImage() == "" {
		defaults["disk-size"] = "64Gi"
	}
	var err error
	for name, value := range defaults {
		if !f.flags.Changed(name) {
			err = errors.Join(err, f.flags.Set(name, value))
		}
	}
	return err
}

// apply puts the flags into the spec, its disk and the pattern of its interfaces.
func (f *hardwareFlags) apply() error {
	if strings.EqualFold(f.display, "none") {
		f.display = ""
	}
	f.cpu.Topology, f.disk.Limits, f.nic.Limits = new(droverv1.CPUTopology), new(droverv1.DiskLimits), new(droverv1.InterfaceLimits)
	f.boot.Order = make([]droverv1.BootDevice, len(f.bootOrder))
	problems := map[string]error{
		"display": env.ParseEnum(&f.spec.Display, f.display), "clock": env.ParseEnum(&f.spec.Clock, f.clock),
		"disk-bus": env.ParseEnum(&f.disk.Bus, f.diskBus), "network-model": env.ParseEnum(&f.nic.Model, f.nicModel),
		"cpu-mode": env.ParseEnum(&f.cpu.Mode, f.cpuMode), "cpu-topology": env.ParseFields(f.cpu.GetTopology(), f.topology),
		"disk-limits": env.ParseFields(f.disk.GetLimits(), f.diskLimits), "network-limits": env.ParseFields(f.nic.GetLimits(), f.nicLimits),
	}
	for i, device := range f.bootOrder {
		problems["boot-order"] = cmp.Or(problems["boot-order"], env.ParseEnum(&f.boot.Order[i], device))
	}
	for _, flag := range slices.Sorted(maps.Keys(problems)) {
		if problems[flag] != nil {
			return env.WrongCallf("--%s: %w", flag, problems[flag])
		}
	}
	if !f.guestAgent {
		f.spec.GuestAgent = new(false)
	}
	if !f.entropy {
		f.spec.Entropy = new(false)
	}
	if f.uefi || f.boot.GetSecureBoot() {
		f.boot.Firmware = droverv1.Firmware_FIRMWARE_UEFI
	}
	f.cpu.Topology = env.UnlessEmpty(f.cpu.Topology)
	f.disk.Limits, f.nic.Limits = env.UnlessEmpty(f.disk.Limits), env.UnlessEmpty(f.nic.Limits)
	f.spec.Boot, f.spec.Cpu, f.spec.Numa = env.UnlessEmpty(f.boot), env.UnlessEmpty(f.cpu), env.UnlessEmpty(&droverv1.NUMA{Nodes: f.numaNodes})
	return nil
}
