package host

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/drover-kvm/drover/agent/domain"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// Network is the bridge through which this host reaches a named network. VLAN is 0 for untagged traffic.
type Network struct {
	Bridge string
	VLAN   uint16
}

// Check returns an error if the bridge is missing, or would ignore the VLAN and so mix its guests with all others.
func (n Network) Check() error {
	link, err := netlink.LinkByName(n.Bridge)
	if err != nil {
		return fmt.Errorf("there is no bridge %s; make it, or correct networks in the agent's configuration", n.Bridge)
	}
	if bridge, ok := link.(*netlink.Bridge); n.VLAN != 0 && (!ok || bridge.VlanFiltering == nil || !*bridge.VlanFiltering) {
		return fmt.Errorf("%s is not a bridge with vlan_filtering, which VLAN %d needs", n.Bridge, n.VLAN)
	}
	return nil
}

// NetworkOn returns the name of the untagged network on a bridge, or "".
func (h *Host) NetworkOn(bridge string) string {
	for _, name := range slices.Sorted(maps.Keys(h.config.Networks)) {
		if h.config.Networks[name] == (Network{Bridge: bridge}) {
			return name
		}
	}
	return ""
}

// SetUpPorts configures the host's side of a domain's interfaces, before its guest runs. It puts them into their VLANs, which
// libvirt does for Linux bridges only from version 11.
func (h *Host) SetUpPorts(ctx context.Context, vm *nodev1.Assignment) error {
	if len(vm.GetSpec().GetInterfaces()) == 0 {
		return nil
	}
	live, err := h.hypervisor.XML(ctx, vm.GetUid())
	if err != nil {
		return err
	}
	taps, err := domain.Taps(live)
	if err != nil {
		return err
	}
	for _, nic := range vm.GetSpec().GetInterfaces() {
		network, tap := h.config.Networks[nic.GetNetwork()], taps[nic.GetMac()]
		if err := network.raisePortMTU(tap); err != nil {
			h.config.Logger.Warn("a guest's port may hold down its bridge's MTU", "port", tap, "error", err)
		}
		if network.VLAN == 0 {
			continue
		}
		if err := network.joinVLAN(tap); err != nil {
			return fmt.Errorf("network %s: %w", nic.GetNetwork(), err)
		}
	}
	return nil
}

// joinVLAN makes a port an untagged member of the VLAN, and of no other.
func (n Network) joinVLAN(tap string) error {
	if err := n.Check(); err != nil {
		return err
	}
	port, err := netlink.LinkByName(tap)
	if err != nil {
		return fmt.Errorf("find the guest's port %q: %w", tap, err)
	}
	memberships, err := netlink.BridgeVlanList()
	if err != nil {
		return err
	}
	for _, member := range memberships[int32(port.Attrs().Index)] {
		if member.Vid == n.VLAN {
			continue
		}
		if err := netlink.BridgeVlanDel(port, member.Vid, false, false, false, true); err != nil {
			return err
		}
	}
	return netlink.BridgeVlanAdd(port, n.VLAN, true, true, false, true)
}
