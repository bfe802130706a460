package domain

import (
	"fmt"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/diskimage"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Site is what one host has for one VM.
type Site struct {
	Accelerator droverv1.Accelerator
	CPU         *cpu.Host
	// These are paths, or "".
	Kernel, Initrd, Variables, ConsoleLog string
	// Sources is by the target of the drive, and Bridges by the MAC address of the interface.
	Sources map[string]Source
	Bridges map[string]string
}

// Source is where QEMU finds a volume.
type Source struct {
	// Path is a file's or, with Ceph, "POOL/IMAGE".
	Path string
	Ceph *CephAccess
	// Direct is set if it can bypass the page cache.
	Direct bool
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

// Drives returns those of a VM.
func Drives(vm *nodev1.Assignment) (drives []Drive) {
	spec := vm.GetSpec()
	for i, disk := range spec.GetDisks() {
		drives = append(drives, Drive{Target: letters("vd", i), Disk: disk})
	}
	for i, cdrom := range spec.GetCdroms() {
		drives = append(drives, Drive{Target: letters("sd", i), CDROM: cdrom})
	}
	for i, target := range vm.GetAdoption().GetDrives() {
		if i < len(drives) {
			drives[i].Target = target
		}
	}
	if spec.GetCloudInit() != nil {
		drives = append(drives, Drive{Target: letters("vd", len(spec.GetDisks()))})
	}
	return drives
}

func letters(prefix string, i int) string {
	if i >= 26 {
		prefix = letters(prefix, i/26-1)
	}
	return prefix + string(rune('a'+i%26))
}

// FormatName is what libvirt and QEMU call a format.
func FormatName(format droverv1.DiskFormat) string {
	if format == diskimage.QCOW2 {
		return "qcow2"
	}
	return "raw"
}

// attach points a disk of a domain at a source.
func (s Source) attach(disk *libvirtxml.DomainDisk) {
	// libvirt gives a disk back to its former owner when a domain is destroyed. On shared storage
	// that would take it from the copy that runs on another host, so the agent sets the owner itself.
	leaveOwner := []libvirtxml.DomainDeviceSecLabel{{Model: "dac", Relabel: "no"}}
	disk.Source, disk.Auth, disk.BackingStore = &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: s.Path, SecLabel: leaveOwner}}, nil, nil
	if s.Ceph != nil {
		disk.Source = &libvirtxml.DomainDiskSource{Network: &libvirtxml.DomainDiskSourceNetwork{
			Protocol: "rbd", Name: s.Path, Config: &libvirtxml.DomainDiskSourceNetworkConfig{File: s.Ceph.Config},
		}}
	}
	if s.Ceph != nil && s.Ceph.Secret != "" {
		disk.Source.Network.Auth = &libvirtxml.DomainDiskAuth{Username: s.Ceph.User, Secret: &libvirtxml.DomainDiskSecret{Type: "ceph", UUID: s.Ceph.Secret}}
	}
	if disk.Driver != nil && disk.Driver.Cache == "none" && !s.Direct {
		disk.Driver.Cache, disk.Driver.IO = "writeback", ""
	}
}

// settle gives a domain a host's paths and bridges. It returns the devices that the VM does not account for.
func (site *Site) settle(d *libvirtxml.Domain) (strange []string) {
	d.Devices.Emulator = ""
	if site.Kernel != "" {
		d.OS.Kernel = site.Kernel
	}
	if site.Initrd != "" {
		d.OS.Initrd = site.Initrd
	}
	if site.Variables != "" {
		if d.OS.NVRam == nil {
			d.OS.NVRam = new(libvirtxml.DomainNVRam)
		}
		d.OS.NVRam.NVRam, d.OS.NVRam.Source = site.Variables, nil
	}
	for i := range d.Devices.Disks {
		disk := &d.Devices.Disks[i]
		if source, ok := site.Sources[disk.Target.Dev]; ok && !ejected(disk) {
			source.attach(disk)
		} else if disk.ReadOnly == nil {
			strange = append(strange, "the disk "+disk.Target.Dev)
		}
	}
	for i := range d.Devices.Interfaces {
		nic := &d.Devices.Interfaces[i]
		if bridge, ok := site.Bridges[macOf(nic)]; ok {
			nic.Source = &libvirtxml.DomainInterfaceSource{Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: bridge}}
		} else if nic.Source == nil || nic.Source.User == nil {
			strange = append(strange, "the interface "+macOf(nic))
		}
	}
	return strange
}

func ejected(disk *libvirtxml.DomainDisk) bool {
	return disk.Source != nil && disk.Source.File != nil && disk.Source.File.File == ""
}

func macOf(nic *libvirtxml.DomainInterface) string {
	if nic.MAC == nil {
		return ""
	}
	return nic.MAC.Address
}

func parse(definition string) (*libvirtxml.Domain, error) {
	d := new(libvirtxml.Domain)
	if err := d.Unmarshal(definition); err != nil {
		return nil, fmt.Errorf("read the domain's definition: %w", err)
	}
	if d.OS == nil || d.OS.Type == nil || d.Devices == nil || d.Memory == nil || d.VCPU == nil {
		return nil, fmt.Errorf("the definition of the domain %s is not whole", d.Name)
	}
	for _, disk := range d.Devices.Disks {
		if disk.Target == nil {
			return nil, fmt.Errorf("a disk of the domain %s has no target", d.Name)
		}
	}
	return d, nil
}

// Rehome returns the XML of a migrating domain with the target's paths and bridges for the source's.
func Rehome(definition string, vm *nodev1.Assignment, site *Site) (string, error) {
	d, err := parse(definition)
	if err != nil {
		return "", err
	}
	if d.UUID != vm.GetUid() || d.Name != vm.GetName() {
		return "", fmt.Errorf("the source offers the domain %s (%s), and this migration is of %s (%s)", d.Name, d.UUID, vm.GetName(), vm.GetUid())
	}
	if vm.GetAdoption() == nil {
		d.MemoryTune = nil // see MemoryLimit
	}
	if strange := site.settle(d); strange != nil {
		return "", fmt.Errorf("the domain has %s, which the VM does not; detach what was attached through libvirt", strings.Join(strange, " and "))
	}
	return d.Marshal()
}

// Taps returns the host's device for each interface of a running domain, by its MAC address.
func Taps(live string) (map[string]string, error) {
	d, err := parse(live)
	if err != nil {
		return nil, err
	}
	taps := map[string]string{}
	for _, nic := range d.Devices.Interfaces {
		if nic.Target != nil {
			taps[macOf(&nic)] = nic.Target.Dev
		}
	}
	return taps, nil
}

// ConsoleLog returns the file in which a running domain's first serial port is recorded, or "".
func ConsoleLog(live string) string {
	if d, err := parse(live); err == nil && len(d.Devices.Serials) > 0 && d.Devices.Serials[0].Log != nil {
		return d.Devices.Serials[0].Log.File
	}
	return ""
}

// Files returns the paths of a domain's disks, with what they are based on.
func Files(definition string) (paths []string) {
	d, err := parse(definition)
	if err != nil {
		return nil
	}
	for _, disk := range d.Devices.Disks {
		paths = append(paths, sourceOf(disk.Source).Path)
		for base := disk.BackingStore; base != nil; base = base.BackingStore {
			paths = append(paths, sourceOf(base.Source).Path)
		}
	}
	return paths
}
