package domain

import (
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// input is a keyboard, a mouse or a tablet. It can migrate if it is emulated.
// A display comes with a tablet, which keeps the guest's pointer where the viewer's is.
// It is on USB, for which every installer has a driver.
var input = device{
	name:      "input device",
	hotPlug:   true,
	migration: depends,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error {
		if !hasDisplay(vm) {
			return nil
		}
		usb := slices.IndexFunc(d.Devices.Controllers, func(c libvirtxml.DomainController) bool { return c.Type == "usb" })
		d.Devices.Controllers[usb].Model = "qemu-xhci"
		d.Devices.Inputs = []libvirtxml.DomainInput{{Type: "tablet", Bus: "usb"}}
		if site.CPU.Architecture != cpu.X86 { // which has a PS/2 keyboard
			d.Devices.Inputs = append(d.Devices.Inputs, libvirtxml.DomainInput{Type: "keyboard", Bus: "usb"})
		}
		return nil
	},
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		physical := func(i libvirtxml.DomainInput) bool { return i.Type == "evdev" || i.Type == "passthrough" }
		return obstacleIf(slices.ContainsFunc(d.Devices.Inputs, physical), "an input device of the host's")
	},
}
