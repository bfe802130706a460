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
	for _, disk := range d.Devices.Disks {
		if disk.Target == nil {
			return nil, fmt.Errorf("a disk of the domain %s has no target", d.Name)
		}
	}
	return d, nil
}

// memoryOf takes libvirt's own output, which is in KiB.
func memoryOf(d *libvirtxml.Domain) quantity.Bytes {
	return quantity.Bytes(d.Memory.Value) * quantity.KiB
}

func vcpusOf(d *libvirtxml.Domain) uint32 {
	if d.VCPU.Current != 0 {
		return uint32(d.VCPU.Current)
	}
	return uint32(d.VCPU.Value)
}

func macOf(nic *libvirtxml.DomainInterface) string {
	if nic.MAC == nil {
		return ""
	}
	return nic.MAC.Address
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

// SetsMTU reports whether an interface of a domain has an MTU of its own.
func SetsMTU(definition string) bool {
	d, err := parse(definition)
	return err == nil && slices.ContainsFunc(d.Devices.Interfaces, func(nic libvirtxml.DomainInterface) bool { return nic.MTU != nil })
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
