package vm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// What becomes of a VM that is being removed, by shorter names.
const (
	DeleteDisks   = droverv1.Disposal_DISPOSAL_DELETE_DISKS
	DeletingDisks = droverv1.Disposal_DISPOSAL_DELETING_DISKS
	Releasing     = droverv1.Disposal_DISPOSAL_RELEASE
)

// Delete begins to remove a VM. It is gone once its guest has stopped and, if withDisks is set, its disks are deleted.
func Delete(d *txn.Draft, vm *droverv1.VirtualMachine, withDisks bool) error {
	switch status := vm.GetStatus(); {
	case status.GetStorage().GetCloningFrom() != "":
		return apierror.New(apierror.WrongPhase, "cannot delete %s: %s", vm.GetMetadata().GetName(), Busy(vm).GetMessage())
	case status.GetDisposal() == Releasing && status.GetMessage() == "":
		return apierror.New(apierror.WrongPhase, "cannot delete %s: it is being released", vm.GetMetadata().GetName())
	case status.GetDisposal() == Releasing:
		status.Disposal = 0 // its host has said that it cannot
	case withDisks && (len(status.GetPools()) > 0 || status.GetLastHost() != "" && len(object.Written(vm.GetSpec())) > 0):
		status.Disposal = cmp.Or(status.GetDisposal(), DeleteDisks)
	}
	if workOf(vm) != nil && vm.GetStatus().GetOperation().GetId() != mergeID(vm) {
		cancelWork(d, vm, "the VM is being deleted")
	}
	vm.Metadata.DeletionTimestamp = cmp.Or(vm.GetMetadata().GetDeletionTimestamp(), d.Timestamp())
	Reconcile(d, vm)
	return nil
}

// dispose finishes the deletion of a VM that runs nowhere. Its disks are deleted in a separate step, so no host is told
// to delete them while any host could still be running the guest.
func dispose(d *txn.Draft, vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	if workOf(vm) != nil || mergeBeforeDeletion(d, vm) {
		return
	}
	switch holder := HolderOf(d, status); {
	case status.GetDisposal() == DeleteDisks && len(d.State().Sightings(vm)) > 0:
		d.Warn(vm, "Deleted", "deleted; its disks are kept, as %s has a domain of it", d.State().Sightings(vm)[0].Host.Name)
	case status.GetDisposal() == DeleteDisks && holder != nil:
		status.Disposal = DeletingDisks
		status.Host = holder.Name
		status.Phase = Stopping
		status.Message = ""
		status.HostGeneration++
		if !holder.Ready() {
			MarkUnknown(vm)
		}
		return
	case status.GetDisposal() == DeletingDisks && status.GetMessage() == "" && len(OwnDisks(vm)) == len(object.Written(vm.GetSpec())):
		d.Note(vm, "Deleted", "deleted, with its disks")
	case status.GetDisposal() == DeleteDisks && len(status.GetPools()) == 0:
		d.Warn(vm, "Deleted", "deleted, but not all of its disks: those that it never ran with are kept")
	case status.GetDisposal() == DeletingDisks:
		d.Warn(vm, "Deleted", "deleted, but not all of its disks: %s", cmp.Or(status.GetMessage(), "those that it never ran with are kept"))
	case status.GetDisposal() == DeleteDisks:
		d.Warn(vm, "Deleted", "deleted; its disks are kept, as no host has their storage")
	case len(status.GetVolumes()) > 0:
		d.Note(vm, "Deleted", "deleted; its disks are kept: %s", strings.Join(status.GetVolumes(), ", "))
	default:
		d.Note(vm, "Deleted", "deleted")
	}
	if status.GetDisposal() == DeletingDisks && status.GetMessage() == "" {
		for _, disk := range OwnDisks(vm) {
			d.ForgetVolumes(object.VolumeName(disk))
		}
	}
	d.Remove(vm)
}

// VolumesOf returns POOL/VOLUME for each volume that a VM writes to.
func VolumesOf(spec *droverv1.VirtualMachineSpec) (names []string) {
	for _, disk := range object.Written(spec) {
		names = append(names, object.VolumeName(disk))
	}
	return names
}

// OwnDisks returns the volumes that may be deleted with a VM: those that it has run with. Naming a volume in a spec is
// not enough.
func OwnDisks(vm *droverv1.VirtualMachine) []*droverv1.Disk {
	return slices.DeleteFunc(slices.Clone(object.Written(vm.GetSpec())), func(disk *droverv1.Disk) bool {
		return !slices.Contains(vm.GetStatus().GetVolumes(), object.VolumeName(disk))
	})
}

// noteDisks records the disks that a guest has booted with.
func noteDisks(d *txn.Draft, vm *droverv1.VirtualMachine, seen *nodev1.Observation) {
	status, spec := vm.GetStatus(), object.RunningSpec(vm)
	for _, disk := range spec.GetDisks() {
		name := object.VolumeName(disk)
		if disk.GetImage() != "" && !slices.Contains(status.GetVolumes(), name) && !slices.Contains(seen.GetMade(), name) {
			d.Warn(vm, "VolumeReused", "the volume %s was there already, and is used as it is and not made from the image %s", name, disk.GetImage())
		}
	}
	for _, volume := range seen.GetMisread() {
		d.Warn(vm, "VolumeMisread", "%s", object.MisreadWarning(volume))
	}
	status.Volumes = VolumesOf(spec)
	for _, pool := range status.GetPools() {
		if size, measured := seen.GetPoolSizes()[pool.GetName()]; measured {
			pool.Size = quantity.Bytes(size).String()
		}
	}
}

// HolderOf returns a host that has all of a VM's storage, or nil. It prefers a ready host, and among those the VM's
// last.
func HolderOf(d *txn.Draft, status *droverv1.VirtualMachineStatus) (holder *state.Host) {
	if len(status.GetPools()) == 0 {
		return nil
	}
	for h := range d.State().Hosts() {
		switch {
		case !hasStorage(h, status.GetPools()):
		case h.Ready() && h.Name == status.GetLastHost():
			return h
		case holder == nil || h.Ready() && !holder.Ready():
			holder = h
		}
	}
	return holder
}
