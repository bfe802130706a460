package scheduler

import (
	"cmp"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// subject is the VM that a host is sought for, with what the rules need worked out once.
type subject struct {
	state  *state.State
	vm     *droverv1.VirtualMachine
	status *droverv1.VirtualMachineStatus
	// hardware is the spec that the guest has, or will boot with.
	hardware *droverv1.VirtualMachineSpec
	// source is nil if the VM has no host.
	source *state.Host

	requests quantity.Resources
	pools    []poolNeed
	// wanted is the CPU that it would boot with, and frozen the one that it runs with.
	wanted cpu.Request
	frozen cpu.CPU
}

func newSubject(s *state.State, vm *droverv1.VirtualMachine) *subject {
	v := &subject{state: s, vm: vm, status: vm.GetStatus(), hardware: object.RunningSpec(vm)}
	v.source = s.Host(v.status.GetHost())
	v.requests = state.Requests(v.hardware)
	v.wanted = cpu.NewRequest(v.hardware.GetCpu(), s.Config().GetSpec().GetDefaultCpuMode())
	v.pools = v.poolNeeds()
	if v.source != nil {
		v.requests = quantity.Read(v.status.GetReserved(), v.requests)
		v.frozen = v.frozenCPU()
	}
	return v
}

// frozenCPU fills in from the VM's host what a file leaves out of the VM's status, where the one
// follows from the other.
func (v *subject) frozenCPU() cpu.CPU {
	if v.status.GetCpu() == nil {
		return cpu.CPU{}
	}
	guest, host := cpu.FromProto(v.status.GetCpu()), &v.source.CPU
	guest.Mode, guest.Masked = cmp.Or(guest.Mode, v.hardware.GetCpu().GetMode()), v.wanted.Hidden(host.Features)
	guest.Architecture, guest.Vendor = cmp.Or(guest.Architecture, host.Architecture), cmp.Or(guest.Vendor, host.Vendor)
	if guest.Mode == cpu.Passthrough {
		guest.Signature, guest.Microcode = cmp.Or(guest.Signature, host.Signature), cmp.Or(guest.Microcode, host.Microcode)
	}
	return guest
}

func (v *subject) migrating() bool { return v.source != nil }
