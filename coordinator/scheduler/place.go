package scheduler

import (
	"math/bits"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Placement is where and how a VM boots. It leaves the agent no choices.
type Placement struct {
	Host        *state.Host
	Requests    quantity.Resources
	CPU         cpu.CPU
	MachineType string
	// Pools is the storage that holds the VM's disks from now on.
	Pools []*droverv1.Pool
}

// Place returns the best placement for a VM that has no host, or false if no host is feasible.
func Place(s *state.State, vm *droverv1.VirtualMachine) (Placement, bool) {
	v := newSubject(s, vm)
	host := v.best()
	if host == nil {
		return Placement{}, false
	}
	peers := v.peers(host)
	cpus := make([]*cpu.Host, len(peers))
	for i, peer := range peers {
		cpus[i] = &peer.CPU
	}
	return Placement{
		Host:        host,
		Requests:    v.requests,
		CPU:         v.wanted.Plan(&host.CPU, cpus, s.Fallback(), v.memoryBits()),
		MachineType: commonMachineType(host, peers),
		Pools:       v.diskPools(host),
	}, true
}

// peers returns the hosts that a guest booted on host should be able to reach one day: those that
// the lasting rules admit, however full, cordoned or silent they are now.
func (v *subject) peers(host *state.Host) []*state.Host {
	var peers []*state.Host
	for h := range v.state.Hosts() {
		if h.CPU.SameMake(&host.CPU.CPU) && compatible(h.Status().GetAccelerator(), host.Status().GetAccelerator()) && v.admits(h) {
			peers = append(peers, h)
		}
	}
	return peers
}

// memoryBits leaves a bit to spare, for the device windows that lie above the memory.
func (v *subject) memoryBits() uint32 {
	memory, _ := quantity.ParseBytes(v.hardware.GetMemory())
	return uint32(bits.Len64(uint64(memory)) + 1)
}

// compatible reports whether two facts are the same, or either is unknown.
func compatible[T comparable](a, b T) bool {
	var unknown T
	return a == b || a == unknown || b == unknown
}
