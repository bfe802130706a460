package domain

import (
	"cmp"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Source is where QEMU finds a volume.
type Source struct {
	// Path is the path of a file or, with Ceph, "POOL/IMAGE".
	Path string
	Ceph *CephAccess
	// Block is set if the path is that of a block device.
	Block bool
	// Direct is set if it can bypass the page cache.
	Direct bool
	// Format and Base describe a chain of backing files, so that libvirt does not have to read their headers. Format is set in every
	// layer of a chain, and Base in every layer but the last.
	Format string
	Base   *Source
}

// Files returns the paths of the source and its chain, if they are files.
func (s Source) Files() (paths []string) {
	for layer := &s; layer != nil && layer.Ceph == nil && !layer.Block && layer.Path != ""; layer = layer.Base {
		paths = append(paths, layer.Path)
	}
	return paths
}

// CephAccess is how a host reaches a Ceph cluster. Secret may be "".
type CephAccess struct{ Config, User, Secret string }

// Drive is a disk, a CD-ROM drive or, with neither set, the cloud-init seed.
type Drive struct {
	// Target is libvirt's name for it, such as "vda".
	Target string
	Disk   *droverv1.Disk
	CDROM  *droverv1.CDROM
}

// Drives returns a VM's disks, then its CD-ROM drives, and then its seed, each with its stored name.
func Drives(vm *nodev1.Assignment) (drives []Drive) {
	spec := vm.GetSpec()
	for _, listed := range spec.GetDisks() {
		drives = append(drives, Drive{Disk: listed})
	}
	for _, listed := range spec.GetCdroms() {
		drives = append(drives, Drive{CDROM: listed})
	}
	if spec.GetCloudInit() != nil {
		drives = append(drives, Drive{})
	}
	for i, name := range object.DriveNames(spec, vm.GetAdoption(), vm.GetDriveNames()) {
		drives[i].Target = name.GetTarget()
	}
	return drives
}

// FormatName is what libvirt and QEMU call a format.
func FormatName(format droverv1.DiskFormat) string {
	if format == diskimage.QCOW2 {
		return "qcow2"
	}
	return "raw"
}

// ParseFormat is the reverse of FormatName. It reports false for a format that Drover does not support.
func ParseFormat(name string) (_ droverv1.DiskFormat, known bool) {
	format, known := map[string]droverv1.DiskFormat{"raw": diskimage.Raw, "qcow2": diskimage.QCOW2}[name]
	return format, known
}

// drivesOf returns either the read-only drives of a domain, or the others.
func drivesOf(d *libvirtxml.Domain, readOnly bool) (elements []*libvirtxml.DomainDisk) {
	for i := range d.Devices.Disks {
		if element := &d.Devices.Disks[i]; (element.ReadOnly != nil) == readOnly {
			elements = append(elements, element)
		}
	}
	return elements
}

// fileSource returns a source that tells libvirt not to change the file's owner. libvirt would restore the former owner when it
// destroys a domain, and on shared storage that would lock out the copy that runs on another host. The agent sets the owner
// itself.
func fileSource(path string) *libvirtxml.DomainDiskSource {
	keepOwner := []libvirtxml.DomainDeviceSecLabel{{Model: "dac", Relabel: "no"}}
	return &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: path, SecLabel: keepOwner}}
}

// attach points a disk of a domain at a source.
func (s Source) attach(element *libvirtxml.DomainDisk) {
	element.Source = fileSource(s.Path)
	element.Auth, element.BackingStore = nil, nil
	switch {
	case s.Path == "":
		element.Source = nil
	case s.Block:
		element.Source = &libvirtxml.DomainDiskSource{Block: &libvirtxml.DomainDiskSourceBlock{Dev: s.Path}}
	case s.Ceph != nil:
		element.Source = &libvirtxml.DomainDiskSource{Network: &libvirtxml.DomainDiskSourceNetwork{
			Protocol: "rbd", Name: s.Path, Config: &libvirtxml.DomainDiskSourceNetworkConfig{File: s.Ceph.Config},
		}}
	}
	if s.Ceph != nil && s.Ceph.Secret != "" {
		element.Source.Network.Auth = &libvirtxml.DomainDiskAuth{
			Username: s.Ceph.User, Secret: &libvirtxml.DomainDiskSecret{Type: "ceph", UUID: s.Ceph.Secret},
		}
	}
	if element.Driver != nil && element.Driver.Cache == "none" && !s.Direct {
		element.Driver.Cache, element.Driver.IO = "writeback", ""
	}
	if s.Format != "" {
		element.Driver = cmp.Or(element.Driver, &libvirtxml.DomainDiskDriver{Name: "qemu"})
		element.Driver.Type, element.BackingStore = s.Format, backingStore(s.Base)
	}
}

// backingStore ends a chain with an empty element, as libvirt expects.
func backingStore(base *Source) *libvirtxml.DomainDiskBackingStore {
	if base == nil {
		return new(libvirtxml.DomainDiskBackingStore)
	}
	var layer libvirtxml.DomainDisk
	base.attach(&layer)
	return &libvirtxml.DomainDiskBackingStore{
		Format: &libvirtxml.DomainDiskFormat{Type: base.Format}, Source: layer.Source, BackingStore: layer.BackingStore,
	}
}

func ejected(element *libvirtxml.DomainDisk) bool {
	return element.Source != nil && element.Source.File != nil && element.Source.File.File == ""
}

func sourceOf(given *libvirtxml.DomainDiskSource) Source {
	switch {
	case given == nil:
		return Source{}
	case given.File != nil:
		return Source{Path: given.File.File}
	case given.Block != nil:
		return Source{Path: given.Block.Dev}
	case given.Network != nil && given.Network.Protocol == "rbd":
		return Source{Path: given.Network.Name, Ceph: new(CephAccess)}
	case given.Network != nil:
		return Source{Path: given.Network.Protocol + ":" + given.Network.Name}
	case given.Volume != nil:
		return Source{Path: "libvirt's volume " + given.Volume.Pool + "/" + given.Volume.Volume}
	default:
		return Source{}
	}
}
