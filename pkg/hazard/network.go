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
type Offloads struct {
	UDPSegmentation, UDPTunnels, RingReset bool
	// Guessed is set if the guest may have fewer, as a fact about the host or the machine type is unknown.
	Guessed bool
}

// OffloadsOn returns the most that a guest with a machine type is offered on a host.
func OffloadsOn(host *droverv1.HostStatus, machineType string) (o Offloads) {
	machine := ParseVersion(machineType[strings.LastIndex(machineType, "-")+1:])
	known := machine != 0
	if !known { // a distribution's own, which is no newer than its QEMU
		machine = ParseVersion(host.GetQemuVersion())
	}
	offered := func(since Version, fact *bool) bool {
		if machine < since || lacks(fact) {
			return false
		}
		o.Guessed = o.Guessed || !known || fact == nil
		return true
	}
	p := (&Host{Status: host}).platform()
	o.RingReset = offered(V(7, 2, 0), p.RingReset)
	o.UDPSegmentation = offered(V(8, 2, 0), p.UdpSegmentation)
	o.UDPTunnels = offered(V(10, 2, 0), p.UdpTunnels)
	return o
}

// Same reports whether both have the same features, guessed or not.
func (o Offloads) Same(other Offloads) bool {
	other.Guessed = o.Guessed
	return o == other
}

// AddTo records that a guest may be using them.
func (o Offloads) AddTo(guest *droverv1.GuestPlatform) {
	guest.UdpSegmentation = guest.GetUdpSegmentation() || o.UDPSegmentation
	guest.UdpTunnels = guest.GetUdpTunnels() || o.UDPTunnels
	guest.RingReset = guest.GetRingReset() || o.RingReset
	guest.OffloadsGuessed = guest.GetOffloadsGuessed() || o.Guessed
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
	all := require(m.Guest.GetUdpSegmentation(), p.UdpSegmentation, "its kernel cannot offload the segmentation of UDP (USO), which the guest's interfaces offer").
		and(require(m.Guest.GetUdpTunnels(), p.UdpTunnels, "its kernel cannot offload UDP tunnels, which the guest's interfaces offer")).
		and(require(m.Guest.GetRingReset(), p.RingReset, "its kernel's vhost-net lacks the virtio feature RING_RESET, which the guest's interfaces offer"))
	if all.problem != "" && m.Guest.GetOffloadsGuessed() {
		return unknown
	}
	return all
}
