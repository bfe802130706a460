package domain

import (
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/quantity"
)

func parse(definition string) (*libvirtxml.Domain, error) {
	d := new(libvirtxml.Domain)
	if err := d.Unmarshal(definition); err != nil {
		return nil, fmt.Errorf("read the domain's definition: %w", err)
	}
	if d.OS == nil || d.OS.Type == nil || d.Devices == nil || d.Memory == nil || d.VCPU == nil {
		return nil, fmt.Errorf("the definition of the domain %s is not whole", d.Name)
	}
	for _, element := range d.Devices.Disks {
		if element.Target == nil {
			return nil, fmt.Errorf("a disk of the domain %s has no target", d.Name)
		}
	}
	return d, nil
}

// memoryOf returns a domain's memory. libvirt's own XML is always in KiB, and Drover's in MiB.
func memoryOf(d *libvirtxml.Domain) quantity.Bytes {
	if d.Memory.Unit == "MiB" {
		return quantity.Bytes(d.Memory.Value) * quantity.MiB
	}
	return quantity.Bytes(d.Memory.Value) * quantity.KiB
}

func vcpusOf(d *libvirtxml.Domain) uint32 {
	if d.VCPU.Current != 0 {
		return uint32(d.VCPU.Current)
	}
	return uint32(d.VCPU.Value)
}

// Sources returns a domain's drives with their backing files, and its kernel, its initrd and its UEFI variables.
func Sources(definition string) (sources []Source) {
	d, err := parse(definition)
	if err != nil {
		return nil
	}
	sources = []Source{{Path: d.OS.Kernel}, {Path: d.OS.Initrd}}
	if d.OS.NVRam != nil {
		sources = append(sources, Source{Path: d.OS.NVRam.NVRam}, sourceOf(d.OS.NVRam.Source))
	}
	for _, element := range d.Devices.Disks {
		for _, layer := range layersOf(&element) {
			sources = append(sources, layer.Source)
		}
		if element.Mirror != nil {
			sources = append(sources, sourceOf(element.Mirror.Source))
		}
	}
	return slices.DeleteFunc(sources, func(source Source) bool { return source.Path == "" })
}
