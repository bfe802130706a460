package domain

import (
	"net/netip"
	"slices"

	"libvirt.org/go/libvirtxml"
)

// display is a VNC or SPICE server. It never holds a guest back, but its address and port may not exist on another host.
var display = device{
	name:      "display",
	migration: always,
	localize: func(d *libvirtxml.Domain, site *Site) []string {
		if site.AdoptedElsewhere {
			for _, server := range displayServers(d.Devices) {
				server.makePortable()
			}
		}
		return nil
	},
	adopt: func(d *libvirtxml.Domain, into *adopter) {
		for _, server := range displayServers(d.Devices) {
			if address := server.addresses[len(server.addresses)-1]; isHostSpecific(*address) {
				into.warn("its display listens on %s, and on any other host will listen on 127.0.0.1", *address)
			}
			if server.hasFixedPort() {
				into.warn("its display has a fixed port, and on any other host will get one that is free")
			}
		}
	},
}

// isHostSpecific reports whether only one host can listen on an address or a name.
func isHostSpecific(text string) bool {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return text != "" && text != "localhost"
	}
	return !address.IsLoopback() && !address.IsUnspecified()
}

// displayServer points at the parts of a domain that say where a server listens.
type displayServer struct {
	addresses []*string
	ports     []*int
	autoPort  *string
}

func displayServers(list *libvirtxml.DomainDeviceList) (all []displayServer) {
	for _, graphics := range list.Graphics {
		var d displayServer
		var listeners []libvirtxml.DomainGraphicListener
		if vnc := graphics.VNC; vnc != nil {
			d, listeners = displayServer{[]*string{&vnc.Listen}, []*int{&vnc.Port}, &vnc.AutoPort}, vnc.Listeners
		} else if spice := graphics.Spice; spice != nil {
			d, listeners = displayServer{[]*string{&spice.Listen}, []*int{&spice.Port, &spice.TLSPort}, &spice.AutoPort}, spice.Listeners
		} else {
			continue
		}
		for _, listener := range listeners {
			if listener.Address != nil {
				d.addresses = append(d.addresses, &listener.Address.Address)
			}
		}
		all = append(all, d)
	}
	return all
}

func (d displayServer) hasFixedPort() bool {
	return *d.autoPort != "yes" && slices.ContainsFunc(d.ports, func(port *int) bool { return *port > 0 })
}

// makePortable has a server listen on any free port. An address that only one host has becomes the loopback address,
// because no one has said who may reach the display on another host.
func (d displayServer) makePortable() {
	for _, address := range d.addresses {
		if isHostSpecific(*address) {
			*address = "127.0.0.1"
		}
	}
	if d.hasFixedPort() {
		*d.autoPort = "yes"
		for _, port := range d.ports {
			*port = 0
		}
	}
}
