package host

import (
	"cmp"
	"sync"

	"github.com/vishvananda/netlink"
)

// mtus returns the bridge's own MTU, and the smallest MTU of its uplinks, which is 0 if it has none.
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

// raisePortMTU gives a guest's port the MTU of the uplinks. libvirt gives the port the MTU that the guest is told, and a bridge
// takes the smallest MTU of its ports. That would lower the MTU of the host and of every later guest.
func (n Network) raisePortMTU(tap string) error {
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

// mtuMeter measures the MTUs of the host's networks.
type mtuMeter struct {
	mu      sync.Mutex
	freezes int
	last    map[string]uint32
}

// measure returns the largest packet that each network carries. One whose bridge is missing is left out.
func (m *mtuMeter) measure(networks map[string]Network) map[string]uint32 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.freezes > 0 {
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

// MeasureMTUs returns the MTU of each network whose bridge exists.
func MeasureMTUs(networks map[string]Network) map[string]uint32 {
	return new(mtuMeter).measure(networks)
}

// FreezeMTUs makes the host report its present MTUs until thaw is called. Use it while a domain with an MTU of its own
// is created, because the bridge's MTU dips from when libvirt adds the port until SetUpPorts.
func (h *Host) FreezeMTUs() (thaw func()) {
	h.mtus.measure(h.config.Networks)
	h.mtus.addFreezes(1)
	return func() { h.mtus.addFreezes(-1) }
}

func (m *mtuMeter) addFreezes(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.freezes += n
}
