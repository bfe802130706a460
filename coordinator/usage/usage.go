// Package usage keeps what guests and hosts have really used, and says which hosts are hot.
//
// None of it is replicated. A leader keeps a Book of its agents' samples, and lays a Snapshot of that over the state on which it
// plans. A file that describes a cluster gives a Snapshot too, so both are judged alike.
package usage

import (
	"time"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// enough is how long something has to be measured before anything is decided by it, unless the window is shorter. It outlasts a boot.
const enough = 2 * time.Minute

// Snapshot is what is known of a fleet's load at one moment. It is never changed. A nil Snapshot knows nothing.
type Snapshot struct {
	// Time is zero for a file.
	Time   time.Time
	Window time.Duration
	// VMs and Hosts are by name.
	VMs   map[string]VM
	Hosts map[string]Host
}

// History says how well something has been measured.
type History struct {
	// Span is for how long, up to the window. Sustained is set if that is enough to act on.
	Span      time.Duration
	Sustained bool
	// Time is when the latest sample arrived.
	Time time.Time
}

// VM is a guest's load.
type VM struct {
	History
	// Mean is what it has wanted: what it got and, on a full host, what it waited for.
	Mean quantity.Resources
	// Lasted is for how long that load has been seen.
	Lasted time.Duration
	Claim  Claim
	Latest *nodev1.GuestLoad
}

// Host is a host's load.
type Host struct {
	History
	// Own is the mean of what it has used beside its VMs.
	Own    quantity.Resources
	Latest *nodev1.LoadSample
}

// VM returns the zero value for one that has not been measured.
func (s *Snapshot) VM(name string) VM {
	if s == nil {
		return VM{}
	}
	return s.VMs[name]
}

// Host returns the zero value for one that has not been measured.
func (s *Snapshot) Host(name string) Host {
	if s == nil {
		return Host{}
	}
	return s.Hosts[name]
}

// Claim is what one or more guests ask of the CPUs and memory that a host's guests share.
type Claim struct {
	quantity.Resources
	// MostMemory is what they could come to use.
	MostMemory quantity.Bytes
}

// ClaimOf returns the claim of a guest with some hardware and some load. Dedicated CPUs and huge pages are not shared.
func ClaimOf(hardware *droverv1.VirtualMachineSpec, load quantity.Resources) Claim {
	size := object.Memory(hardware)
	claim := Claim{load, quantity.Overhead(hardware.GetVcpus(), size) + size}
	if hardware.GetCpu().GetDedicated() {
		claim.CPU = 0
	}
	if hardware.GetHugePages() != "" {
		claim.MostMemory -= size
		claim.Memory = min(claim.Memory, claim.MostMemory)
	}
	claim.MostMemory = max(claim.MostMemory, claim.Memory)
	return claim
}

// Tally is the claims on one host, its own included.
type Tally struct {
	Claim
	Capacity quantity.Resources
}

// Plus returns the tally with a guest more.
func (t Tally) Plus(c Claim) Tally {
	t.Claim = Claim{t.Resources.Plus(c.Resources), t.MostMemory + c.MostMemory}
	return t
}

// Minus returns the tally with a guest less.
func (t Tally) Minus(c Claim) Tally {
	t.Claim = Claim{t.Resources.Minus(c.Resources), t.MostMemory - c.MostMemory}
	return t
}

// CPUShare returns the part of the host's CPUs that is wanted. It is above 1 if guests go short.
func (t Tally) CPUShare() float64 { return float64(t.CPU) / float64(max(t.Capacity.CPU, 1)) }

// MemoryShare is CPUShare for memory. It is 0 if the guests could all use the whole of theirs, as they then never go short.
func (t Tally) MemoryShare() float64 {
	if t.MostMemory <= t.Capacity.Memory {
		return 0
	}
	return float64(t.Memory) / float64(max(t.Capacity.Memory, 1))
}

// Peak returns the larger share.
func (t Tally) Peak() float64 { return max(t.CPUShare(), t.MemoryShare()) }

// Limits are the shares that divide hosts. The gap between the two keeps a move from making the next one necessary.
type Limits struct {
	// A host above Hot is relieved. One that stays at or below Cool can take a VM.
	Hot, Cool float64
}

// LimitsOf returns the limits of a spec whose defaults are filled in.
func LimitsOf(spec *droverv1.RebalanceSpec) Limits {
	const gap = 4
	return Limits{Hot: float64(spec.GetThreshold()) / 100, Cool: float64(spec.GetThreshold()-gap) / 100}
}
