package domain

import "libvirt.org/go/libvirtxml"

// filesystem is a directory of the host's that is shared with the guest, through virtiofs or 9p.
var filesystem = device{
	name:      "shared directory",
	hotPlug:   true,
	migration: never,
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		return obstacleIf(len(d.Devices.Filesystems) > 0, "a directory of the host's")
	},
}
