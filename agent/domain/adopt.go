package domain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/diskimage"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// HostNames is what a host calls the things that a domain uses.
type HostNames struct {
	CPU *cpu.Host
	// Volume returns the volume at a source, or nil if it is in no pool.
	Volume func(Source) *droverv1.Volume
	// IsLocal reports whether only this host sees a pool.
	IsLocal func(pool string) bool
	// Network returns the name of a bridge's untagged network, or "".
	Network func(bridge string) string
}

// reader gathers a VM from a domain.
type reader struct {
	HostNames
	spec     *droverv1.VirtualMachineSpec
	adoption *droverv1.Adoption
	warnings []string
}

func (r *reader) obstacle(format string, args ...any) {
	r.adoption.Obstacles = append(r.adoption.Obstacles, fmt.Sprintf(format, args...))
}

func (r *reader) warn(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// Adopt describes a running domain as a VM. saved is the XML that it would next boot with. The VM
// models what migration has to know, and keeps that XML for the rest.
func Adopt(live, saved string, here HostNames) (vm *droverv1.VirtualMachine, warnings []string, err error) {
	d, err := parse(live)
	if err != nil {
		return nil, nil, err
	}
	next, err := parse(saved)
	if err != nil {
		return nil, nil, err
	}
	if slices.ContainsFunc(d.Devices.TPMs, fleeting) {
		return nil, nil, errors.New("libvirt would delete the state of its emulated TPM when it next stops; " +
			"give the TPM's backend persistent_state='yes', and restart the domain")
	}
	setMark(next, "")
	r := &reader{
		HostNames: here,
		spec:         &droverv1.VirtualMachineSpec{Vcpus: vcpusOf(d), Memory: memoryOf(d).String(), Cpu: withFeatures(next, d, here.CPU)},
		adoption:     &droverv1.Adoption{Domain: d.Name, Cpu: withFeatures(next, d, here.CPU), MachineType: next.OS.Type.Machine, Emulated: new(next.Type == "qemu")},
	}
	if r.adoption.Definition, err = next.Marshal(); err != nil {
		return nil, nil, err
	}
	r.readBoot(d.OS)
	r.readDrives(d.Devices.Disks)
	r.readInterfaces(d.Devices.Interfaces)
	r.readTies(d)
	if len(next.Devices.Disks) != len(d.Devices.Disks) || len(next.Devices.Interfaces) != len(d.Devices.Interfaces) {
		r.warn("its disks or interfaces are not those of its definition, which is what it will next boot with")
	}

	// What it runs with decides where it can go, whatever its definition has been changed to.
	running := cpuSpecOf(d)
	if running.GetMode() == cpu.Passthrough {
		running = withFeatures(d, d, here.CPU)
	} else if r.spec.GetCpu().GetMode() == cpu.HostModel {
		running = cpuSpecOf(next)
	}
	request := cpu.NewRequest(running, 0)
	planned := request.Plan(here.CPU, nil, here.CPU.Catalog, 0)
	frozen, err := FrozenCPU(live, &nodev1.Assignment{Spec: &droverv1.VirtualMachineSpec{Cpu: running}, Cpu: planned.Proto()}, here.CPU)
	if err != nil {
		return nil, nil, err
	}
	status := &droverv1.VirtualMachineStatus{Cpu: frozen, MachineType: d.OS.Type.Machine, Adoption: r.adoption, Accelerator: droverv1.Accelerator_ACCELERATOR_KVM}
	if d.Type == "qemu" {
		status.Accelerator = droverv1.Accelerator_ACCELERATOR_EMULATION
	}
	return &droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Uid: d.UUID}, Spec: r.spec, Status: status}, r.warnings, nil
}

