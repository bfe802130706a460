package domain

import (
	"path/filepath"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// cdrom is a CD-ROM drive. In a domain that exists, every read-only drive is treated as one. A SATA drive cannot be
// hot-plugged, though its disc can be changed. A disc does not tie a guest to one host: any host with the same file will do.
var cdrom = device{
	name:      "CD-ROM drive",
	field:     "cdroms",
	migration: always,
	define:    defineCDROMs,
	localize: func(d *libvirtxml.Domain, site *Site) []string {
		for _, element := range readOnlyDrives(d) {
			site.attach(element) // a disc that the VM does not list stays at its path
		}
		return nil
	},
	hostFiles: func(d *libvirtxml.Domain) (files []hostFile) {
		for _, element := range readOnlyDrives(d) {
			// The path of a disc in Ceph is POOL/IMAGE.
			if source := sourceOf(element.Source); source.Path != "" && (filepath.IsAbs(source.Path) || source.Ceph != nil) {
				files = append(files, hostFile{path: source.Path, disc: true})
			}
		}
		return files
	},
	// Adoption.Drives lists the CD-ROM drives after the disks, so this must come after disk in devices.
	adopt: func(d *libvirtxml.Domain, into *adopter) {
		for _, element := range readOnlyDrives(d) {
			if volume := into.readOnlyVolume("what is in its drive "+element.Target.Dev, sourceOf(element.Source)); volume != nil {
				into.spec.Cdroms = append(into.spec.Cdroms, &droverv1.CDROM{Pool: volume.GetPool(), Volume: volume.GetVolume()})
				into.adoption.Drives = append(into.adoption.Drives, element.Target.Dev)
			}
		}
	},
}

func readOnlyDrives(d *libvirtxml.Domain) []*libvirtxml.DomainDisk { return drivesOf(d, true) }

func defineCDROMs(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error {
	for _, drive := range Drives(vm) {
		if drive.CDROM == nil {
			continue
		}
		element := readOnlyDrive("cdrom", drive.Target, "sata")
		if site.CPU.Architecture != cpu.X86 {
			putOnSCSI(&element)
			addSCSIController(d)
		}
		d.Devices.Disks = append(d.Devices.Disks, element)
	}
	return nil
}

func readOnlyDrive(kind, target, bus string) libvirtxml.DomainDisk {
	return libvirtxml.DomainDisk{
		Device:   kind,
		ReadOnly: new(libvirtxml.DomainDiskReadOnly),
		Driver:   &libvirtxml.DomainDiskDriver{Name: "qemu", Type: "raw"},
		Target:   &libvirtxml.DomainDiskTarget{Dev: target, Bus: bus},
	}
}
