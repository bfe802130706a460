package domain

import (
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// hostDevice is a PCI or USB device of the host's that is assigned to the guest.
var hostDevice = device{
	name:      "host device",
	field:     "pci_devices",
	hotPlug:   true,
	migration: never,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, _ *Site) error {
		addresses := vm.GetPinning().GetPciDevices()
		if len(addresses) == 0 {
			addresses = vm.GetSpec().GetPciDevices()
		}
		for _, text := range addresses {
			var segment, bus, slot, function uint
			if _, err := fmt.Sscanf(text, "%x:%x:%x.%x", &segment, &bus, &slot, &function); err != nil {
				return fmt.Errorf("the PCI address %q: %w", text, err)
			}
			address := &libvirtxml.DomainAddressPCI{Domain: &segment, Bus: &bus, Slot: &slot, Function: &function}
			d.Devices.Hostdevs = append(d.Devices.Hostdevs, libvirtxml.DomainHostdev{
				Managed:   "yes",
				SubsysPCI: &libvirtxml.DomainHostdevSubsysPCI{Source: &libvirtxml.DomainHostdevSubsysPCISource{Address: address}},
			})
		}
		return nil
	},
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		return obstacleIf(len(d.Devices.Hostdevs) > 0, "a device of the host's assigned to it")
	},
}

// UnreservedDevices returns the addresses of the host's PCI devices that a domain has, without those that the leader has reserved for it.
func UnreservedDevices(live string) (addresses []string) {
	d, err := parse(live)
	if err != nil {
		return nil
	}
	described, _ := Recall(live) // a domain without a mark has no reservation
	for _, device := range d.Devices.Hostdevs {
		if device.SubsysPCI == nil || device.SubsysPCI.Source == nil {
			continue
		}
		at := device.SubsysPCI.Source.Address
		if at == nil || slices.Contains([]*uint{at.Domain, at.Bus, at.Slot, at.Function}, nil) {
			continue
		}
		address := fmt.Sprintf("%04x:%02x:%02x.%x", *at.Domain, *at.Bus, *at.Slot, *at.Function)
		if !slices.Contains(described.GetStatus().GetPinning().GetPciDevices(), address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
