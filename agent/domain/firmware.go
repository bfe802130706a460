package domain

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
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

// ROMs returns the files of QEMU's whose size is part of a guest's state.
func ROMs() []string {
	return slices.Concat([]string{hazard.BIOS}, slices.Sorted(maps.Values(interfaceROMs)), slices.Sorted(maps.Values(displayROMs)))
}

// romsOf returns those of ROMs that a domain loads, and the paths of the ROMs that it names itself.
func romsOf(d *libvirtxml.Domain) (names, paths []string) {
	if cpu.ParseArchitecture(d.OS.Type.Arch) != cpu.X86 {
		return nil, nil
	}
	if loaderOf(d) == "" && d.OS.Firmware != "efi" {
		names = append(names, hazard.BIOS)
	}
	for _, nic := range d.Devices.Interfaces {
		switch rom := cmp.Or(nic.ROM, new(libvirtxml.DomainROM)); {
		case rom.Enabled == "no" || rom.Bar == "off":
		case rom.File != nil && *rom.File != "":
			paths = append(paths, *rom.File)
		case rom.File == nil:
			names = append(names, interfaceROMs[modelOf(&nic)])
		}
	}
	if videos := d.Devices.Videos; len(videos) > 0 { // libvirt lists the primary one first, and only that has a ROM
		names = append(names, displayROMs[videos[0].Model.Type])
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), paths
}

// modelOf takes the transitional and non-transitional models for virtio.
func modelOf(nic *libvirtxml.DomainInterface) string {
	if nic.Model == nil {
		return ""
	} else if strings.HasPrefix(nic.Model.Type, "virtio") {
		return "virtio"
	}
	return nic.Model.Type
}

func loaderOf(d *libvirtxml.Domain) string {
	if d.OS.Loader == nil {
		return ""
	}
	return d.OS.Loader.Path
}

// settleFirmware gives a domain the host's UEFI image and the path of its variables.
func (site *Site) settleFirmware(os *libvirtxml.DomainOS) {
	if site.Variables != "" || site.Firmware != nil {
		os.NVRam = cmp.Or(os.NVRam, new(libvirtxml.DomainNVRam))
	}
	if image := site.Firmware; image != nil {
		os.Loader = cmp.Or(os.Loader, new(libvirtxml.DomainLoader))
		os.Loader.Path, os.Loader.Readonly, os.Loader.Type, os.NVRam.Template = image.GetPath(), "yes", "pflash", image.GetVariablesTemplate()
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

// getsBIOSDisplay reports whether a VM starts from a BIOS without a kernel of its own, and was created since such VMs have a display.
func getsBIOSDisplay(vm *nodev1.Assignment) bool {
	boot := vm.GetSpec().GetBoot()
	return version.Level(vm.GetHardwareLevel()) >= version.Platform && boot.GetFirmware() != droverv1.Firmware_FIRMWARE_UEFI && boot.GetKernel() == nil
}

// biosDisplay is for the boot loaders of some cloud images, which are reported to reset a BIOS machine that has no display.
// It has a slot out of the way, so that the other devices keep the addresses that they have without it.
func biosDisplay() libvirtxml.DomainVideo {
	var zero, slot uint = 0, 0x10
	return libvirtxml.DomainVideo{
		Model:   libvirtxml.DomainVideoModel{Type: "vga", VRam: 4096},
		Address: &libvirtxml.DomainAddress{PCI: &libvirtxml.DomainAddressPCI{Domain: &zero, Bus: &zero, Slot: &slot, Function: &zero}},
	}
}
