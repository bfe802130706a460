package model

import "github.com/drover-kvm/drover/agent/hypervisor"

// Upgrade changes what the host's libvirt says of it. change gets a shallow copy of the facts, which other hosts may share parts of.
func (h *Host) Upgrade(change func(*hypervisor.Facts)) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	facts := *h.facts
	change(&facts)
	h.facts = &facts
}
