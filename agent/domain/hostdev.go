package domain

import (
	"fmt"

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
