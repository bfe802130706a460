package domain

import (
	"cmp"
	"maps"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The option ROMs that QEMU loads, by libvirt's name for the model of an interface or a display.
var (
	interfaceROMs = map[string]string{
		"virtio": "efi-virtio.rom", "e1000": "efi-e1000.rom", "e1000e": "efi-e1000e.rom", "rtl8139": "efi-rtl8139.rom",
		"pcnet": "efi-pcnet.rom", "ne2k_pci": "efi-ne2k_pci.rom", "vmxnet3": "efi-vmxnet3.rom",
	}
	displayROMs = map[string]string{
		"vga": "vgabios-stdvga.bin", "cirrus": "vgabios-cirrus.bin", "qxl": "vgabios-qxl.bin", "vmvga": "vgabios-vmware.bin",
		"virtio": "vgabios-virtio.bin", "bochs": "vgabios-bochs-display.bin",
	}
)

// ROMs returns the names of QEMU's ROM files. The size of a ROM is part of a guest's state, so a target must have the same.
func ROMs() []string {
	return slices.Concat([]string{hazard.BIOS}, slices.Sorted(maps.Values(interfaceROMs)), slices.Sorted(maps.Values(displayROMs)))
}

// romsOf returns the names of QEMU's ROMs that a domain loads, and the paths of any ROMs of its own.
func romsOf(d *libvirtxml.Domain) (names, paths []string) {
	if cpu.ParseArchitecture(d.OS.Type.Arch) != cpu.X86 {
		return nil, nil
	}
	if loaderOf(d) == "" && d.OS.Firmware != "efi" {
		names = append(names, hazard.BIOS)
	}
	for _, element := range d.Devices.Interfaces {
		switch rom := cmp.Or(element.ROM, new(libvirtxml.DomainROM)); {
		case rom.Enabled == "no" || rom.Bar == "off":
		case rom.File != nil && *rom.File != "":
			paths = append(paths, *rom.File)
		case rom.File == nil:
			names = append(names, interfaceROMs[modelOf(&element)])
		}
	}
	if videos := d.Devices.Videos; len(videos) > 0 { // libvirt lists the primary one first, and only that has a ROM
		names = append(names, displayROMs[videos[0].Model.Type])
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), paths
}

// defineFirmware says which firmware a new domain has, and what that tries to boot from.
func defineFirmware(d *libvirtxml.Domain, spec *droverv1.VirtualMachineSpec) {
	boot := spec.GetBoot()
	switch {
	case boot.GetSecureBoot():
		d.OS.Firmware = "efi"
		d.OS.FirmwareInfo = &libvirtxml.DomainOSFirmwareInfo{Features: []libvirtxml.DomainOSFirmwareFeature{
			{Name: "secure-boot", Enabled: "yes"}, {Name: "enrolled-keys", Enabled: "yes"},
		}}
		if d.Features != nil { // on x86, only code in system management mode may write the variables
			d.OS.Loader, d.Features.SMM = &libvirtxml.DomainLoader{Secure: "yes"}, &libvirtxml.DomainFeatureSMM{State: "on"}
		}
	case boot.GetFirmware() == droverv1.Firmware_FIRMWARE_UEFI:
		d.OS.Firmware = "efi"
		d.OS.FirmwareInfo = &libvirtxml.DomainOSFirmwareInfo{Features: []libvirtxml.DomainOSFirmwareFeature{{Name: "secure-boot", Enabled: "no"}}}
	}
	order := boot.GetOrder()
	if len(order) == 0 && len(spec.GetCdroms()) > 0 {
		order = []droverv1.BootDevice{droverv1.BootDevice_BOOT_DEVICE_DISK, droverv1.BootDevice_BOOT_DEVICE_CDROM}
	}
	for _, device := range order {
		d.OS.BootDevices = append(d.OS.BootDevices, libvirtxml.DomainBootDevice{Dev: bootDevices[device]})
	}
}

var bootDevices = map[droverv1.BootDevice]string{
	droverv1.BootDevice_BOOT_DEVICE_DISK: "hd", droverv1.BootDevice_BOOT_DEVICE_CDROM: "cdrom",
	droverv1.BootDevice_BOOT_DEVICE_NETWORK: "network",
}

func loaderOf(d *libvirtxml.Domain) string {
	if d.OS.Loader == nil {
		return ""
	}
	return d.OS.Loader.Path
}

// localizeFirmware gives a domain the host's UEFI image and the path of its variables.
func (site *Site) localizeFirmware(os *libvirtxml.DomainOS) {
	if site.Variables != "" || site.Firmware != nil {
		os.NVRam = cmp.Or(os.NVRam, new(libvirtxml.DomainNVRam))
	}
	if image := site.Firmware; image != nil {
		os.Loader = cmp.Or(os.Loader, new(libvirtxml.DomainLoader))
		os.Loader.Path = image.GetPath()
		os.Loader.Readonly = "yes"
		os.Loader.Type = "pflash"
		os.NVRam.Template = image.GetVariablesTemplate()
	}
	// libvirt 9.0 refuses a domain that both names its firmware and asks for one to be chosen.
	if os.Loader != nil && os.Loader.Path != "" {
		os.Firmware, os.FirmwareInfo = "", nil
	}
	switch {
	case site.Variables == "":
	case site.CanKeepVariablesOwner:
		os.NVRam.NVRam, os.NVRam.Source = "", fileSource(site.Variables)
	default:
		os.NVRam.NVRam, os.NVRam.Source = site.Variables, nil
	}
}
