package model

import "slices"

// Disconnect is what libvirt sees of the death of the agent.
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
	if h.down = down; down {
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

// Copy is a domain, as one who can see through libvirt finds it.
type Copy struct {
	UUID    string
	Running bool
	// Memory is zero until a migration has paused its source.
	Memory Memory
	// Whole is unset while some of that memory is still on another host.
	Whole bool
}

// Copies returns the host's domains, oldest first.
func (h *Host) Copies() (copies []Copy) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	for _, d := range h.domains {
		copies = append(copies, Copy{d.uuid, !d.state.Paused, d.memory, d.whole})
	}
	return copies
}
