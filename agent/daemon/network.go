package daemon

import (
	"context"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/drover-kvm/drover/agent/domain"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Network is where guests join a named network. VLAN is 0 for none.
type Network struct {
	Bridge string
	VLAN   uint16
}

// check refuses a VLAN on a bridge that would ignore it, and so mix its guests with all others.
func (n Network) check() error {
	link, err := netlink.LinkByName(n.Bridge)
	if err != nil {
		return fmt.Errorf("there is no bridge %s; make it, or correct networks in the agent's configuration", n.Bridge)
	}
	if bridge, ok := link.(*netlink.Bridge); n.VLAN != 0 && (!ok || bridge.VlanFiltering == nil || !*bridge.VlanFiltering) {
		return fmt.Errorf("%s is not a bridge with vlan_filtering, which VLAN %d needs", n.Bridge, n.VLAN)
	}
	return nil
}

// joinVLANs puts a domain's ports into their VLANs, before its guest has run. libvirt does that for
// Linux bridges only from version 11.
func (a *agent) joinVLANs(ctx context.Context, vm *nodev1.Assignment) error {
	nics := slices.DeleteFunc(slices.Clone(vm.GetSpec().GetInterfaces()), func(nic *droverv1.Interface) bool { return a.config.Networks[nic.GetNetwork()].VLAN == 0 })
	if len(nics) == 0 {
		return nil
	}
	live, err := a.hypervisor.XML(ctx, vm.GetUid())
	if err != nil {
		return err
	}
	taps, err := domain.Taps(live)
	if err != nil {
		return err
	}
	for _, nic := range nics {
		if err := a.config.Networks[nic.GetNetwork()].admit(taps[nic.GetMac()]); err != nil {
			return fmt.Errorf("network %s: %w", nic.GetNetwork(), err)
		}
	}
	return nil
}

// admit makes a port an untagged member of the VLAN, and of no other.
func (n Network) admit(tap string) error {
	if err := n.check(); err != nil {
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
