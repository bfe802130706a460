package domain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// nic is a network interface. It is identified by the MAC address that the spec stores, never by its place in a list.
// It can migrate if it is on a network of the agent's configuration, or uses QEMU's own user-mode network.
var nic = device{
	name:      "network interface",
	field:     "interfaces",
	hotPlug:   true,
	migration: depends,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, _ *Site) error {
		for _, listed := range vm.GetSpec().GetInterfaces() {
			d.Devices.Interfaces = append(d.Devices.Interfaces, libvirtxml.DomainInterface{
				MAC:   &libvirtxml.DomainInterfaceMAC{Address: listed.GetMac()},
				Model: &libvirtxml.DomainInterfaceModel{Type: "virtio"},
				// The size of a boot ROM differs between builds of QEMU, and a migration fails if it does.
				ROM: &libvirtxml.DomainROM{Enabled: "no"},
			})
		}
		return nil
	},
	localize: func(d *libvirtxml.Domain, site *Site) (unlisted []string) {
		for i := range d.Devices.Interfaces {
			element := &d.Devices.Interfaces[i]
			if bridge, ok := site.Bridges[macOf(element)]; ok {
				element.Source = &libvirtxml.DomainInterfaceSource{Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: bridge}}
			} else if !isUserMode(element) {
				unlisted = append(unlisted, "the interface "+macOf(element))
			}
		}
		return unlisted
	},
	hostFiles: func(d *libvirtxml.Domain) (files []hostFile) {
		for _, element := range d.Devices.Interfaces {
			if element.FilterRef != nil {
				files = append(files, hostFile{path: "/etc/libvirt/nwfilter/" + element.FilterRef.Filter + ".xml"})
			}
		}
		return files
	},
	boundTo: func(d *libvirtxml.Domain, names HostNames) (obstacles []string) {
		for _, element := range d.Devices.Interfaces {
			if !isUserMode(&element) && networkOf(&element, names) == "" {
				obstacles = append(obstacles, fmt.Sprintf("its interface %s (%s) is not on a network in the agent's configuration",
					macOf(&element), cmp.Or(bridgeOf(&element), "no bridge")))
			}
		}
		return obstacles
	},
	adopt: func(d *libvirtxml.Domain, into *adopter) {
		for _, element := range d.Devices.Interfaces {
			if network := networkOf(&element, into.HostNames); network != "" {
				into.spec.Interfaces = append(into.spec.Interfaces, &droverv1.Interface{Network: network, Mac: macOf(&element)})
			}
		}
	},
}

func macOf(element *libvirtxml.DomainInterface) string {
	if element.MAC == nil {
		return ""
	}
	return element.MAC.Address
}

// modelOf returns an interface's model. The transitional and non-transitional variants of virtio count as virtio.
func modelOf(element *libvirtxml.DomainInterface) string {
	if element.Model == nil {
		return ""
	} else if strings.HasPrefix(element.Model.Type, "virtio") {
		return "virtio"
	}
	return element.Model.Type
}

func isUserMode(element *libvirtxml.DomainInterface) bool {
	return element.Source != nil && element.Source.User != nil
}

func bridgeOf(element *libvirtxml.DomainInterface) string {
	switch source := cmp.Or(element.Source, new(libvirtxml.DomainInterfaceSource)); {
	case source.Bridge != nil:
		return source.Bridge.Bridge
	case source.Network != nil:
		return source.Network.Bridge
	default:
		return ""
	}
}

// networkOf returns the name of the host's network that an interface is on, or "".
func networkOf(element *libvirtxml.DomainInterface, names HostNames) string {
	if isUserMode(element) || element.VLan != nil {
		return ""
	}
	return names.Network(bridgeOf(element))
}

// announceMTUs tells a guest the MTU that all of its possible hosts can carry. Its virtio driver then sets that MTU by itself.
func announceMTUs(d *libvirtxml.Domain, vm *nodev1.Assignment) {
	for _, listed := range vm.GetSpec().GetInterfaces() {
		mtu := uint(vm.GetPlatform().GetAnnouncedMtus()[listed.GetNetwork()])
		for i := range d.Devices.Interfaces {
			element := &d.Devices.Interfaces[i]
			if mtu != 0 && macOf(element) == listed.GetMac() && modelOf(element) == "virtio" && element.MTU == nil {
				element.MTU = &libvirtxml.DomainInterfaceMTU{Size: mtu}
			}
		}
	}
}

// Taps returns the host's tap device for each interface of a running domain, by the interface's MAC address.
func Taps(live string) (map[string]string, error) {
	d, err := parse(live)
	if err != nil {
		return nil, err
	}
	taps := map[string]string{}
	for _, element := range d.Devices.Interfaces {
		if element.Target != nil {
			taps[macOf(&element)] = element.Target.Dev
		}
	}
	return taps, nil
}

// SetsMTU reports whether an interface of a domain has an MTU of its own.
func SetsMTU(definition string) bool {
	d, err := parse(definition)
	return err == nil && slices.ContainsFunc(d.Devices.Interfaces, func(element libvirtxml.DomainInterface) bool { return element.MTU != nil })
}
