package domain

import (
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Devices is what a domain's XML says that it has.
type Devices struct {
	Drives []LiveDrive
	// MACs has the address of each interface.
	MACs     []string
	Hostdevs int
	VCPUs    uint32
	Memory   quantity.Bytes
}

// LiveDrive is a disk or a CD-ROM drive as libvirt has it.
type LiveDrive struct {
	Target   string
	ReadOnly bool
	// Layers has the file that the guest uses, followed by its backing files. An empty drive has none.
	Layers []Layer
	// Job is set while libvirt copies or commits the drive.
	Job bool
	// Ready is set once that job has caught up with the guest, and waits to be ended.
	Ready bool
}

// Layer is one source of a drive.
type Layer struct {
	Source
	IsFile bool
}

// LargerThan reports whether the domain has more vCPUs or memory than a spec.
func (d Devices) LargerThan(spec *droverv1.VirtualMachineSpec) bool {
	return d.VCPUs > spec.GetVcpus() || d.Memory > object.Memory(spec)
}

// LayersAt returns the layers of the drive with a target name, or nil if the drive is missing or empty.
func (d Devices) LayersAt(target string) []Layer { return d.DriveAt(target).Layers }

// DriveAt returns the drive with a target name, or the zero value.
func (d Devices) DriveAt(target string) LiveDrive {
	for _, drive := range d.Drives {
		if drive.Target == target {
			return drive
		}
	}
	return LiveDrive{}
}

// ReadDevices lists the devices in a domain's XML.
func ReadDevices(definition string) (Devices, error) {
	d, err := parse(definition)
	if err != nil {
		return Devices{}, err
	}
	found := Devices{Hostdevs: len(d.Devices.Hostdevs), VCPUs: vcpusOf(d), Memory: memoryOf(d)}
	for _, element := range d.Devices.Disks {
		found.Drives = append(found.Drives, LiveDrive{
			Target: element.Target.Dev, ReadOnly: element.ReadOnly != nil, Layers: layersOf(&element), Job: element.Mirror != nil,
			Ready: element.Mirror != nil && element.Mirror.Ready == "yes",
		})
	}
	for _, element := range d.Devices.Interfaces {
		found.MACs = append(found.MACs, macOf(&element))
	}
	return found, nil
}

func layersOf(element *libvirtxml.DomainDisk) (layers []Layer) {
	top := &libvirtxml.DomainDiskBackingStore{Source: element.Source, BackingStore: element.BackingStore}
	if element.Driver != nil {
		top.Format = &libvirtxml.DomainDiskFormat{Type: element.Driver.Type}
	}
	for store := top; store != nil && sourceOf(store.Source).Path != ""; store = store.BackingStore {
		layer := Layer{Source: sourceOf(store.Source), IsFile: store.Source.File != nil}
		if store.Format != nil {
			layer.Format = store.Format.Type
		}
		layers = append(layers, layer)
	}
	return layers
}
