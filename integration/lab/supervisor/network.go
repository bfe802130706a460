package supervisor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// Bridge is the interface that holds each place's address. Guests can join it.
	Bridge = "br0"
	// Switch is the place whose bridge every other place is plugged into.
	Switch = "net"
	// Tap is the tap device of a site that has one.
	Tap = "tap0"
	// Uplink is a place's end of its cable to the switch.
	Uplink = "eth0"
)

// plug gives a new site its bridge, and joins that to the switch with a veth pair.
func (s *service) plug(site *site) error {
	hub, err := s.site(Switch)
	if err != nil {
		return err
	}
	door := site.place.Door()
	if err := door.InNetwork(func() error { return addBridge(site.address) }); err != nil || site == hub {
		return err
	}
	port := portOf(site.address.Addr())
	err = hub.place.Door().InNetwork(func() error {
		cable := netlink.NewVeth(netlink.NewLinkAttrs())
		cable.Name = port
		cable.PeerName = Uplink
		cable.PeerNamespace = netlink.NsPid(door)
		if err := netlink.LinkAdd(cable); err != nil {
			return fmt.Errorf("add a veth pair: %w", err)
		}
		return attach(port)
	})
	if err != nil {
		return err
	}
	return door.InNetwork(func() error {
		if err := attach(Uplink); err != nil || !site.hasTap {
			return err
		}
		return addTap()
	})
}

// unplug frees the port of a site that has ended. The kernel would, but not before a quick Boot
// might want it again.
func (s *service) unplug(site *site) error {
	hub := s.sites[Switch]
	if hub == nil {
		return nil
	}
	return hub.place.Door().InNetwork(func() error {
		port, err := netlink.LinkByName(portOf(site.address.Addr()))
		if err == nil {
			err = netlink.LinkDel(port)
		}
		if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ENODEV) {
			return nil
		}
		return err
	})
}

func portOf(address netip.Addr) string { return fmt.Sprintf("port%x", address.AsSlice()) }

func addBridge(address netip.Prefix) error {
	ip := address.Addr().AsSlice()
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	bridge.Name = Bridge
	// Left alone, a bridge borrows a port's MAC, and would change it as guests come and go.
	bridge.HardwareAddr = append(net.HardwareAddr{0x02, 0x00}, ip...)
	if err := netlink.LinkAdd(bridge); err != nil {
		return fmt.Errorf("add a bridge: %w", err)
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return errors.Join(
		netlink.AddrAdd(bridge, &netlink.Addr{IPNet: &net.IPNet{IP: ip, Mask: net.CIDRMask(address.Bits(), 32)}}),
		netlink.LinkSetUp(bridge),
		netlink.LinkSetUp(loopback),
	)
}

// addTap makes a device that lasts as long as its namespace.
func addTap() error {
	tap := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI}
	tap.Name = Tap
	if err := netlink.LinkAdd(tap); err != nil {
		return fmt.Errorf("add a tap device: %w", err)
	}
	return attach(Tap)
}

func attach(name string) error {
	bridge, err := netlink.LinkByName(Bridge)
	if err != nil {
		return err
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return errors.Join(netlink.LinkSetMaster(link, bridge), netlink.LinkSetUp(link))
}
