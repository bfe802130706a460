package model

import (
	"slices"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Connect returns another process's access to the same libvirt.
func (h *Host) Connect() *Host { return &Host{machine: h.machine} }

// Close is Disconnect for an agent whose goroutines have yet to end. Every later call through h fails.
func (h *Host) Close() {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	h.closed = true
	h.disconnect()
}

// Disconnect closes every connection, as the death of the agent does.
func (h *Host) Disconnect() {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	h.disconnect()
}

func (h *Host) disconnect() {
	for _, c := range h.connections {
		c.close()
	}
	h.connections = nil
	h.loseWatcher()
}

// SetDown kills libvirtd, or starts it again. Guests run on.
func (h *Host) SetDown(down bool) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	h.down = down
	if down {
		h.disconnect()
	}
}

// Kill ends the QEMU of a domain, or all of them if none is named.
func (h *Host) Kill(uuids ...string) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	for _, d := range slices.Clone(h.domains) {
		if len(uuids) == 0 || slices.Contains(uuids, d.uuid) {
			h.remove(d, crashed)
		}
	}
}

// SetHung makes the QEMU of a domain stop answering, or answer again. A migration of it stands still meanwhile.
func (h *Host) SetHung(uuid string, hung bool) {
	h.alter(uuid, func(d *domain) {
		d.state.Hung = hung
		h.tell(hypervisor.Event{UUID: uuid, Edited: true})
	})
}

// SetBusy makes a guest write to its memory as fast as a Link copies it, so that only post-copy can move it.
func (h *Host) SetBusy(uuid string, busy bool) {
	h.alter(uuid, func(d *domain) { d.busy = busy })
}

// alter changes a domain, if the host has it, whether or not libvirtd is up.
func (h *Host) alter(uuid string, change func(*domain)) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	if d := h.find(uuid); d != nil {
		change(d)
	}
}
