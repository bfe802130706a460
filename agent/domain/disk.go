package domain

import (
	"cmp"
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// disk is a drive that the guest writes to. One on the SATA bus cannot be hot-plugged. It can migrate if it is a volume of a pool.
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
			if drive.Disk.GetBus() == droverv1.DiskBus_DISK_BUS_SCSI {
				addSCSIController(d)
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
	element := libvirtxml.DomainDisk{
		Device: "disk",
		// Without discards, the copy of a sparse disk would take up its full size.
		Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: FormatName(drive.Disk.GetFormat()), Cache: "none", Discard: "unmap"},
		Target: &libvirtxml.DomainDiskTarget{Dev: drive.Target, Bus: "virtio"},
	}
	if bus := drive.Disk.GetBus(); bus == droverv1.DiskBus_DISK_BUS_SCSI {
		putOnSCSI(&element)
	} else if bus == droverv1.DiskBus_DISK_BUS_SATA {
		element.Target.Bus = "sata"
	}
	if l := LimitsOf(drive.Disk); l != (hypervisor.DiskLimits{}) {
		element.IOTune = &libvirtxml.DomainDiskIOTune{
			TotalBytesSec: l.Bytes, ReadBytesSec: l.ReadBytes, WriteBytesSec: l.WriteBytes,
			TotalIopsSec: l.IOPS, ReadIopsSec: l.ReadIOPS, WriteIopsSec: l.WriteIOPS,
		}
	}
	return element
}

// LimitsOf returns a disk's limits as numbers.
func LimitsOf(disk *droverv1.Disk) hypervisor.DiskLimits {
	l := disk.GetLimits()
	return hypervisor.DiskLimits{
		Bytes: uint64(object.BytesOf(l.GetBytes())), ReadBytes: uint64(object.BytesOf(l.GetReadBytes())),
		WriteBytes: uint64(object.BytesOf(l.GetWriteBytes())),
		IOPS:       uint64(l.GetIops()), ReadIOPS: uint64(l.GetReadIops()), WriteIOPS: uint64(l.GetWriteIops()),
	}
}

// putOnSCSI gives a drive its address, because libvirt would add an LSI controller for each seven names.
func putOnSCSI(element *libvirtxml.DomainDisk) {
	var zero uint
	element.Target.Bus = "scsi"
	element.Address = &libvirtxml.DomainAddress{Drive: &libvirtxml.DomainAddressDrive{
		Controller: &zero, Bus: &zero, Target: &zero, Unit: new(uint(object.TargetIndex(element.Target.Dev))),
	}}
}

func addSCSIController(d *libvirtxml.Domain) {
	if !slices.ContainsFunc(d.Devices.Controllers, func(c libvirtxml.DomainController) bool { return c.Type == "scsi" }) {
		d.Devices.Controllers = append(d.Devices.Controllers, libvirtxml.DomainController{Type: "scsi", Model: "virtio-scsi"})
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
