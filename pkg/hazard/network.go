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
			all = all.and(found("its network %s has an MTU of %d and the guest has had %d since it booted, so large packets would vanish",
				network, target, guest))
		}
	}
	return all
}

// Offer says whether a guest's interfaces have a feature.
type Offer int

// A feature is perhaps offered if a fact about the host or the machine type is unknown.
const (
	NotOffered Offer = iota
	PerhapsOffered
	Offered
)

// Offloads is the features of a virtio interface that QEMU offers only where the host's kernel has them.
type Offloads struct{ UDPSegmentation, UDPTunnels, RingReset Offer }

// OffloadsOn returns what a guest with a machine type is offered on a host.
func OffloadsOn(host *droverv1.HostStatus, machineType string) Offloads {
	machine := ParseVersion(machineType[strings.LastIndex(machineType, "-")+1:])
	known := machine != 0
	if !known { // a distribution's own, which is no newer than its QEMU
		machine = ParseVersion(host.GetQemuVersion())
	}
	offer := func(since Version, fact *bool) Offer {
		switch {
		case machine < since || lacks(fact):
			return NotOffered
		case !known || fact == nil:
			return PerhapsOffered
		}
		return Offered
	}
	p := (&Host{Status: host}).platform()
	return Offloads{
		RingReset:       offer(V(7, 2, 0), p.RingReset),
		UDPSegmentation: offer(V(8, 2, 0), p.UdpSegmentation),
		UDPTunnels:      offer(V(10, 2, 0), p.UdpTunnels),
	}
}

func (o Offloads) all() []Offer { return []Offer{o.UDPSegmentation, o.UDPTunnels, o.RingReset} }

// Same reports whether both may have the same features.
func (o Offloads) Same(other Offloads) bool {
	return slices.EqualFunc(o.all(), other.all(), func(a, b Offer) bool { return (a == NotOffered) == (b == NotOffered) })
}

// AddTo records that a guest may be using them.
func (o Offloads) AddTo(guest *droverv1.GuestPlatform) {
	guest.UdpSegmentation = guest.GetUdpSegmentation() || o.UDPSegmentation == Offered
	guest.UdpTunnels = guest.GetUdpTunnels() || o.UDPTunnels == Offered
	guest.RingReset = guest.GetRingReset() || o.RingReset == Offered
	guest.OffloadsGuessed = guest.GetOffloadsGuessed() || slices.Contains(o.all(), PerhapsOffered)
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
	all := require(m.Guest.GetUdpSegmentation(), p.UdpSegmentation,
		"its kernel cannot offload the segmentation of UDP (USO), which the guest's interfaces offer").
		and(require(m.Guest.GetUdpTunnels(), p.UdpTunnels, "its kernel cannot offload UDP tunnels, which the guest's interfaces offer")).
		and(require(m.Guest.GetRingReset(), p.RingReset,
			"its kernel's vhost-net lacks the virtio feature RING_RESET, which the guest's interfaces offer"))
	if !m.Guest.GetOffloadsGuessed() {
		return all
	}
	// It may have any that its machine type has, on a host of which nothing is known but its QEMU.
	most := OffloadsOn(&droverv1.HostStatus{QemuVersion: m.Source.Status.GetQemuVersion()}, m.MachineType)
	missing := func(offer Offer, has bool) bool { return offer != NotOffered && !has }
	if missing(most.UDPSegmentation, p.GetUdpSegmentation()) || missing(most.UDPTunnels, p.GetUdpTunnels()) ||
		missing(most.RingReset, p.GetRingReset()) {
		return all.and(unknown)
	}
	return all
}
