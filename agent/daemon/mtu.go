package daemon

import (
	"cmp"
	"sync"

	"github.com/vishvananda/netlink"
)

// mtus returns the bridge's own MTU, and the least of its ports that lead out of the host, or 0 if it has none.
func (n Network) mtus(links []netlink.Link) (bridge, uplinks int) {
	index := 0
	for _, link := range links {
		if link.Attrs().Name == n.Bridge {
			bridge, index = link.Attrs().MTU, link.Attrs().Index
		}
	}
	for _, link := range links {
		if port := link.Attrs(); index != 0 && port.MasterIndex == index && link.Type() != "tuntap" {
			uplinks = min(cmp.Or(uplinks, port.MTU), port.MTU)
		}
	}
	return bridge, uplinks
}

// widen raises a guest's port to the MTU of the uplinks. libvirt gives the port the MTU that the guest
// is told, and a bridge takes the least of its ports', which would hold down the host and every later guest.
func (n Network) widen(tap string) error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	_, uplinks := n.mtus(links)
	for _, link := range links {
		if link.Attrs().Name == tap && link.Attrs().MTU < uplinks {
			return netlink.LinkSetMTU(link, uplinks)
		}
	}
	return nil
}

// mtuMeter measures the host's networks, and does not see the moment between libvirt's adding a narrow port and widen.
type mtuMeter struct {
	mu    sync.Mutex
	holds int
	last  map[string]uint32
}

// measure returns the largest packet that each network carries. One whose bridge is missing is left out.
func (m *mtuMeter) measure(networks map[string]Network) map[string]uint32 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.holds > 0 {
		return m.last
	}
	links, err := netlink.LinkList()
	if err != nil {
		return m.last // the list changed while it was read
	}
	m.last = map[string]uint32{}
	for name, network := range networks {
		if bridge, uplinks := network.mtus(links); bridge > 0 {
			m.last[name] = uint32(min(bridge, cmp.Or(uplinks, bridge)))
		}
	}
	return m.last
}

// hold has measure repeat its present answer until release is called.
func (m *mtuMeter) hold(networks map[string]Network) (release func()) {
	m.measure(networks)
	add := func(n int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.holds += n
	}
	add(1)
	return func() { add(-1) }
}
