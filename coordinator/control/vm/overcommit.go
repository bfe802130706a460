package vm

import (
	"cmp"
	"fmt"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// WarnOfOvercommit records a warning for each pool of a host that a VM's new disks overcommit.
func WarnOfOvercommit(d *txn.Draft, vm *droverv1.VirtualMachine, h *state.Host) {
	for _, warning := range overcommits(d.State(), vm, h) {
		d.Warn(vm, "PoolOvercommitted", "%s", warning)
	}
}

// overcommits describes the pools of a host whose disks, with those that a VM adds, could grow to more than the pool holds.
func overcommits(s *state.State, vm *droverv1.VirtualMachine, h *state.Host) (warnings []string) {
	stored := state.Promises(s.VM(vm.GetMetadata().GetName()))
	for _, pool := range h.Status().GetPools() {
		more := state.PromiseTo(vm.GetSpec(), pool.GetName()) - stored[pool.GetId()]
		if more <= 0 {
			continue
		}
		if capacity, _ := quantity.ParseBytes(pool.GetCapacity()); capacity > 0 && s.Promised(pool.GetId())+more > capacity {
			warnings = append(warnings, fmt.Sprintf("pool %s of %s is overcommitted: its disks could grow to %d MiB, and it holds %d MiB",
				pool.GetName(), h.Name, (s.Promised(pool.GetId())+more).WholeMiB(), capacity.WholeMiB()))
		}
	}
	return warnings
}

// overcommitWarnings is for apply. It speaks of the VM's own host or, before it has one, only of what holds wherever it goes.
func overcommitWarnings(s *state.State, vm *droverv1.VirtualMachine, wanted *droverv1.VirtualMachineSpec) (warnings []string) {
	status, planned := vm.GetStatus(), &droverv1.VirtualMachine{Metadata: vm.GetMetadata(), Spec: wanted}
	if h := s.Host(cmp.Or(status.GetHost(), status.GetLastHost())); h != nil {
		return overcommits(s, planned, h)
	}
	for h := range s.Hosts() {
		if len(wanted.GetDisks()) == 0 {
			break
		}
		if h.Pool(wanted.GetDisks()[0].GetPool()) == nil {
			continue
		}
		warnings = overcommits(s, planned, h)
		if len(warnings) == 0 || !h.Pool(wanted.GetDisks()[0].GetPool()).GetLocal() {
			break
		}
	}
	return warnings
}
