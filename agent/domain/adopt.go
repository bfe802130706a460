package domain

import (
	"cmp"
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// HostNames gives the names by which a host knows the things that a domain uses.
type HostNames struct {
	CPU *cpu.Host
	// Volume returns the volume at a source, or nil if it is in no pool.
	Volume func(Source) *droverv1.Volume
	// IsLocal reports whether only this host sees a pool.
	IsLocal func(pool string) bool
	// Network returns the name of a bridge's untagged network, or "".
	Network func(bridge string) string
}

// adopter builds a VM from a domain.
type adopter struct {
	HostNames
	spec     *droverv1.VirtualMachineSpec
	adoption *droverv1.Adoption
	warnings []string
}

func (a *adopter) addObstacles(obstacles []string) {
	a.adoption.Obstacles = append(a.adoption.Obstacles, obstacles...)
}

func (a *adopter) warn(format string, args ...any) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, args...))
}

// Adopt describes a running domain as a VM. saved is the XML that the domain would next boot with. The VM's spec has only what
// placement and migration need to know. For everything else the VM keeps that XML.
func Adopt(live, saved string, here HostNames) (vm *droverv1.VirtualMachine, warnings []string, err error) {
	d, err := parse(live)
	if err != nil {
		return nil, nil, err
	}
	next, err := parse(saved)
	if err != nil {
		return nil, nil, err
	}
	if err := checkTPMState(d); err != nil {
		return nil, nil, err
	}
	setMark(next, "")
	a := &adopter{
		HostNames: here,
		spec:      &droverv1.VirtualMachineSpec{Vcpus: vcpusOf(d), Memory: memoryOf(d).String(), Cpu: withFeatures(next, d, here.CPU)},
		adoption: &droverv1.Adoption{
			Domain: d.Name, Cpu: withFeatures(next, d, here.CPU), MachineType: next.OS.Type.Machine, Emulated: new(next.Type == "qemu"),
		},
	}
	a.adoption.Definition, err = next.Marshal()
	if err != nil {
		return nil, nil, err
	}
	a.readBoot(d.OS)
	a.readDevices(d)
	a.readMachine(d)
	if len(next.Devices.Disks) != len(d.Devices.Disks) || len(next.Devices.Interfaces) != len(d.Devices.Interfaces) {
		a.warn("its disks or interfaces are not those of its definition, which is what it will next boot with")
	}

	// The CPU that the guest runs with decides where it can go, even if its definition has been changed since.
	running := cpuSpecOf(d)
	if running.GetMode() == cpu.Passthrough {
		running = withFeatures(d, d, here.CPU)
	} else if a.spec.GetCpu().GetMode() == cpu.HostModel {
		running = cpuSpecOf(next)
	}
	request := cpu.NewRequest(running, 0)
	planned := request.Plan(here.CPU, nil, here.CPU.Catalog, 0)
	frozen, err := FrozenCPU(live, &nodev1.Assignment{Spec: &droverv1.VirtualMachineSpec{Cpu: running}, Cpu: planned.Proto()}, here.CPU)
	if err != nil {
		return nil, nil, err
	}
	status := &droverv1.VirtualMachineStatus{
		Cpu: frozen, MachineType: d.OS.Type.Machine, Adoption: a.adoption, Accelerator: droverv1.Accelerator_ACCELERATOR_KVM,
	}
	if d.Type == "qemu" {
		status.Accelerator = droverv1.Accelerator_ACCELERATOR_EMULATION
	}
	return &droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Uid: d.UUID}, Spec: a.spec, Status: status}, a.warnings, nil
}

func cpuSpecOf(d *libvirtxml.Domain) *droverv1.CPUSpec {
	switch {
	case d.CPU == nil:
		return &droverv1.CPUSpec{Mode: cpu.None}
	case d.CPU.Mode == "host-passthrough" || d.CPU.Mode == "maximum":
		return &droverv1.CPUSpec{Mode: cpu.Passthrough}
	case d.CPU.Mode == "host-model":
		return &droverv1.CPUSpec{Mode: cpu.HostModel}
	case d.CPU.Model == nil:
		return &droverv1.CPUSpec{Mode: cpu.None}
	default:
		return &droverv1.CPUSpec{Mode: cpu.Custom, Model: d.CPU.Model.Value}
	}
}

