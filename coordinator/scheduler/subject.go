package scheduler

import (
	"cmp"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/scheduler/tolerance"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// subject is the VM that a host is sought for, with what the rules need worked out once.
type subject struct {
	fleet  *Fleet
	state  *state.State
	name   string
	vm     *droverv1.VirtualMachine
	status *droverv1.VirtualMachineStatus
	// hardware is the spec that the guest has, or will boot with. Its rules are those of the present spec.
	hardware *droverv1.VirtualMachineSpec
	group    *droverv1.VMGroupSpec
	// source is nil if the VM has no host.
	source *host

	requests quantity.Resources
	// demand is nil unless it needs particular parts of a host. pages is the part of its memory that is in huge pages.
	demand *pinning.Demand
	pages  quantity.Bytes
	// hardwareLevel is the feature level of its hardware.
	hardwareLevel version.Level
	traits        []hardware.Trait
	pools         []poolNeed
	tolerations   []*droverv1.Toleration
	extraSpecs    []extraSpec
	// bootCPU is the CPU that it asks for, unless a host's aggregate sets the default. runningCPU is the one that it has.
	bootCPU    cpu.Request
	runningCPU cpu.CPU
	// needs is what it needs of a host beside a CPU. It is nil if there is nothing.
	needs *droverv1.GuestPlatform

	// hardwareID is worked out when a verdict first needs it.
	hardwareID state.HardwareID

	// pauses is made when it is first needed.
	pauses *forecast.PauseJudge

	profile *profile
	neighbours
}

// neighbours is what the rules need to know about the other VMs.
type neighbours struct {
	affinities affinities
	spreads    []spread
	// held has the hosts on which room is being made for another VM, and its name.
	held map[*host]string
}

func (f *Fleet) subject(vm *droverv1.VirtualMachine) *subject {
	v := f.subjectAlone(vm)
	v.countNeighbours()
	return v
}

// subjectAlone returns a subject whose neighbours have not been counted. That is enough for the static rules.
func (f *Fleet) subjectAlone(vm *droverv1.VirtualMachine) *subject {
	f.Prepare()
	v := f.subjectOn(vm, f.index.Host(vm.GetStatus().GetHost()))
	v.profile = f.profileOf(v)
	return v
}

// subjectOn returns a subject that has no profile yet. source is nil for a VM without a host.
func (f *Fleet) subjectOn(vm *droverv1.VirtualMachine, source *host) *subject {
	f.Prepare()
	f.index.Work += subjectWork
	s := f.state
	v := &subject{
		fleet: f, state: s, name: vm.GetMetadata().GetName(), vm: vm, status: vm.GetStatus(), hardware: s.Hardware(vm), group: s.Group(vm),
	}
	v.source = source
	v.requests = state.Requests(v.hardware)
	v.bootCPU = cpu.NewRequest(v.hardware.GetCpu(), s.Config().GetSpec().GetDefaultCpuMode())
	if v.source != nil {
		v.requests = quantity.Read(v.status.GetReserved(), v.requests)
		v.runningCPU, v.needs = v.readRunningCPU(), v.runningNeeds()
	} else {
		v.needs = v.bootNeeds()
	}
	v.demand, v.pools = pinning.DemandOf(v.hardware), v.poolNeeds()
	v.pages = v.hugePages()
	v.hardwareLevel, _ = state.HardwareLevel(v.hardware)
	v.tolerations = tolerance.Of(s, vm)
	v.extraSpecs, v.traits = extraSpecsOf(s, vm)
	return v
}

// countNeighbours counts the other VMs. The VM itself does not count, wherever it is.
func (v *subject) countNeighbours() {
	defer v.fleet.index.Add(v.fleet.index.Remove(append(v.outranked(), v.fleet.index.ResidentsOf(v.name)...)...)...)
	v.neighbours = neighbours{affinities: v.countAffinities(), spreads: v.countSpreads(), held: v.findHeld()}
}

// readRunningCPU returns the CPU of a running guest. A VM in a --from file may leave facts out, which are then taken
// from its host.
func (v *subject) readRunningCPU() cpu.CPU {
	if v.status.GetCpu() == nil {
		return cpu.CPU{}
	}
	guest, host := v.fleet.cpus.get(v.status.GetCpu(), cpu.FromProto), &v.source.CPU
	guest.Mode, guest.Masked = cmp.Or(guest.Mode, v.hardware.GetCpu().GetMode()), v.bootCPU.Hidden(host.Features)
	guest.Architecture = cmp.Or(guest.Architecture, host.Architecture)
	guest.Vendor = cmp.Or(guest.Vendor, host.Vendor)
	if guest.Mode == cpu.Passthrough {
		guest.Signature = cmp.Or(guest.Signature, host.Signature)
		guest.Microcode = cmp.Or(guest.Microcode, host.Microcode)
	}
	return guest
}

func (v *subject) migrating() bool { return v.source != nil }
