package domain

import (
	"fmt"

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

// memoryOf returns a domain's memory. The XML must be libvirt's own output, which is always in KiB.
func memoryOf(d *libvirtxml.Domain) quantity.Bytes {
	return quantity.Bytes(d.Memory.Value) * quantity.KiB
}

func vcpusOf(d *libvirtxml.Domain) uint32 {
	if d.VCPU.Current != 0 {
		return uint32(d.VCPU.Current)
	}
	return uint32(d.VCPU.Value)
}

// Files returns the paths of a domain's drives and of their backing files.
func Files(definition string) (paths []string) {
	d, err := parse(definition)
	if err != nil {
		return nil
	}
	for _, element := range d.Devices.Disks {
		paths = append(paths, sourceOf(element.Source).Path)
		for base := element.BackingStore; base != nil; base = base.BackingStore {
			paths = append(paths, sourceOf(base.Source).Path)
		}
	}
	return paths
}