// withFeatures is cpuSpecOf, plus the features that the definition adds or removes. It skips an added feature that the host does
// not offer but the running domain lists anyway. Such a feature either follows from the topology, or the guest runs without it.
func withFeatures(d, running *libvirtxml.Domain, host *cpu.Host) *droverv1.CPUSpec {
	spec := cpuSpecOf(d)
	for _, feature := range cmp.Or(d.CPU, new(libvirtxml.DomainCPU)).Features {
		name := cpu.FeatureName(feature.Name)
		isThis := func(f libvirtxml.DomainCPUFeature) bool { return f.Name == feature.Name }
		named := running.CPU != nil && slices.ContainsFunc(running.CPU.Features, isThis)
		switch feature.Policy {
		case "disable", "forbid":
			spec.Features = append(spec.Features, "-"+name)
		case "optional":
		default:
			if host.Features.Has(name) || !named {
				spec.Features = append(spec.Features, "+"+name)
			}
		}
	}
	return spec
}

// readOnlyVolume returns the volume of a file that the guest only reads, or nil. A file outside the pools is no obstacle, because
// the scheduler's rule "files" finds the other hosts that have it.
func (a *adopter) readOnlyVolume(what string, source Source) *droverv1.Volume {
	if source.Path == "" {
		return nil
	}
	volume := a.Volume(source)
	if volume == nil {
		a.warn("%s, %s, is in no pool, so a target needs the same file at that path", what, source.Path)
	}
	return volume
}

func (a *adopter) readBoot(os *libvirtxml.DomainOS) {
	boot := &droverv1.Boot{Kernel: a.readOnlyVolume("its kernel", Source{Path: os.Kernel})}
	if initrd := a.readOnlyVolume("its initrd", Source{Path: os.Initrd}); boot.GetKernel() != nil {
		boot.Initrd = initrd
	}
	if os.NVRam != nil {
		path := os.NVRam.NVRam
		if source := os.NVRam.Source; source != nil && source.File != nil {
			path = source.File.File
		}
		boot.Variables = a.Volume(Source{Path: path})
		if boot.GetVariables() != nil {
			boot.Firmware = droverv1.Firmware_FIRMWARE_UEFI
		} else {
			a.warn("its UEFI variables, %s, are in no pool, so they follow a live migration but not a boot on another host", path)
		}
	}
	if boot.GetKernel() != nil || boot.GetVariables() != nil {
		a.spec.Boot = boot
	}
}

// readDevices adds a domain's devices to the VM, and notes those that tie it to its host.
func (a *adopter) readDevices(d *libvirtxml.Domain) {
	for _, dev := range devices {
		if dev.adopt != nil {
			dev.adopt(d, a)
		}
		if dev.boundTo != nil {
			a.addObstacles(dev.boundTo(d, a.HostNames))
		}
	}
}

// readMachine notes what ties a domain to its host, or limits its other hosts, apart from its devices.
func (a *adopter) readMachine(d *libvirtxml.Domain) {
	a.addObstacles(obstacleIf(d.LaunchSecurity != nil, "memory that this host's CPU encrypts"))
	a.addObstacles(obstacleIf(d.CPU != nil && d.CPU.Migratable == "off", "a CPU with migratable='off'"))
	a.addObstacles(obstacleIf(hasUnfixedTSC(d), "invtsc and no fixed frequency of its TSC"))
	if cpus, nodes := pinning(d); cpus+nodes > 0 {
		a.warn("it is pinned to CPUs or NUMA nodes by their numbers, and keeps those numbers on any host that has them")
	}
	if d.QEMUCommandline != nil {
		a.warn("it has arguments of its own for QEMU, and what those need of a host is not judged")
	}
}

// hasUnfixedTSC reports whether a domain has invtsc without a fixed frequency. libvirt refuses to migrate such a domain,
// because its clock could change speed.
func hasUnfixedTSC(d *libvirtxml.Domain) bool {
	isInvariant := func(f libvirtxml.DomainCPUFeature) bool { return f.Name == "invtsc" && f.Policy == "require" }
	return d.CPU != nil && slices.ContainsFunc(d.CPU.Features, isInvariant) && fixedTSC(d) == 0
}
