package scheduler

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// planPlatform returns what a guest is to boot with beside its CPU, or nil for whatever its host gives.
// In mode baseline, that is what all of its possible hosts can carry.
func (v *subject) planPlatform(h *host, peers []hostClass, guest *cpu.CPU) *droverv1.GuestPlatform {
	if guest.Mode != cpu.Baseline {
		peers = nil
	}
	plan := &droverv1.GuestPlatform{
		Firmware: v.commonFirmware(h, peers), AnnouncedMtus: v.commonMTUs(h, peers), UnnamedCpuFeatures: unnamedFeatures(h, peers, guest),
	}
	if proto.Size(plan) == 0 {
		return nil
	}
	return plan
}

// keepsVariables reports whether a VM would boot with UEFI variables that it has run with.
func (v *subject) keepsVariables() bool {
	variables := object.Variables(v.hardware)
	return variables != nil && slices.Contains(v.status.GetVolumes(), variables.GetPool()+"/"+variables.GetVolume())
}

// commonFirmware returns the first of a host's images that fits the VM's variables, and that the fewest peers lack.
func (v *subject) commonFirmware(h *host, peers []hostClass) (best *droverv1.FirmwareImage) {
	here := h.Status().GetPlatform()
	if last := v.needs.GetFirmware(); last != nil {
		return hazard.Firmware(last, here, false)
	} else if !v.needsUEFI() {
		return nil
	}
	fewest := 0
	for _, image := range here.GetFirmware() {
		lacking := countLacking(peers, func(peer *host) bool {
			return len(peer.Status().GetPlatform().GetFirmware()) > 0 && hazard.Firmware(image, peer.Status().GetPlatform(), true) == nil
		})
		if v.suits(image) && (best == nil || lacking < fewest) {
			best, fewest = image, lacking
		}
	}
	return best
}

func countLacking(peers []hostClass, lacks func(*host) bool) (hosts int) {
	for _, peer := range peers {
		if lacks(peer.host) {
			hosts += len(peer.members)
		}
	}
	return hosts
}

// commonMTUs returns the least MTU of each of the VM's networks on which the hosts differ.
func (v *subject) commonMTUs(h *host, peers []hostClass) (least map[string]uint32) {
	for _, nic := range v.hardware.GetInterfaces() {
		network := nic.GetNetwork()
		own := h.Status().GetPlatform().GetMtus()[network]
		for _, peer := range peers {
			if mtu := peer.Status().GetPlatform().GetMtus()[network]; !compatible(mtu, own) {
				if least == nil {
					least = map[string]uint32{}
				}
				least[network] = min(cmp.Or(least[network], own), mtu)
			}
		}
	}
	return least
}

// unnamedFeatures returns the features that a baseline must not turn off by name, because a peer's libvirt may not know
// the name. The guest does not get them anyway, since the peer has its model and machine type too.
func unnamedFeatures(h *host, peers []hostClass, guest *cpu.CPU) []string {
	var unnamed cpu.Set
	for _, peer := range peers {
		if peer.CPU.Catalog != h.CPU.Catalog {
			unnamed = unnamed.Plus(h.CPU.Names().Minus(peer.CPU.Names()))
		}
	}
	if unnamed.Empty() {
		return nil
	}
	offered := h.CPU.Features
	if h.CPU.Catalog != nil && h.CPU.Catalog.Model(guest.Model) != nil {
		offered = offered.Plus(h.CPU.Catalog.Model(guest.Model).Features)
	}
	return unnamed.Common(offered).Names()
}

// offloadsDiffer reports whether two hosts offer a machine type different offloads. Either way round matters, as a
// guest takes up what its present host offers whenever it reboots.
func offloadsDiffer(a, b *host, machine string) bool {
	return !hazard.OffloadsOn(a.Status(), machine).Same(hazard.OffloadsOn(b.Status(), machine))
}
