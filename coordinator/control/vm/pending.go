package vm

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxInterruptions is how often a pending change is tried again after the guest has ended during it.
const maxInterruptions = 3

// queue adds changes that apply has asked for. Each replaces any of the same kind and disk that has not begun.
func queue(vm *droverv1.VirtualMachine, changes []*droverv1.OperationAction) {
	for _, change := range changes {
		record := recordOf(vm)
		if slices.ContainsFunc(record.GetPending(), func(other *droverv1.OperationAction) bool { return proto.Equal(other, change) }) {
			continue
		}
		record.Pending = append(slices.DeleteFunc(record.Pending, func(other *droverv1.OperationAction) bool {
			begun := workOf(vm).GetPending() && proto.Equal(other, actionOf(vm))
			return !begun && subjectOf(other) == subjectOf(change)
		}), change)
	}
}

// withdraw drops each new size or pool that a manifest no longer asks for, unless work on it has begun.
func withdraw(vm *droverv1.VirtualMachine, asked []*droverv1.OperationAction) {
	if record := vm.GetStatus().GetStorage(); record != nil {
		record.Pending = slices.DeleteFunc(record.Pending, func(change *droverv1.OperationAction) bool {
			same := func(other *droverv1.OperationAction) bool { return proto.Equal(other, change) }
			return !isHot(change) && !slices.ContainsFunc(asked, same) && (!workOf(vm).GetPending() || !same(actionOf(vm)))
		})
	}
}

// KeepPending returns a revision of a VM's stored spec with the sizes and pools that are pending, where the revision gives no others.
// The stored spec shows those only once they are done, so applying the revision as it is would withdraw them.
func KeepPending(stored *droverv1.VirtualMachine, revised *droverv1.VirtualMachineSpec) *droverv1.VirtualMachineSpec {
	spec, pending := proto.CloneOf(revised), stored.GetStatus().GetStorage().GetPending()
	for _, action := range pending {
		was := changedDisk(stored.GetSpec(), action)
		if disk := successorOf(was, stored.GetSpec(), spec); disk != nil && action.GetGrowDisk() != nil && disk.GetSize() == was.GetSize() {
			disk.Size = action.GetGrowDisk().GetSize()
		}
	}
	for _, action := range pending {
		if action.GetMoveDisk() != nil {
			spec = withDrives(spec, action)
		}
	}
	return spec
}

// successorOf finds a disk of the stored spec in a revision, which may have given it another pool. It returns nil if the disk is gone.
func successorOf(was *droverv1.Disk, stored, revised *droverv1.VirtualMachineSpec) *droverv1.Disk {
	if disk := sameVolume(revised, was); disk != nil {
		return disk
	}
	for _, disk := range revised.GetDisks() {
		if disk.GetVolume() == was.GetVolume() && sameVolume(stored, disk) == nil {
			return disk
		}
	}
	return nil
}

// subjectOf names what a change is about.
func subjectOf(action *droverv1.OperationAction) string {
	return fmt.Sprint(object.ActionKind(action), changedName(action), object.VolumeName(attached(action.GetAttachDisk())),
		action.GetChangeDisc().GetDrive())
}

