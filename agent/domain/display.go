package domain

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"libvirt.org/go/libvirtxml"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// display is a VNC or SPICE server. Drover's own listens on a socket in the domain's directory, which only root and QEMU can reach.
// It never holds a guest back, but its address and port may not exist on another host.
var display = device{
	name:      "display",
	field:     "display",
	migration: always,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, _ *Site) error {
		if hasDisplay(vm) {
			socket := []libvirtxml.DomainGraphicListener{{Socket: new(libvirtxml.DomainGraphicListenerSocket)}}
			d.Devices.Graphics = []libvirtxml.DomainGraphic{{VNC: &libvirtxml.DomainGraphicVNC{Listeners: socket}}}
		}
		return nil
	},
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

func hasDisplay(vm *nodev1.Assignment) bool {
	return vm.GetSpec().GetDisplay() == droverv1.Display_DISPLAY_VNC
}

// ErrNoDisplay is the error for a guest whose screen cannot be seen.
var ErrNoDisplay = errors.New("it has no display; apply it with display: VNC, and restart it")

// VNCAddress returns where the VNC server of a running domain listens, as net.Dial takes it.
func VNCAddress(live string) (network, address string, err error) {
	d, err := parse(live)
	if err != nil {
		return "", "", err
	}
	for _, graphics := range d.Devices.Graphics {
		switch vnc := graphics.VNC; {
		case vnc == nil:
		case vnc.Socket != "":
			return "unix", vnc.Socket, nil
		case vnc.Port > 0: // as an adopted domain may have it
			return "tcp", net.JoinHostPort(vnc.Listen, strconv.Itoa(vnc.Port)), nil
		}
	}
	if len(d.Devices.Graphics) > 0 {
		return "", "", errors.New("its display is not a VNC server that listens; drover screenshot shows it")
	}
	return "", "", ErrNoDisplay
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
