package vm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The types of condition, by shorter names.
const (
	Paused          = droverv1.ConditionType_CONDITION_TYPE_PAUSED
	PausedByLibvirt = droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT
	ShuttingDown    = droverv1.ConditionType_CONDITION_TYPE_SHUTTING_DOWN
	DriveChanged    = droverv1.ConditionType_CONDITION_TYPE_DRIVE_CHANGED
	Checkpoints     = droverv1.ConditionType_CONDITION_TYPE_CHECKPOINTS
	Left            = droverv1.ConditionType_CONDITION_TYPE_LEFT
	Saved           = droverv1.ConditionType_CONDITION_TYPE_SAVED
	Conflict        = droverv1.ConditionType_CONDITION_TYPE_CONFLICT
	Frozen          = droverv1.ConditionType_CONDITION_TYPE_FROZEN
	Rehearsing      = droverv1.ConditionType_CONDITION_TYPE_REHEARSING
	rebooting       = droverv1.ConditionType_CONDITION_TYPE_REBOOTING
)

// maxCondition keeps all of a VM's conditions small in the log.
const maxCondition = 1000

// SetCondition gives a VM a condition. An empty message removes the condition.
func SetCondition(d *txn.Draft, vm *droverv1.VirtualMachine, conditionType droverv1.ConditionType, message string) {
	status := vm.GetStatus()
	name := spelling.Of(conditionType)
	c := object.Condition(vm, conditionType)
	message = txn.ClipTo(message, maxCondition)
	switch {
	case c == nil && message == "" || d.State().Level() < version.Conditions:
	case message == "":
		status.Conditions = slices.DeleteFunc(status.Conditions, func(other *droverv1.Condition) bool { return other == c })
		if !isRoutine(conditionType) && conditionType != rebooting {
			d.Note(vm, "ConditionEnded", "it no longer has the condition %s", name)
		}
	case c != nil:
		c.Message = message
	default:
		c = &droverv1.Condition{Type: conditionType, Message: message, Since: d.Timestamp()}
		status.Conditions = append(status.Conditions, c)
		slices.SortFunc(status.Conditions, func(a, b *droverv1.Condition) int { return cmp.Compare(a.GetType(), b.GetType()) })
		if !object.BarsMigration(c) {
			d.Note(vm, name, "%s", message)
		} else if !isRoutine(conditionType) {
			d.Warn(vm, name, "%s", message)
		}
	}
}

// isRoutine reports whether a condition is too ordinary for an event.
func isRoutine(t droverv1.ConditionType) bool {
	return t == ShuttingDown || t == Operating || t == Rehearsing
}

// hasMoreThanState reports whether a VM or an observation has conditions, drive changes or a request. Most have none,
// and are spared a copy.
func hasMoreThanState(vm *droverv1.VirtualMachine, seen *nodev1.Observation) bool {
	status := vm.GetStatus()
	return len(status.GetConditions())+len(status.GetDriveChanges())+len(seen.GetConditions())+len(seen.GetDrives().GetChanges()) > 0 ||
		hasOpenOperation(status) || status.GetPauseOrdered() ||
		seen.GetDrives().GetLayered() && !status.GetStorage().GetLayered() || len(newlyLost(vm, seen)) > 0
}

// observeGuest takes in a guest's conditions and drives, and what has come of a request.
func observeGuest(d *txn.Draft, vm *droverv1.VirtualMachine, seen *nodev1.Observation) {
	status, waitedFor := vm.GetStatus(), pausedByOthers(vm)
	if seen.GetDrives() != nil {
		status.DriveChanges = proto.CloneOf(seen.GetDrives()).GetChanges()
	}
	if seen.GetDrives().GetLayered() && status.GetOperation().GetWork() == nil { // a cluster that has been restored may not know
		noteLayered(vm, true)
	}
	for _, snapshot := range newlyLost(vm, seen) {
		snapshot.Deleting = true
		d.Warn(vm, "SnapshotLost", "a merge through libvirt has destroyed the snapshot %s; delete what is left of it", snapshot.GetName())
	}
	messages := map[droverv1.ConditionType]string{DriveChanged: drivesMessage(status.GetDriveChanges())}
	for _, c := range status.GetConditions() {
		if t := c.GetType(); t != Conflict && t != rebooting && t != Operating && t != Rehearsing && t != DriveChanged {
			messages[t] = ""
		}
	}
	for _, c := range seen.GetConditions() {
		// In a migration of Drover's own, the hand-over says where the guest is.
		if t := c.GetType(); status.GetMigration() == "" || t != Left && t != Saved {
			messages[t] = c.GetMessage()
		}
	}
	for _, conditionType := range slices.Sorted(maps.Keys(messages)) {
		SetCondition(d, vm, conditionType, messages[conditionType])
	}
	observeOperation(d, vm, seen)
	observePower(d, vm, seen)
	holdForPause(d, vm, waitedFor)
}

// drivesMessage returns the message of the condition DriveChanged for a VM that has no running guest.
func drivesMessage(changes []*droverv1.DriveChange) string {
	var clauses []string
	for _, change := range changes {
		file := "something that is not a file"
		if layers := change.GetLayers(); len(layers) > 0 {
			file = cmp.Or(layers[0].GetPath(), layers[0].GetVolume())
		}
		clauses = append(clauses, fmt.Sprintf("its drive %s last wrote to %s, and not to %s",
			change.GetDrive(), file, cmp.Or(change.GetVolume(), "the file of its definition")))
	}
	if len(clauses) == 0 {
		return ""
	}
	return strings.Join(clauses, "; ") + "; it boots from that unless you run drover start --recorded-drives"
}

// LastingConditions returns the conditions that outlast a boot.
func LastingConditions(status *droverv1.VirtualMachineStatus) (conditions []*droverv1.Condition) {
	for _, c := range status.GetConditions() {
		switch c.GetType() {
		case DriveChanged:
			conditions = append(conditions, &droverv1.Condition{
				Type: DriveChanged, Since: c.GetSince(), Message: txn.ClipTo(drivesMessage(status.GetDriveChanges()), maxCondition),
			})
		case Conflict:
			conditions = append(conditions, c)
		default:
		}
	}
	return conditions
}

// CheckTimers ends the holds and requests of VMs whose time is up, updates their conflicts, and takes the work on their disks further.
func CheckTimers(t *txn.Turn) error {
	var steps []func(*txn.Draft)
	for stored := range t.State().Watched() {
		steps = append(steps, func(d *txn.Draft) {
			vm := txn.Edit(d, stored)
			if !OnHold(d.Turn, vm) {
				vm.Status.HoldTime = nil
			}
			expireOperation(d, vm)
			expireReboot(d, vm)
			ShowConflict(d, vm)
			if workOf(stored) != nil || stored.GetStatus().GetStorage() != nil {
				Reconcile(d, vm)
			}
		})
	}
	return t.UntilFull(steps)
}
