package txn

import (
	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Parts returns the CPUs, pages and devices that a host has left, with what the draft has reserved and released so far.
func (d *Draft) Parts(host string) *pinning.Room {
	used := d.state.TakenOn(host)
	for _, e := range d.edits {
		used = used.Minus(state.AmountsOn(e.before, host)).Plus(state.AmountsOn(e.after, host))
	}
	return d.state.Host(host).Layout.Room(used)
}

// Pin chooses the parts of a host for a guest with some hardware. It returns nil if the guest needs none, or they are not free.
func (d *Draft) Pin(hardware *droverv1.VirtualMachineSpec, host string) *droverv1.Pinning {
	if demand := pinning.DemandOf(hardware); demand != nil {
		return d.Parts(host).Pin(demand)
	}
	return nil
}
