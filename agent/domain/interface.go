package domain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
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
		for i, listed := range vm.GetSpec().GetInterfaces() {
			element := newInterface(listed)
			if i == 0 && slices.Contains(vm.GetSpec().GetBoot().GetOrder(), droverv1.BootDevice_BOOT_DEVICE_NETWORK) {
				element.ROM = nil // the firmware boots through that
			}
			d.Devices.Interfaces = append(d.Devices.Interfaces, element)
		}
		return nil
	},
	localize: func(d *libvirtxml.Domain, site *Site) (unlisted []string) {
		for i := range d.Devices.Interfaces {
			element := &d.Devices.Interfaces[i]
			if bridge, ok := site.Bridges[macOf(element)]; ok {
				element.Source = onBridge(bridge)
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

func newInterface(listed *droverv1.Interface) libvirtxml.DomainInterface {
	return libvirtxml.DomainInterface{
		MAC:       &libvirtxml.DomainInterfaceMAC{Address: listed.GetMac()},
		Model:     &libvirtxml.DomainInterfaceModel{Type: cmp.Or(spelling.Of(listed.GetModel()), "virtio")},
		Bandwidth: bandwidthOf(listed.GetLimits()),
		// The size of a boot ROM differs between builds of QEMU, and a migration fails if it does.
		ROM: &libvirtxml.DomainROM{Enabled: "no"},
	}
}

func onBridge(bridge string) *libvirtxml.DomainInterfaceSource {
	return &libvirtxml.DomainInterfaceSource{Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: bridge}}
}

// bandwidthOf returns nil for no limits. libvirt hands the rates to tc, which counts in thousands of bytes.
func bandwidthOf(limits *droverv1.InterfaceLimits) *libvirtxml.DomainInterfaceBandwidth {
	rate := func(text string) *libvirtxml.DomainInterfaceBandwidthParams {
		if text == "" {
			return nil
		}
		return &libvirtxml.DomainInterfaceBandwidthParams{Average: new(int(object.BytesOf(text) / 1000))}
	}
	if limits.GetInbound()+limits.GetOutbound() == "" {
		return nil
	}
	return &libvirtxml.DomainInterfaceBandwidth{Inbound: rate(limits.GetInbound()), Outbound: rate(limits.GetOutbound())}
}

// MissingInterface returns the device for an interface, with its link down, unless a running domain has it.
func MissingInterface(live string, listed *droverv1.Interface, bridge string) ([]string, error) {
	devices, err := ReadDevices(live)
	if err != nil || slices.Contains(devices.MACs, listed.GetMac()) {
		return nil, err
	}
	element := newInterface(listed)
	element.Source, element.Link = onBridge(bridge), &libvirtxml.DomainInterfaceLink{State: "down"}
	element.Alias = &libvirtxml.DomainAlias{Name: "ua-drover-" + strings.ReplaceAll(listed.GetMac(), ":", "")}
	device, err := element.Marshal()
	return []string{device}, err
}

// InterfaceAs returns an interface of a running domain with the limits that a spec gives it. With raise, its link is up.
func InterfaceAs(live string, listed *droverv1.Interface, raise bool) (string, error) {
	d, err := parse(live)
	if err != nil {
		return "", err
	}
	for _, element := range d.Devices.Interfaces {
		if macOf(&element) == listed.GetMac() {
			element.Bandwidth = bandwidthOf(listed.GetLimits())
			if raise {
				element.Link = &libvirtxml.DomainInterfaceLink{State: "up"}
			}
			return element.Marshal()
		}
	}
	return "", fmt.Errorf("the guest has no interface %s", listed.GetMac())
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
