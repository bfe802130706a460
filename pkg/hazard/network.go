package hazard

import (
	"maps"
	"slices"
	"strings"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func checkMTU(m *Move) (all result) {
	for _, network := range slices.Sorted(maps.Keys(m.Guest.GetMtus())) {
		switch guest, target := m.Guest.GetMtus()[network], m.Target.platform().GetMtus()[network]; {
		case guest == 0 || target == 0:
			all = all.and(unknown)
		case target < guest:
			all = all.and(found("its network %s has an MTU of %d and the guest has had %d since it booted, so large packets would vanish", network, target, guest))
		}
	}
	return all
}

// Offloads is the features of a virtio interface that QEMU offers only where the host's kernel has them.
type Offloads struct{ UDPSegmentation, UDPTunnels, RingReset bool }

// OffloadsOn returns those that a guest with a machine type is offered on a host. A host of which that is not known is taken to have them.
func OffloadsOn(host *droverv1.HostStatus, machineType string) Offloads {
	machine := ParseVersion(machineType[strings.LastIndex(machineType, "-")+1:])
	if machine == 0 { // a distribution's own, which is taken to be as new as its QEMU
		machine = ParseVersion(host.GetQemuVersion())
	}
	p := (&Host{Status: host}).platform()
	return Offloads{
		RingReset:       machine >= V(7, 2, 0) && !lacks(p.RingReset),
		UDPSegmentation: machine >= V(8, 2, 0) && !lacks(p.UdpSegmentation),
		UDPTunnels:      machine >= V(10, 2, 0) && !lacks(p.UdpTunnels),
	}
}

// AddTo records that a guest may be using them.
func (o Offloads) AddTo(guest *droverv1.GuestPlatform) {
	guest.UdpSegmentation = guest.GetUdpSegmentation() || o.UDPSegmentation
	guest.UdpTunnels = guest.GetUdpTunnels() || o.UDPTunnels
	guest.RingReset = guest.GetRingReset() || o.RingReset
}

// lacks reports whether a fact is known to be false.
func lacks(fact *bool) bool { return fact != nil && !*fact }

// require is the result for something that a guest may need, and a host may have.
func require(needed bool, fact *bool, problem string) result {
	switch {
	case !needed:
		return safe
	case fact == nil:
		return unknown
	case !*fact:
		return found("%s", problem)
	}
	return safe
}

func checkOffloads(m *Move) result {
	p := m.Target.platform()
	return require(m.Guest.GetUdpSegmentation(), p.UdpSegmentation, "its kernel cannot offload the segmentation of UDP (USO), which the guest's interfaces offer").
		and(require(m.Guest.GetUdpTunnels(), p.UdpTunnels, "its kernel cannot offload UDP tunnels, which the guest's interfaces offer")).
		and(require(m.Guest.GetRingReset(), p.RingReset, "its kernel's vhost-net lacks the virtio feature RING_RESET, which the guest's interfaces offer"))
}
