// Package domain turns a VM into libvirt's XML, and reads back what libvirt made of it.
//
// It does no I/O: the caller says where this host keeps the VM's volumes and networks. All XML is
// built by an encoder, so nothing that a user wrote can become markup.
package domain

import (
	"encoding/xml"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Site is what one host has for one VM.
type Site struct {
	Accelerator droverv1.Accelerator
	CPU         *cpu.Host
	// Kernel and Initrd are paths, or "".
	Kernel, Initrd string
	// Disks and Bridges are in the order of the spec's disks and interfaces.
	Disks   []DiskFile
	Bridges []string
}

// DiskFile is a raw disk.
type DiskFile struct {
	Path string
	// Direct is set if its file system can bypass the page cache.
	Direct bool
}

func (f DiskFile) cache() string {
	if f.Direct {
		return "none"
	}
	return "writeback"
}

// mark is the metadata that says a domain is Drover's, and what it was made from.
type mark struct {
	XMLName    xml.Name `xml:"urn:drover:v1 vm"`
	Generation uint64   `xml:"generation,attr"`
	Spec       string   `xml:"spec"`
}

// Define returns the XML of a VM's domain.
func Define(vm *nodev1.Assignment, site *Site) (string, error) {
	spec := vm.GetSpec()
	memory, err := quantity.ParseBytes(spec.GetMemory())
	if err != nil {
		return "", fmt.Errorf("memory: %w", err)
	}
	specJSON, err := protojson.Marshal(spec)
	if err != nil {
		return "", err
	}
	metadata, err := xml.Marshal(mark{Generation: vm.GetGeneration(), Spec: string(specJSON)})
	if err != nil {
		return "", err
	}
	d := &libvirtxml.Domain{
		Type:     hypervisor.DomainType(site.Accelerator),
		Name:     vm.GetName(),
		UUID:     vm.GetUid(),
		Metadata: &libvirtxml.DomainMetadata{XML: string(metadata)},
		Memory:   &libvirtxml.DomainMemory{Value: uint(memory.WholeMiB()), Unit: "MiB"},
		VCPU:     &libvirtxml.DomainVCPU{Value: uint(spec.GetVcpus())},
		OS: &libvirtxml.DomainOS{
			Type:    &libvirtxml.DomainOSType{Type: "hvm", Arch: string(site.CPU.Architecture), Machine: vm.GetMachineType()},
			Kernel:  site.Kernel,
			Initrd:  site.Initrd,
			Cmdline: spec.GetBoot().GetCmdline(),
		},
		CPUTune: cpuLimit(spec),
		Clock:   &libvirtxml.DomainClock{Offset: "utc"},
		Devices: devices(spec, site),
	}
	if site.CPU.Architecture == cpu.X86 {
		d.Features = &libvirtxml.DomainFeatureList{ACPI: new(libvirtxml.DomainFeature), APIC: new(libvirtxml.DomainFeatureAPIC)}
	}
	if err := setCPU(d, vm, site); err != nil {
		return "", err
	}
	return d.Marshal()
}

func devices(spec *droverv1.VirtualMachineSpec, site *Site) *libvirtxml.DomainDeviceList {
	list := &libvirtxml.DomainDeviceList{
		Serials:     []libvirtxml.DomainSerial{{Source: &libvirtxml.DomainChardevSource{Pty: new(libvirtxml.DomainChardevSourcePty)}}},
		Controllers: []libvirtxml.DomainController{{Type: "usb", Model: "none"}},
		MemBalloon:  &libvirtxml.DomainMemBalloon{Model: "none"},
	}
	for i, file := range site.Disks {
		list.Disks = append(list.Disks, libvirtxml.DomainDisk{
			Device: "disk",
			Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: "raw", Cache: file.cache()},
			Source: diskSource(file),
			Target: &libvirtxml.DomainDiskTarget{Dev: "vd" + string(rune('a'+i)), Bus: "virtio"},
		})
	}
	for i, nic := range spec.GetInterfaces() {
		list.Interfaces = append(list.Interfaces, libvirtxml.DomainInterface{
			MAC:    &libvirtxml.DomainInterfaceMAC{Address: nic.GetMac()},
			Source: bridgeSource(site.Bridges[i]),
			Model:  &libvirtxml.DomainInterfaceModel{Type: "virtio"},
			// A boot ROM's size differs between builds of QEMU, and a migration fails if it does.
			ROM: &libvirtxml.DomainROM{Enabled: "no"},
		})
	}
	return list
}

func diskSource(file DiskFile) *libvirtxml.DomainDiskSource {
	// libvirt gives a disk back to its former owner when a domain is destroyed. On shared storage
	// that would take it from the copy that runs on another host, so the agent sets the owner itself.
	leaveOwner := []libvirtxml.DomainDeviceSecLabel{{Model: "dac", Relabel: "no"}}
	return &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: file.Path, SecLabel: leaveOwner}}
}

func bridgeSource(bridge string) *libvirtxml.DomainInterfaceSource {
	return &libvirtxml.DomainInterfaceSource{Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: bridge}}
}

// Generation returns the generation that a domain was booted under, or false if it is not Drover's.
func Generation(definition string) (uint64, bool) {
	var d struct {
		Mark *mark `xml:"metadata>vm"`
	}
	if err := xml.Unmarshal([]byte(definition), &d); err != nil || d.Mark == nil {
		return 0, false
	}
	return d.Mark.Generation, true
}

// Rehome returns the XML of a migrating domain with the target's paths and bridges for the source's.
func Rehome(definition string, vm *nodev1.Assignment, site *Site) (string, error) {
	d := new(libvirtxml.Domain)
	if err := d.Unmarshal(definition); err != nil {
		return "", fmt.Errorf("read the source's definition of the domain: %w", err)
	}
	if d.UUID != vm.GetUid() || d.Name != vm.GetName() || d.OS == nil || d.Devices == nil {
		return "", fmt.Errorf("the source offers the domain %s (%s), and this migration is of %s (%s)", d.Name, d.UUID, vm.GetName(), vm.GetUid())
	}
	if len(d.Devices.Disks) != len(site.Disks) || len(d.Devices.Interfaces) != len(site.Bridges) {
		return "", fmt.Errorf("the domain has %d disks and %d interfaces, and the VM %d and %d; detach what was attached through libvirt",
			len(d.Devices.Disks), len(d.Devices.Interfaces), len(site.Disks), len(site.Bridges))
	}
	d.MemoryTune = nil // see MemoryLimit
	d.Devices.Emulator, d.OS.Kernel, d.OS.Initrd = "", site.Kernel, site.Initrd
	for i, file := range site.Disks {
		disk := &d.Devices.Disks[i]
		if disk.Source = diskSource(file); disk.Driver != nil {
			disk.Driver.Cache = file.cache()
		}
	}
	for i, bridge := range site.Bridges {
		d.Devices.Interfaces[i].Source = bridgeSource(bridge)
	}
	return d.Marshal()
}
