package vm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxSnapshots bounds the files that each read of a disk may have to look through.
const maxSnapshots = 32

func snapshotNamed(vm *droverv1.VirtualMachine, name string) *droverv1.DiskSnapshot {
	for _, snapshot := range vm.GetStatus().GetStorage().GetSnapshots() {
		if snapshot.GetName() == name {
			return snapshot
		}
	}
	return nil
}

// snapshotWith returns a snapshot that has a volume, or nil.
func snapshotWith(vm *droverv1.VirtualMachine, volume string) *droverv1.DiskSnapshot {
	for _, snapshot := range vm.GetStatus().GetStorage().GetSnapshots() {
		if slices.Contains(snapshot.GetVolumes(), volume) {
			return snapshot
		}
	}
	return nil
}

// findSnapshot returns an error for a snapshot that does not exist or, unless it is to be deleted, is not whole.
func findSnapshot(vm *droverv1.VirtualMachine, name string, toDelete bool) (*droverv1.DiskSnapshot, error) {
	snapshot := snapshotNamed(vm, name)
	if snapshot.GetDeleting() && !toDelete {
		return nil, fmt.Errorf("the snapshot %s is partly deleted, or was merged through libvirt; it can only be deleted", name)
	} else if snapshot != nil {
		return snapshot, nil
	}
	var names []string
	for _, other := range vm.GetStatus().GetStorage().GetSnapshots() {
		names = append(names, other.GetName())
	}
	return nil, apierror.New(apierror.NotFound, "it has no snapshot %.100q%s", name, spelling.Suggest(name, names))
}

// newlyLost returns the snapshots of a VM that count as whole, and that its host has found destroyed.
func newlyLost(vm *droverv1.VirtualMachine, seen *nodev1.Observation) (lost []*droverv1.DiskSnapshot) {
	for _, snapshot := range vm.GetStatus().GetStorage().GetSnapshots() {
		if !snapshot.GetDeleting() && slices.Contains(seen.GetDrives().GetLostSnapshots(), snapshot.GetId()) {
			lost = append(lost, snapshot)
		}
	}
	return lost
}

// volumesIn returns the volumes of a VM that are in a snapshot, or all of them if that is nil.
func volumesIn(vm *droverv1.VirtualMachine, snapshot *droverv1.DiskSnapshot) []*droverv1.Disk {
	return slices.DeleteFunc(slices.Clone(object.Written(object.RunningSpec(vm))), func(disk *droverv1.Disk) bool {
		return snapshot != nil && !slices.Contains(snapshot.GetVolumes(), object.VolumeName(disk))
	})
}

var errNoDisks = errors.New("it has no disks")

func checkNewSnapshot(_ *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	name := action.GetCreateSnapshot().GetName()
	if violations := validate.Name("its name", name); len(violations) > 0 {
		return apierror.New(apierror.Invalid, "%s %s", violations[0].Field, violations[0].Message)
	}
	for _, volume := range VolumesOf(object.RunningSpec(vm)) {
		if diskNamed(vm.GetSpec(), volume) == nil {
			return fmt.Errorf("its guest still has %s, which has been removed from its spec; detach that, or stop and start the VM", volume)
		}
	}
	switch {
	case len(object.RunningSpec(vm).GetDisks()) == 0:
		return errNoDisks
	case snapshotNamed(vm, name) != nil:
		return apierror.New(apierror.InUse, "it has a snapshot of that name already")
	case len(vm.GetStatus().GetStorage().GetSnapshots()) >= maxSnapshots:
		return fmt.Errorf("it has %d snapshots, which is the limit; delete one", maxSnapshots)
	default:
		return nil
	}
}

func snapshotEnded(d *txn.Draft, vm *droverv1.VirtualMachine, succeeded bool, found *nodev1.WorkResult) {
	if record := recordOf(vm); succeeded {
		record.Snapshots = append(record.Snapshots, &droverv1.DiskSnapshot{
			Name: actionOf(vm).GetCreateSnapshot().GetName(), Id: object.SnapshotID(vm.GetStatus().GetOperation().GetWork()), Time: d.Timestamp(),
			Volumes: VolumesOf(object.RunningSpec(vm)), Frozen: found.GetFrozen(),
		})
	}
}

func orderSnapshot(_ *state.State, vm *droverv1.VirtualMachine, order *nodev1.WorkOrder) {
	snapshot := snapshotNamed(vm, cmp.Or(actionOf(vm).GetRevertSnapshot().GetName(), actionOf(vm).GetDeleteSnapshot().GetName()))
	order.Disks, order.Snapshot = volumesIn(vm, snapshot), snapshot.GetId()
}

