package domain

import "libvirt.org/go/libvirtxml"

// Devices is what a domain's XML says that it has.
type Devices struct {
	Drives []LiveDrive
	// MACs has the address of each interface.
	MACs     []string
	Hostdevs int
}

// LiveDrive is a disk or a CD-ROM drive as libvirt has it.
type LiveDrive struct {
	Target   string
	ReadOnly bool
	// Layers has what is read and written, and then each that it is based on. An empty drive has none.
	Layers []Layer
	// Job is set while libvirt copies or commits it.
	Job bool
}

// Layer is one source of a drive.
type Layer struct {
	Source
	IsFile bool
}

// LayersAt returns the layers of the drive with a target name, or nil if the drive is missing or empty.
func (d Devices) LayersAt(target string) []Layer {
	for _, drive := range d.Drives {
		if drive.Target == target {
			return drive.Layers
		}
	}
	return nil
}

// ReadDevices returns those of a domain.
func ReadDevices(definition string) (Devices, error) {
	d, err := parse(definition)
	if err != nil {
		return Devices{}, err
	}
	devices := Devices{Hostdevs: len(d.Devices.Hostdevs)}
	for _, disk := range d.Devices.Disks {
		devices.Drives = append(devices.Drives, LiveDrive{Target: disk.Target.Dev, ReadOnly: disk.ReadOnly != nil, Layers: layersOf(&disk), Job: disk.Mirror != nil})
	}
	for _, nic := range d.Devices.Interfaces {
		devices.MACs = append(devices.MACs, macOf(&nic))
	}
	return devices, nil
}

func layersOf(disk *libvirtxml.DomainDisk) (layers []Layer) {
	top := &libvirtxml.DomainDiskBackingStore{Source: disk.Source, BackingStore: disk.BackingStore}
	if disk.Driver != nil {
		top.Format = &libvirtxml.DomainDiskFormat{Type: disk.Driver.Type}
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
