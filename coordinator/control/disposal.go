package control

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	deleteDisks   = droverv1.Disposal_DISPOSAL_DELETE_DISKS
	deletingDisks = droverv1.Disposal_DISPOSAL_DELETING_DISKS
	release       = droverv1.Disposal_DISPOSAL_RELEASE
)

func (d *draft) deleteVM(vm *droverv1.VirtualMachine, withDisks bool) error {
	switch status := vm.GetStatus(); {
	case status.GetDisposal() == release:
		return apierror.New(apierror.WrongPhase, "cannot delete %s: it is being released", vm.GetMetadata().GetName())
	case withDisks && len(status.GetPools()) > 0:
		status.Disposal = cmp.Or(status.GetDisposal(), deleteDisks)
	}
	vm.Metadata.DeletionTimestamp = cmp.Or(vm.GetMetadata().GetDeletionTimestamp(), d.timestamp())
	d.steer(vm)
	return nil
}

// dispose finishes with a deleted VM that runs nowhere. Its disks go in a step of their own, so that
// the order to delete them is never given to a host while any could be running it.
func (d *draft) dispose(vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	switch holder := d.holderOf(status); {
	case status.GetDisposal() == deleteDisks && holder != nil:
		status.Disposal, status.Host, status.Phase, status.Message = deletingDisks, holder.Name, stopping, ""
		if status.HostGeneration++; !holder.Ready() {
			loseSight(vm)
		}
		return
	case status.GetDisposal() == deletingDisks:
		d.note(vm, "Deleted", "deleted, with its disks")
	case status.GetDisposal() == deleteDisks:
		d.warn(vm, "Deleted", "deleted; its disks are kept, as no host has their storage")
	default:
		d.note(vm, "Deleted", "deleted; its disks are kept")
	}
	d.remove(vm)
}

// holderOf returns a host that has all of a VM's storage, or nil. One that is ready comes first, and then its last.
func (d *draft) holderOf(status *droverv1.VirtualMachineStatus) (holder *state.Host) {
	if len(status.GetPools()) == 0 {
		return nil
	}
	for h := range d.state.Hosts() {
		switch {
		case slices.ContainsFunc(status.GetPools(), func(pool *droverv1.Pool) bool { return h.Pool(pool.GetName()).GetId() != pool.GetId() }):
		case h.Ready() && h.Name == status.GetLastHost():
			return h
		case holder == nil || h.Ready() && !holder.Ready():
			holder = h
		}
	}
	return holder
}
