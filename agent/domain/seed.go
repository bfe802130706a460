package domain

import (
	"libvirt.org/go/libvirtxml"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// seed is the read-only disk with a VM's cloud-init files. Every host writes its own copy. Once it is defined, cdrom looks after it.
var seed = device{
	name:      "cloud-init seed",
	field:     "cloud_init",
	hotPlug:   true,
	migration: always,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, _ *Site) error {
		for _, drive := range Drives(vm) {
			if drive.Disk == nil && drive.CDROM == nil {
				d.Devices.Disks = append(d.Devices.Disks, readOnlyDrive("disk", drive.Target, "virtio"))
			}
		}
		return nil
	},
}
