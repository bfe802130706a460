package domain

import (
	"cmp"
	"fmt"

	"libvirt.org/go/libvirtxml"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// disk is a drive that the guest writes to. It can migrate if it is a volume of a pool.
var disk = device{
	name:      "disk",
	field:     "disks",
	hotPlug:   true,
	migration: depends,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, _ *Site) error {
		for _, drive := range Drives(vm) {
			if drive.Disk != nil {
				d.Devices.Disks = append(d.Devices.Disks, writableDrive(drive))
			}
		}
		return nil
	},
	localize: func(d *libvirtxml.Domain, site *Site) (unlisted []string) {
		for _, element := range writableDrives(d) {
			if !site.attach(element) {
				unlisted = append(unlisted, "the disk "+element.Target.Dev)
			}
		}
		return unlisted
	},
	boundTo: func(d *libvirtxml.Domain, names HostNames) (obstacles []string) {
		for _, element := range writableDrives(d) {
			if listed, obstacle := readDisk(element, names); listed == nil {
				obstacles = append(obstacles, obstacle)
			} else {
				obstacles = append(obstacles, strayBackingFiles(element, listed.GetPool(), names)...)
			}
		}
		return obstacles
	},
	adopt: func(d *libvirtxml.Domain, into *adopter) {
		for _, element := range writableDrives(d) {
			if listed, _ := readDisk(element, into.HostNames); listed != nil {
				into.spec.Disks = append(into.spec.Disks, listed)
				into.adoption.Drives = append(into.adoption.Drives, element.Target.Dev)
			}
		}
	},
}

func writableDrive(drive Drive) libvirtxml.DomainDisk {
	return libvirtxml.DomainDisk{
		Device: "disk",
		// Without discards, the copy of a sparse disk would take up its full size.
		Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: FormatName(drive.Disk.GetFormat()), Cache: "none", Discard: "unmap"},
		Target: &libvirtxml.DomainDiskTarget{Dev: drive.Target, Bus: "virtio"},
	}
}

func writableDrives(d *libvirtxml.Domain) []*libvirtxml.DomainDisk { return drivesOf(d, false) }

// readDisk returns a domain's disk as a spec lists it, or nil and the reason why no spec can.
func readDisk(element *libvirtxml.DomainDisk, names HostNames) (listed *droverv1.Disk, obstacle string) {
	source, target := sourceOf(element.Source), element.Target.Dev
	formatName := cmp.Or(element.Driver, new(libvirtxml.DomainDiskDriver)).Type
	format, known := ParseFormat(formatName)
	switch volume := names.Volume(source); {
	case volume == nil:
		return nil, fmt.Sprintf("its disk %s (%s) is not a volume of any pool in the agent's configuration", target, source.Path)
	case !known:
		return nil, fmt.Sprintf("its disk %s has the format %s, and not raw or qcow2", target, formatName)
	case element.Shareable != nil, element.Transient != nil, element.Encryption != nil,
		element.Source.Encryption != nil, element.Source.DataStore != nil:
		return nil, fmt.Sprintf("its disk %s is shareable, transient or encrypted, or has a data file", target)
	default:
		return &droverv1.Disk{Pool: volume.GetPool(), Volume: volume.GetVolume(), Format: format}, ""
	}
}

// strayBackingFiles describes the backing files of a shared disk that are outside its pool, where a target would not find them.
// Those of a local disk can be anywhere, because a migration merges them into the copy.
func strayBackingFiles(element *libvirtxml.DomainDisk, pool string, names HostNames) (obstacles []string) {
	if names.IsLocal(pool) {
		return nil
	}
	for base := element.BackingStore; base != nil && sourceOf(base.Source).Path != ""; base = base.BackingStore {
		if source := sourceOf(base.Source); names.Volume(source).GetPool() != pool {
			obstacles = append(obstacles, fmt.Sprintf("its disk %s has a backing file, %s, outside the pool %s",
				element.Target.Dev, source.Path, pool))
		}
	}
	return obstacles
}
