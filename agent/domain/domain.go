// Package domain turns a VM into libvirt's XML, and reads back what libvirt made of it.
//
// It does no I/O: the caller says where this host keeps the VM's volumes and networks. All XML is
// built by an encoder, so nothing that a user wrote can become markup.
package domain

import (
	"fmt"

	"google.golang.org/protobuf/proto"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Define returns the XML of a VM's domain.
func Define(vm *nodev1.Assignment, site *Site) (string, error) {
	element, err := Mark(vm)
	if err != nil {
		return "", err
	}
	d, err := define(vm, site)
	if err != nil {
		return "", err
	}
	setMark(d, element)
	return d.Marshal()
}

// DefineUnmarked returns the XML with which libvirt alone can boot a VM.
func DefineUnmarked(vm *nodev1.Assignment, site *Site) (string, error) {
	d, err := define(vm, site)
	if err != nil {
		return "", err
	}
	setMark(d, "")
	return d.Marshal()
}

func define(vm *nodev1.Assignment, site *Site) (d *libvirtxml.Domain, err error) {
	spec, adoption := vm.GetSpec(), vm.GetAdoption()
	if adoption != nil {
		d, err = parse(adoption.GetDefinition())
	} else {
		d, err = skeleton(vm, site)
	}
	if err != nil {
		return nil, err
	}
	memory, err := quantity.ParseBytes(spec.GetMemory())
	if err != nil {
		return nil, fmt.Errorf("memory: %w", err)
	}
	if memoryOf(d).WholeMiB() != memory.WholeMiB() {
		d.Memory, d.CurrentMemory = &libvirtxml.DomainMemory{Value: uint(memory.WholeMiB()), Unit: "MiB"}, nil
	}
	if vcpusOf(d) != spec.GetVcpus() {
		if d.VCPU = (&libvirtxml.DomainVCPU{Value: uint(spec.GetVcpus())}); d.CPU != nil {
			d.CPU.Topology = nil
		}
	}
	limitCPU(d, spec)
	if own := d.CPU; adoption == nil || vm.GetCpu() != nil && !proto.Equal(adoption.GetCpu(), spec.GetCpu()) {
		if err := setCPU(d, vm, site); err != nil {
			return nil, err
		}
		if own != nil {
			d.CPU.Topology, d.CPU.Numa = own.Topology, own.Numa
		}
	}
	dropUnnamed(d, vm, site.CPU)
	announceMTUs(d, vm)
	site.settle(d) // what it does not know of an adopted domain stays as it was
	return d, nil
}

// announceMTUs tells a guest the MTU that all of its possible hosts can carry. Its driver then sets that by itself.
func announceMTUs(d *libvirtxml.Domain, vm *nodev1.Assignment) {
	for _, nic := range vm.GetSpec().GetInterfaces() {
		mtu := uint(vm.GetPlatform().GetAnnouncedMtus()[nic.GetNetwork()])
		for i := range d.Devices.Interfaces {
			if element := &d.Devices.Interfaces[i]; mtu != 0 && macOf(element) == nic.GetMac() && modelOf(element) == "virtio" && element.MTU == nil {
				element.MTU = &libvirtxml.DomainInterfaceMTU{Size: mtu}
			}
		}
	}
}

// skeleton has all but a domain's size and CPU, and its host's paths.
func skeleton(vm *nodev1.Assignment, site *Site) (*libvirtxml.Domain, error) {
	spec, x86 := vm.GetSpec(), site.CPU.Architecture == cpu.X86
	d := &libvirtxml.Domain{
		Type: hypervisor.DomainType(site.Accelerator), Name: vm.GetName(), UUID: vm.GetUid(),
		Memory: new(libvirtxml.DomainMemory), VCPU: new(libvirtxml.DomainVCPU),
		OS: &libvirtxml.DomainOS{
			Type:    &libvirtxml.DomainOSType{Type: "hvm", Arch: string(site.CPU.Architecture), Machine: vm.GetMachineType()},
			Cmdline: spec.GetBoot().GetCmdline(),
		},
		Clock:   &libvirtxml.DomainClock{Offset: "utc"},
		OnCrash: "destroy",
		Devices: devices(vm, site),
	}
	if len(spec.GetCdroms()) > 0 {
		d.OS.BootDevices = []libvirtxml.DomainBootDevice{{Dev: "hd"}, {Dev: "cdrom"}}
	}
	if x86 {
		d.Features = &libvirtxml.DomainFeatureList{ACPI: new(libvirtxml.DomainFeature), APIC: new(libvirtxml.DomainFeatureAPIC)}
		d.Devices.Panics = []libvirtxml.DomainPanic{{Model: "isa"}}
	}
	if spec.GetBoot().GetFirmware() == droverv1.Firmware_FIRMWARE_UEFI {
		d.OS.Firmware, d.OS.FirmwareInfo = "efi", &libvirtxml.DomainOSFirmwareInfo{Features: []libvirtxml.DomainOSFirmwareFeature{{Name: "secure-boot", Enabled: "no"}}}
	}
	for _, address := range spec.GetPciDevices() {
		var segment, bus, slot, function uint
		if _, err := fmt.Sscanf(address, "%x:%x:%x.%x", &segment, &bus, &slot, &function); err != nil {
			return nil, fmt.Errorf("the PCI address %q: %w", address, err)
		}
		d.Devices.Hostdevs = append(d.Devices.Hostdevs, libvirtxml.DomainHostdev{Managed: "yes", SubsysPCI: &libvirtxml.DomainHostdevSubsysPCI{
			Source: &libvirtxml.DomainHostdevSubsysPCISource{Address: &libvirtxml.DomainAddressPCI{Domain: &segment, Bus: &bus, Slot: &slot, Function: &function}},
		}})
	}
	return d, nil
}

func devices(vm *nodev1.Assignment, site *Site) *libvirtxml.DomainDeviceList {
	list := &libvirtxml.DomainDeviceList{
		Serials:     []libvirtxml.DomainSerial{{Source: &libvirtxml.DomainChardevSource{Pty: new(libvirtxml.DomainChardevSourcePty)}}},
		Controllers: []libvirtxml.DomainController{{Type: "usb", Model: "none"}},
		MemBalloon:  &libvirtxml.DomainMemBalloon{Model: "none"},
	}
	if site.ConsoleLog != "" {
		list.Serials[0].Log = &libvirtxml.DomainChardevLog{File: site.ConsoleLog, Append: "on"}
	}
	for _, drive := range Drives(vm) {
		disk := libvirtxml.DomainDisk{
			Device: "disk", ReadOnly: new(libvirtxml.DomainDiskReadOnly),
			Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: FormatName(drive.Disk.GetFormat())},
			Target: &libvirtxml.DomainDiskTarget{Dev: drive.Target, Bus: "virtio"},
		}
		switch {
		case drive.Disk != nil:
			// Without discards, a copy of a sparse disk would take all of its size.
			disk.ReadOnly, disk.Driver.Cache, disk.Driver.Discard = nil, "none", "unmap"
		case drive.CDROM != nil && site.CPU.Architecture == cpu.X86:
			disk.Device, disk.Target.Bus = "cdrom", "sata"
		case drive.CDROM != nil:
			disk.Device, disk.Target.Bus = "cdrom", "scsi"
		}
		list.Disks = append(list.Disks, disk)
	}
	if site.CPU.Architecture == cpu.X86 && len(list.Disks) > 0 && getsBIOSDisplay(vm) {
		list.Videos = []libvirtxml.DomainVideo{biosDisplay()}
	}
	if site.CPU.Architecture != cpu.X86 && len(vm.GetSpec().GetCdroms()) > 0 {
		// libvirt before 11.6 would add an LSI controller, for which Arm's firmware has no driver.
		list.Controllers = append(list.Controllers, libvirtxml.DomainController{Type: "scsi", Model: "virtio-scsi"})
	}
	for _, nic := range vm.GetSpec().GetInterfaces() {
		list.Interfaces = append(list.Interfaces, libvirtxml.DomainInterface{
			MAC:   &libvirtxml.DomainInterfaceMAC{Address: nic.GetMac()},
			Model: &libvirtxml.DomainInterfaceModel{Type: "virtio"},
			// A boot ROM's size differs between builds of QEMU, and a migration fails if it does.
			ROM: &libvirtxml.DomainROM{Enabled: "no"},
		})
	}
	return list
}
