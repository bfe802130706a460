package domain

import (
	"slices"

	"libvirt.org/go/libvirtxml"
)

// input is a keyboard, a mouse or a tablet. It can migrate if it is emulated.
var input = device{
	name:      "input device",
	hotPlug:   true,
	migration: depends,
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		physical := func(i libvirtxml.DomainInput) bool { return i.Type == "evdev" || i.Type == "passthrough" }
		return obstacleIf(slices.ContainsFunc(d.Devices.Inputs, physical), "an input device of the host's")
	},
}