// hotChanges returns what a new spec asks of a running guest's drives: the disks that it adds, and the discs that it changes.
// It compares with the spec that was stored, so what an earlier apply has left for a restart goes on waiting. A disk that it removes
// stays until then too, as an old manifest must not pull a mounted disk from a guest.
func hotChanges(s *state.State, vm *droverv1.VirtualMachine, before *droverv1.VirtualMachineSpec) (changes []*droverv1.OperationAction) {
	status, spec := vm.GetStatus(), vm.GetSpec()
	if status.GetHost() == "" || status.GetAdoption() != nil || txn.CheckLevel(s, version.Operations, "", status.GetHost()) != nil {
		return nil
	}
	for _, disk := range spec.GetDisks() {
		if diskNamed(before, object.VolumeName(disk)) == nil && checkHotBus(vm, disk) == nil {
			changes = append(changes, &droverv1.OperationAction{Kind: &droverv1.OperationAction_AttachDisk{AttachDisk: &droverv1.AttachDiskAction{
				Pool: disk.GetPool(), Volume: disk.GetVolume(), Size: disk.GetSize(), Image: disk.GetImage(), Format: disk.GetFormat(),
				Bus: disk.GetBus(), Limits: disk.GetLimits(),
			}}})
		}
	}
	for i, disc := range spec.GetCdroms() {
		// If a drive has been added or removed, the others may have changed places.
		if len(spec.GetCdroms()) == len(before.GetCdroms()) && !proto.Equal(disc, before.GetCdroms()[i]) {
			changes = append(changes, &droverv1.OperationAction{Kind: &droverv1.OperationAction_ChangeDisc{ChangeDisc: &droverv1.ChangeDiscAction{
				Drive: uint32(i), Image: disc.GetImage(), Pool: disc.GetPool(), Volume: disc.GetVolume(),
			}}})
		}
	}
	return changes
}

// isHot reports whether an action is of a kind that hotChanges returns, whose effect apply has put in the spec at once.
func isHot(action *droverv1.OperationAction) bool {
	return action.GetAttachDisk() != nil || action.GetChangeDisc() != nil
}

// isMoot reports whether a pending change is no longer needed. A boot brings the disks and the discs of the spec by itself.
func isMoot(vm *droverv1.VirtualMachine, action *droverv1.OperationAction) bool {
	running := object.RunningSpec(vm)
	if !isHot(action) {
		return changedDisk(running, action) == nil || changedDisk(vm.GetSpec(), action) == nil
	}
	wanted, has := proto.Equal(withDrives(vm.GetSpec(), action), vm.GetSpec()), proto.Equal(withDrives(running, action), running)
	return vm.GetStatus().GetHost() == "" || !wanted || has
}

// DueChanges returns a VM's pending changes, except the move of a state file, which has to wait for its next stop.
func DueChanges(vm *droverv1.VirtualMachine) []*droverv1.OperationAction {
	status, spec := vm.GetStatus(), object.RunningSpec(vm)
	return slices.DeleteFunc(slices.Clone(status.GetStorage().GetPending()), func(action *droverv1.OperationAction) bool {
		return status.GetHost() != "" && action.GetMoveDisk() != nil && object.StateFileIn(spec, changedDisk(spec, action)) != ""
	})
}

// beginPending begins the first pending change that the VM can take now, and drops those that it never can.
func beginPending(d *txn.Draft, vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	// A VM that Drover is starting again boots first, as a copy could take hours.
	if len(status.GetStorage().GetPending()) == 0 || WorkObstacle(vm) != "" || status.GetRecovering() ||
		vm.GetMetadata().GetDeletionTimestamp() != nil {
		return
	}
	record := recordOf(vm)
	for _, action := range DueChanges(vm) {
		if !isMoot(vm, action) {
			work := &droverv1.DiskWork{Tag: d.NewUID(), Pending: true}
			err := checkWork(d, vm, action, work)
			if err == nil {
				beginWork(d, vm, d.NewUID(), proto.CloneOf(action), work)
				return
			}
			d.Warn(vm, "OperationFailed", "cannot %s: %s", DescribeAction(action, "it"), apierror.Message(err))
		}
		record.Pending = slices.DeleteFunc(record.Pending, func(other *droverv1.OperationAction) bool { return other == action })
	}
}

// pendingEnded takes the change that has just been tried off the list, unless the guest's end has interrupted it.
func pendingEnded(vm *droverv1.VirtualMachine, interrupted bool) {
	record := recordOf(vm)
	if interrupted && record.GetInterruptions() < maxInterruptions {
		record.Interruptions++
		return
	}
	record.Interruptions = 0
	record.Pending = slices.DeleteFunc(record.Pending, func(other *droverv1.OperationAction) bool { return proto.Equal(other, actionOf(vm)) })
}
