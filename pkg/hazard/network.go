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

// Offloads returns those that a guest's virtio interfaces offer if it boots on a host with a machine type.
// A host of which that is not known is taken to have them.
func Offloads(machineType string, host *droverv1.HostStatus) (udpSegmentation, udpTunnels bool) {
	machine := ParseVersion(machineType[strings.LastIndex(machineType, "-")+1:])
	if machine == 0 { // a distribution's own, which is taken to be as new as its QEMU
		machine = ParseVersion(host.GetQemuVersion())
	}
	p := (&Host{Status: host}).platform()
	return machine >= V(8, 2, 0) && !lacks(p.UdpSegmentation), machine >= V(10, 2, 0) && !lacks(p.UdpTunnels)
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
		and(require(m.Guest.GetUdpTunnels(), p.UdpTunnels, "its kernel cannot offload UDP tunnels, which the guest's interfaces offer"))
}
