package model

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Fate is what becomes of a guest when it first runs after a migration.
type Fate int

// The fates.
const (
	// Lives goes on answering through its balloon and its guest agent.
	Lives Fate = iota
	// Idles runs no instruction, and has neither a balloon driver nor an agent to ask.
	Idles
	// Hangs has answered until its migration, and never does again.
	Hangs
	// Panics tells QEMU so, and libvirt ends it.
	Panics
	// LosesQEMU has its QEMU crash.
	LosesQEMU
	// Resets reboots by itself.
	Resets
)

// SetFate decides the fate of each guest that migrates to the host from now on.
func (h *Host) SetFate(fate Fate) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	h.fate = fate
}

// meetFate is called when a guest has begun to run.
func (h *Host) meetFate(d *domain) {
	switch d.fate {
	case Panics:
		h.observe(Change{Kind: Doomed}, d)
		h.tell(hypervisor.Event{UUID: d.uuid, Panicked: true})
		h.remove(d, hypervisor.End{Cause: "the guest crashed"})
	case LosesQEMU:
		h.observe(Change{Kind: Doomed}, d)
		h.remove(d, crashed)
	case Resets:
		d.fate = Lives
		h.tell(hypervisor.Event{UUID: d.uuid, Rebooted: true})
	case Lives, Idles, Hangs:
	}
}

// Vitals implements hypervisor.Hypervisor. A guest that lives has answered once more at each reading.
func (h *Host) Vitals(_ context.Context, uuid string) (hypervisor.Vitals, error) {
	return ask(h, uuid, func(d *domain) (hypervisor.Vitals, error) {
		vitals := hypervisor.Vitals{State: d.describeState()}
		if d.state.Paused || d.state.Hung || d.fate == Idles {
			return vitals, nil
		}
		if d.fate == Lives {
			d.answers++
		}
		vitals.BalloonPeriod, vitals.BalloonAnswer = time.Second, 1+d.answers
		return vitals, nil
	})
}

// AskAgent implements hypervisor.Hypervisor.
func (h *Host) AskAgent(_ context.Context, uuid string) (hypervisor.AgentReply, error) {
	return ask(h, uuid, func(d *domain) (hypervisor.AgentReply, error) {
		switch {
		case !d.hasAgent || d.fate == Idles:
			return hypervisor.AgentAbsent, nil
		case d.state.Paused || d.state.Hung || d.fate == Hangs:
			return hypervisor.AgentSilent, nil
		default:
			return hypervisor.AgentAnswered, nil
		}
	})
}

// StartAgent gives a guest an agent, which it takes along when it migrates.
func (h *Host) StartAgent(uuid string) {
	h.alter(uuid, func(d *domain) { d.hasAgent = true })
}
