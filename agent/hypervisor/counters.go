package hypervisor

import (
	"time"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// GuestCounters is what a guest has used since its present QEMU started.
type GuestCounters struct {
	// Process differs from one QEMU to the next.
	Process int
	// CPU is that of all of QEMU's threads. CPUWait is how long its vCPUs have waited for a CPU of the host's.
	CPU, CPUWait time.Duration
	// Memory is what it has now, of which Swapped is in swap. Huge pages do not count.
	Memory, Swapped uint64
	// NetworkIn and NetworkOut are in bytes, as the guest sees them.
	NetworkIn, NetworkOut uint64
	// Disks is nil if QEMU could not be asked.
	Disks *DiskCounters
}

// DiskCounters is the bytes that all of a guest's disks have carried.
type DiskCounters struct{ Read, Written uint64 }

// HostCounters is what a machine has used since it booted, guests included.
type HostCounters struct {
	CPU time.Duration
	// Memory is what the kernel could not give to a new process now.
	Memory uint64
	// Pressure is nil if the kernel does not measure it.
	Pressure *droverv1.Pressure
}
