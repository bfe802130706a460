package domain

import (
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// video is a graphics card. It can migrate unless it renders on the host's GPU.
var video = device{
	name:      "graphics card",
	migration: depends,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error {
		switch isPC := site.CPU.Architecture == cpu.X86; {
		case hasDisplay(vm) && isPC:
			d.Devices.Videos = []libvirtxml.DomainVideo{vga(displayMemory)}
		case hasDisplay(vm):
			d.Devices.Videos = []libvirtxml.DomainVideo{{Model: libvirtxml.DomainVideoModel{Type: "virtio"}}}
		case isPC && len(Drives(vm)) > 0 && getsVGA(vm):
			d.Devices.Videos = []libvirtxml.DomainVideo{vga(textMemory)}
		}
		return nil
	},
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		accelerated := func(v libvirtxml.DomainVideo) bool { return v.Model.Accel != nil && v.Model.Accel.Accel3D == "yes" }
		return obstacleIf(slices.ContainsFunc(d.Devices.Videos, accelerated), "3D graphics on the host's GPU")
	},
}

// getsVGA reports whether a VM boots through a BIOS and a boot loader. The boot loaders of some cloud images are reported
// to reset a machine that has no graphics card. VMs from before feature level Platform keep the hardware that they had.
func getsVGA(vm *nodev1.Assignment) bool {
	boot := vm.GetSpec().GetBoot()
	usesBootLoader := boot.GetFirmware() != droverv1.Firmware_FIRMWARE_UEFI && boot.GetKernel() == nil
	return usesBootLoader && version.Level(vm.GetHardwareLevel()) >= version.Platform
}

// The memory of a graphics card, in KiB: for one that nobody looks at, and for screens of up to 2560 by 1600.
const textMemory, displayMemory = 4096, 16384

func vga(kiB uint) libvirtxml.DomainVideo {
	return libvirtxml.DomainVideo{Model: libvirtxml.DomainVideoModel{Type: "vga", VRam: kiB}, Address: rootBusSlot(0x10)}
}

// HasScreen reports whether a domain has a graphics card.
func HasScreen(definition string) bool {
	d, err := parse(definition)
	return err == nil && slices.ContainsFunc(d.Devices.Videos, func(v libvirtxml.DomainVideo) bool { return v.Model.Type != "none" })
}