// fleeting is true of a TPM whose state does not outlive a transient domain.
func fleeting(tpm libvirtxml.DomainTPM) bool {
	return tpm.Backend != nil && tpm.Backend.Emulator != nil && tpm.Backend.Emulator.PersistentState != "yes"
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

// withFeatures is cpuSpecOf with the features that a definition asks for or turns off. It leaves out one that the host
// does not offer and the running domain names all the same: that follows from its topology, or it runs without it.
func withFeatures(d, running *libvirtxml.Domain, host *cpu.Host) *droverv1.CPUSpec {
	spec := cpuSpecOf(d)
	for _, feature := range cmp.Or(d.CPU, new(libvirtxml.DomainCPU)).Features {
		name := cpu.FeatureName(feature.Name)
		named := running.CPU != nil && slices.ContainsFunc(running.CPU.Features, func(f libvirtxml.DomainCPUFeature) bool { return f.Name == feature.Name })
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

// readOnly returns the volume of a file that the guest only reads. One in no pool is no obstacle, as
// the rule files finds the hosts that have it too.
func (r *reader) readOnly(what string, source Source) *droverv1.Volume {
	if source.Path == "" {
		return nil
	}
	volume := r.Volume(source)
	if volume == nil {
		r.warn("%s, %s, is in no pool, so a target needs the same file at that path", what, source.Path)
	}
	return volume
}

func (r *reader) readBoot(os *libvirtxml.DomainOS) {
	boot := &droverv1.Boot{Kernel: r.readOnly("its kernel", Source{Path: os.Kernel})}
	if initrd := r.readOnly("its initrd", Source{Path: os.Initrd}); boot.GetKernel() != nil {
		boot.Initrd = initrd
	}
	if os.NVRam != nil {
		path := os.NVRam.NVRam
		if source := os.NVRam.Source; source != nil && source.File != nil {
			path = source.File.File
		}
		boot.Variables = r.Volume(Source{Path: path})
		if boot.GetVariables() != nil {
			boot.Firmware = droverv1.Firmware_FIRMWARE_UEFI
		} else {
			r.warn("its UEFI variables, %s, are in no pool, so they follow a live migration but not a boot on another host", path)
		}
	}
	if boot.GetKernel() != nil || boot.GetVariables() != nil {
		r.spec.Boot = boot
	}
}

func (r *reader) readDrives(disks []libvirtxml.DomainDisk) {
	var cdroms []string
	for _, disk := range disks {
		if disk.ReadOnly == nil {
			r.readDisk(&disk)
		} else if volume := r.readOnly("what is in its drive "+disk.Target.Dev, sourceOf(disk.Source)); volume != nil {
			r.spec.Cdroms = append(r.spec.Cdroms, &droverv1.CDROM{Pool: volume.GetPool(), Volume: volume.GetVolume()})
			cdroms = append(cdroms, disk.Target.Dev)
		}
	}
	r.adoption.Drives = append(r.adoption.Drives, cdroms...)
}

func (r *reader) readDisk(disk *libvirtxml.DomainDisk) {
	source, name, driver := sourceOf(disk.Source), disk.Target.Dev, cmp.Or(disk.Driver, new(libvirtxml.DomainDiskDriver))
	volume := r.Volume(source)
	format, known := map[string]droverv1.DiskFormat{"raw": diskimage.Raw, "qcow2": diskimage.QCOW2}[driver.Type]
	switch {
	case volume == nil:
		r.obstacle("its disk %s (%s) is not a volume of any pool in the agent's configuration", name, source.Path)
		return
	case !known:
		r.obstacle("its disk %s has the format %s, and not raw or qcow2", name, driver.Type)
		return
	case disk.Shareable != nil || disk.Transient != nil || disk.Source.Encryption != nil || disk.Encryption != nil || disk.Source.DataStore != nil:
		r.obstacle("its disk %s is shareable, transient or encrypted, or has a data file", name)
		return
	}
	// A migration copies a local disk together with its backing files, so those can be anywhere.
	local := r.IsLocal(volume.GetPool())
	for base := disk.BackingStore; !local && base != nil && sourceOf(base.Source).Path != ""; base = base.BackingStore {
		if other := r.Volume(sourceOf(base.Source)); other.GetPool() != volume.GetPool() {
			r.obstacle("its disk %s has a backing file, %s, outside the pool %s", name, sourceOf(base.Source).Path, volume.GetPool())
		}
	}
	r.spec.Disks = append(r.spec.Disks, &droverv1.Disk{Pool: volume.GetPool(), Volume: volume.GetVolume(), Format: format})
	r.adoption.Drives = append(r.adoption.Drives, name)
}

func (r *reader) readInterfaces(nics []libvirtxml.DomainInterface) {
	for _, nic := range nics {
		source, bridge := cmp.Or(nic.Source, new(libvirtxml.DomainInterfaceSource)), ""
		switch {
		case source.User != nil:
			continue
		case source.Bridge != nil:
			bridge = source.Bridge.Bridge
		case source.Network != nil:
			bridge = source.Network.Bridge
		}
		if network := r.Network(bridge); network != "" && nic.VLan == nil {
			r.spec.Interfaces = append(r.spec.Interfaces, &droverv1.Interface{Network: network, Mac: macOf(&nic)})
		} else {
			r.obstacle("its interface %s (%s) is not on a network in the agent's configuration", macOf(&nic), cmp.Or(bridge, "no bridge"))
		}
	}
}
