package model

import "github.com/drover-kvm/drover/agent/hypervisor"

// Copy is the truth about one domain of a guest, including what libvirt does not show.
type Copy struct {
	// Host is the address of the host that has it.
	Host       string
	Name, UUID string
	Running    bool
	// Held is set while a client of libvirt keeps it paused, and not a migration.
	Held bool
	// Incoming is set until the migration that brings it is finished.
	Incoming bool
	// Memory of an incoming copy is zero until the migration has paused its source.
	Memory Memory
	// Whole is unset while some of that memory is still on another host.
	Whole bool
}

// ChangeKind is what has happened to a copy.
type ChangeKind int

// The kinds of change.
const (
	// Made is a new domain: for a boot, an incoming migration or a restore.
	Made ChangeKind = iota + 1
	// Ran is reported just before the copy executes.
	Ran
	// Paused is a client's pause, and not a migration's.
	Paused
	Rebooted
	// Doomed is reported just before a guest ends because of its Fate.
	Doomed
	Ended
)

// Change is one thing that has happened to a copy of a guest.
type Change struct {
	Kind ChangeKind
	Copy Copy
	// End says how it ended, for the kind Ended.
	End hypervisor.End
	// Others are the same guest's copies on the other hosts, in no order.
	Others []Copy
}

// Copies returns the host's domains, oldest first.
func (h *Host) Copies() (copies []Copy) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	for _, d := range h.domains {
		copies = append(copies, h.describe(d))
	}
	return copies
}

func (h *Host) describe(d *domain) Copy {
	return Copy{
		Host: h.address, Name: d.name, UUID: d.uuid,
		Running: !d.state.Paused, Held: d.state.Held, Incoming: d.incoming, Memory: d.memory, Whole: d.whole,
	}
}

func (h *Host) observe(change Change, d *domain) {
	if h.fleet.Observe == nil {
		return
	}
	change.Copy = h.describe(d)
	for _, other := range h.fleet.hosts {
		if twin := other.find(d.uuid); twin != nil && twin != d {
			change.Others = append(change.Others, other.describe(twin))
		}
	}
	h.fleet.Observe(change)
}
