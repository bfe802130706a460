package scheduler

import (
	"cmp"
	"math/bits"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Placement is where and how a VM boots. It leaves the agent no choices.
type Placement struct {
	Host *state.Host
	// Hardware is the VM's spec, with the size of its flavor if it has one.
	Hardware    *droverv1.VirtualMachineSpec
	Requests    quantity.Resources
	CPU         cpu.CPU
	MachineType string
	Accelerator droverv1.Accelerator
	// Platform is nil if the guest takes whatever else its host gives.
	Platform *droverv1.GuestPlatform
	// Pools is the storage that holds the VM's disks from now on.
	Pools []*droverv1.Pool
	// Space is what its new disks need in the host's local pools.
	Space state.Amounts
}

// Place returns the best placement for a VM that has no host. If there is none, it says in a line why.
func (f *Fleet) Place(vm *droverv1.VirtualMachine) (placement Placement, whyNot string) {
	v := f.subject(vm)
	h := v.best()
	if h == nil {
		return Placement{}, v.whyNoHost()
	}
	return v.placementOn(h), ""
}

// PlaceOn returns the placement of a VM on a host that has been judged fit for it.
func (f *Fleet) PlaceOn(vm *droverv1.VirtualMachine, host string) Placement {
	return f.subjectAlone(vm).placementOn(f.index.Host(host))
}

func (v *subject) placementOn(h *host) Placement {
	peers := v.peers(h)
	cpus := make([]*cpu.Host, len(peers))
	for i, peer := range peers {
		cpus[i] = &peer.CPU
	}
	guest := v.bootCPUOn(h).Plan(&h.CPU, cpus, v.state.Fallback(), v.memoryBits())
	return Placement{
		Host:        h.Host,
		Hardware:    v.hardware,
		Requests:    v.requests,
		CPU:         guest,
		Platform:    v.planPlatform(h, peers, &guest),
		MachineType: cmp.Or(v.machineType(), v.commonMachineType(h, peers)),
		Accelerator: cmp.Or(v.accelerator(), h.Status().GetAccelerator()),
		Pools:       v.diskPools(h),
		Space:       v.copySpace(h),
	}
}

// NextBoot returns the placement that a running VM would get if it booted again on its own host. Of that placement's CPU features,
// everywhere has those that it would get on any of its hosts of the same make.
func (f *Fleet) NextBoot(vm *droverv1.VirtualMachine) (next Placement, everywhere cpu.Set) {
	v, h := (&Trial{fleet: f}).Cold(vm).v, f.index.Host(vm.GetStatus().GetHost())
	next = v.placementOn(h)
	everywhere = next.CPU.Features
	for _, peer := range v.peers(h) {
		if peer.CPU.Described() {
			everywhere = everywhere.Common(peer.CPU.Features)
		}
	}
	return next, everywhere
}

// memoryBits leaves a bit to spare, for the device windows that lie above the memory.
func (v *subject) memoryBits() uint32 {
	memory := object.MaxMemory(v.hardware)
	if memory > object.Memory(v.hardware) {
		memory += object.MemorySlots * 1024 * quantity.MiB // QEMU keeps a GiB of addresses for each
	}
	return uint32(bits.Len64(uint64(memory)) + 1)
}

// compatible reports whether two facts are the same, or either is unknown.
func compatible[T comparable](a, b T) bool {
	var unknown T
	return a == b || a == unknown || b == unknown
}
