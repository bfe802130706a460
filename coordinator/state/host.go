package state

import (
	"math"

	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// unlimited stands for an amount that a host has not stated, which rejects nothing.
var unlimited = quantity.Resources{CPU: math.MaxInt64 / 4, Memory: math.MaxInt64 / 4}

// Host is a host with its facts parsed once, as every decision reads them for every host.
type Host struct {
	Object  *droverv1.Host
	Name    string
	CPU     cpu.Host
	StackID StackID
	// Layout is nil if a file or an older agent has left its topology unknown.
	Layout *pinning.Layout

	Capacity, Allocatable quantity.Resources
	// Used and UsedAmounts are derived from VMs, migrations and jobs, and never stored.
	Used        quantity.Resources
	UsedAmounts Amounts

	// models defines the CPU models in the host's labels.
	models *cpu.Catalog
}

// NewHost parses a host that need not be in s. Its Used is zero.
func (s *State) NewHost(o *droverv1.Host) *Host {
	status := o.GetStatus()
	h := &Host{
		Object:      o,
		Name:        o.GetMetadata().GetName(),
		CPU:         cpu.Host{CPU: cpu.FromProto(status.GetCpu()), Catalog: s.Catalog(status.GetCpuCatalog()), Usable: status.GetCpuModels()},
		StackID:     StackOf(status),
		Layout:      layoutOf(status),
		Capacity:    quantity.Read(status.GetCapacity(), unlimited),
		Allocatable: quantity.Read(status.GetAllocatable(), unlimited),
		models:      s.fallback,
	}
	if h.CPU.Catalog != nil {
		h.models = h.CPU.Catalog
	}
	return h
}

// Status returns what the host's agent last reported.
func (h *Host) Status() *droverv1.HostStatus { return h.Object.GetStatus() }

// Ready reports whether the host can be given work. A nil host cannot.
func (h *Host) Ready() bool {
	return h != nil && h.Status().GetPhase() != droverv1.HostPhase_HOST_PHASE_NOT_READY
}

// Fenced reports whether the host's power is known to be off. A nil host's is not.
func (h *Host) Fenced() bool {
	return h != nil && h.Status().GetFence().GetPhase() == droverv1.FencePhase_FENCE_PHASE_FENCED
}

// Reported reports whether an agent described the host, so that an empty list in its status means
// "none" and not "unknown".
func (h *Host) Reported() bool { return h.Status().GetAgentVersion() != "" }

// Free returns what is left to reserve. It is negative on a host that has shrunk.
func (h *Host) Free() quantity.Resources { return h.Allocatable.Minus(h.Used) }

// HasRoom reports whether the host can reserve that much more.
func (h *Host) HasRoom(amount quantity.Resources) bool { return amount.FitsIn(h.Free()) }

// Pool returns the host's pool with a name, or nil.
func (h *Host) Pool(name string) *droverv1.Pool {
	for _, pool := range h.Status().GetPools() {
		if pool.GetName() == name {
			return pool
		}
	}
	return nil
}

var noNodes = pinning.Read(new(droverv1.HostTopology))

// layoutOf takes an agent that could state a topology, and has not, to offer nothing. It would refuse a guest without a pinning.
func layoutOf(status *droverv1.HostStatus) *pinning.Layout {
	if status.GetTopology() == nil && version.Level(status.GetLevel()) >= version.Operations {
		return noNodes
	}
	return pinning.Read(status.GetTopology())
}

// CPUsFor returns how many of the host's CPUs the vCPUs of a guest could run on.
func (h *Host) CPUsFor(spec *droverv1.VirtualMachineSpec) quantity.MilliCPU {
	if shared := h.Layout.SharedCPUs(); shared > 0 && !spec.GetCpu().GetDedicated() {
		return min(h.Capacity.CPU, quantity.MilliCPU(shared)*quantity.CPU)
	}
	return h.Capacity.CPU
}