func checkRevert(_ *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	snapshot, err := findSnapshot(vm, action.GetRevertSnapshot().GetName(), false)
	if err == nil && len(volumesIn(vm, snapshot)) != len(snapshot.GetVolumes()) {
		err = errors.New("it no longer has all of the volumes in that snapshot")
	}
	return err
}

// revertBegun cuts the guest's power. There is no point in a shutdown, as all that it would write is discarded.
func revertBegun(d *txn.Draft, vm *droverv1.VirtualMachine) {
	if status := vm.GetStatus(); status.GetHost() != "" {
		status.Phase, status.ForceStop = Stopping, true
		d.Note(vm, "Stopping", "cutting its power on %s, to revert it", status.GetHost())
	}
}

// revertEnded forgets the checkpoints, because the disks have changed without their bitmaps.
func revertEnded(_ *txn.Draft, vm *droverv1.VirtualMachine, _ bool, _ *nodev1.WorkResult) {
	recordOf(vm).Checkpoints = nil
}

func checkSnapshotDeletion(_ *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	if action.GetDeleteSnapshot().GetAll() {
		return nil
	}
	_, err := findSnapshot(vm, action.GetDeleteSnapshot().GetName(), true)
	return err
}

func isDeleted(vm *droverv1.VirtualMachine, snapshot *droverv1.DiskSnapshot) bool {
	deletion := actionOf(vm).GetDeleteSnapshot()
	return deletion.GetAll() || deletion.GetName() == snapshot.GetName()
}

func deletionAssigned(_ *txn.Draft, vm *droverv1.VirtualMachine) {
	for _, snapshot := range vm.GetStatus().GetStorage().GetSnapshots() {
		snapshot.Deleting = snapshot.GetDeleting() || isDeleted(vm, snapshot)
	}
}

func deletionEnded(_ *txn.Draft, vm *droverv1.VirtualMachine, succeeded bool, _ *nodev1.WorkResult) {
	if record := recordOf(vm); succeeded {
		record.Snapshots = slices.DeleteFunc(record.Snapshots, func(snapshot *droverv1.DiskSnapshot) bool { return isDeleted(vm, snapshot) })
	}
}

// mergeID is the ID of the operation that deletes the snapshots of a VM which is being deleted.
func mergeID(vm *droverv1.VirtualMachine) string { return "merge-" + vm.GetMetadata().GetUid() }

// mergeBeforeDeletion makes the volumes that a deleted VM leaves behind whole files again, which any tool can read. It tries once,
// and reports whether the deletion has to wait.
func mergeBeforeDeletion(d *txn.Draft, vm *droverv1.VirtualMachine) (waits bool) {
	status := vm.GetStatus()
	if status.GetDisposal() != 0 || !state.HasSnapshots(vm) || len(status.GetDriveChanges()) > 0 || len(d.State().Sightings(vm)) > 0 {
		return false
	}
	if results := status.GetEarlierResults(); len(results) > 0 && results[0].GetId() == mergeID(vm) {
		d.Warn(vm, "Deleted", "its disks keep their snapshots, so their newest data is not in their first files")
		return false
	}
	all := &droverv1.OperationAction_DeleteSnapshot{DeleteSnapshot: &droverv1.DeleteSnapshotAction{All: true}}
	beginWork(d, vm, mergeID(vm), &droverv1.OperationAction{Kind: all}, &droverv1.DiskWork{Tag: d.NewUID()})
	return workOf(vm) != nil
}

// checkSnapshotsKept returns why a new spec would take a volume from under a snapshot, or "".
func checkSnapshotsKept(stored *droverv1.VirtualMachine, spec *droverv1.VirtualMachineSpec) string {
	for _, old := range object.Written(stored.GetSpec()) {
		name := object.VolumeName(old)
		snapshot, disk := snapshotWith(stored, name), diskNamed(spec, name)
		taking := actionOf(stored).GetCreateSnapshot()
		if snapshot == nil && taking != nil && workOf(stored) != nil && diskNamed(object.RunningSpec(stored), name) != nil {
			snapshot = &droverv1.DiskSnapshot{Name: taking.GetName()}
		}
		if snapshot != nil && (disk == nil || isQCOW2(disk.GetFormat()) != isQCOW2(old.GetFormat())) {
			return fmt.Sprintf("the volume %s is in the snapshot %s, so it cannot be removed or change its format; delete that first",
				name, snapshot.GetName())
		}
	}
	return ""
}
