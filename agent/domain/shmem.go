package domain

import "libvirt.org/go/libvirtxml"

// sharedMemory is a region of memory that the guest shares with processes on its host.
var sharedMemory = device{
	name:      "shared memory",
	hotPlug:   true,
	migration: never,
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		return obstacleIf(len(d.Devices.Shmems) > 0, "memory shared with the host")
	},
}
