package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	paused          = droverv1.ConditionType_CONDITION_TYPE_PAUSED
	pausedByIOError = droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_IO_ERROR
	pausedByLibvirt = droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT
	crashed         = droverv1.ConditionType_CONDITION_TYPE_CRASHED
	suspended       = droverv1.ConditionType_CONDITION_TYPE_SUSPENDED
	shuttingDown    = droverv1.ConditionType_CONDITION_TYPE_SHUTTING_DOWN
	unresponsive    = droverv1.ConditionType_CONDITION_TYPE_UNRESPONSIVE
	needsResume     = droverv1.ConditionType_CONDITION_TYPE_NEEDS_RESUME
	hasSnapshots    = droverv1.ConditionType_CONDITION_TYPE_SNAPSHOTS
	hasCheckpoints  = droverv1.ConditionType_CONDITION_TYPE_CHECKPOINTS
)

// Inspector compares running domains with their VMs. It has no state, and its methods change nothing.
type Inspector struct {
	hypervisor hypervisor.Hypervisor
	host       *host.Host
	store      *storage.Store
}

// Examination is what has been found out about a running guest.
type Examination struct {
	Details    hypervisor.Details
	conditions []*droverv1.Condition
	// drives is nil if storage or QEMU hangs. evidentChanges then has the changes that the domain's XML alone shows.
	drives         *nodev1.Drives
	evidentChanges []*droverv1.DriveChange
}

// add records a condition. A guest has at most one of each type, so a second message is appended to the first.
func (e *Examination) add(conditionType droverv1.ConditionType, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if i := slices.IndexFunc(e.conditions, func(c *droverv1.Condition) bool { return c.GetType() == conditionType }); i >= 0 {
		e.conditions[i].Message += "; " + message
	} else {
		e.conditions = append(e.conditions, &droverv1.Condition{Type: conditionType, Message: message})
	}
}

// Obstacle returns why the guest cannot migrate, or nil.
func (e *Examination) Obstacle() error {
	if i := slices.IndexFunc(e.conditions, object.BarsMigration); i >= 0 {
		return errors.New(e.conditions[i].GetMessage())
	}
	return nil
}

var stateMessages = map[droverv1.ConditionType]string{
	paused: "the guest is paused; drover resume lets it run",
	pausedByIOError: "the guest is paused by an I/O error; if its pool is full it resumes when there is room, " +
		"and otherwise mend the storage and run drover resume",
	pausedByLibvirt: "libvirt has paused the guest to save, dump, snapshot or migrate it; see virsh domstate --reason",
	crashed:         "the guest has crashed; run drover reboot --force and drover resume, or stop it",
	suspended:       "the guest has suspended itself; drover resume wakes it",
	shuttingDown:    "the guest is shutting down",
}

// examineState finds the conditions that follow from a guest's state alone.
func examineState(state hypervisor.State) (e Examination) {
	if state.Condition != 0 {
		e.add(state.Condition, "%s", stateMessages[state.Condition])
	}
	if state.NeedsResume {
		e.add(needsResume, "it has not been seen to run since its last migration or restore, and its QEMU cannot migrate it again "+
			"until it has; run drover resume, and then drover pause if it should stay paused")
	}
	if state.Hung {
		e.add(unresponsive, "its QEMU does not answer; look at its storage, or end it with drover stop --force")
	}
	return e
}

// Examine finds a guest's conditions, given its state. It asks libvirt nothing more about a guest that hangs,
// because from libvirt 11 on those calls would block.
func (in Inspector) Examine(ctx context.Context, vm *nodev1.Assignment, state hypervisor.State) (Examination, error) {
	e := examineState(state)
	if state.Hung {
		return e, nil
	}
	details, err := in.hypervisor.Details(ctx, vm.GetUid())
	if err != nil {
		return e, err
	}
	e.Details = details
	if details.Snapshots > 0 {
		e.add(hasSnapshots, "libvirt keeps %s of it, and would forget that at a move or a stop; see virsh snapshot-list, and snapshot-delete",
			spelling.Count(details.Snapshots, "snapshot"))
	}
	if details.Checkpoints > 0 {
		e.add(hasCheckpoints, "libvirt forgets its %s at a move or a stop, so the next backup may have to be a full one",
			spelling.Count(details.Checkpoints, "checkpoint"))
	}
	// The comparison reads files, and hung storage must not keep a guest from being stopped.
	compared, err := storage.Ask(ctx, in.store, details.XML, func() (Examination, error) { return in.CompareDevices(vm, details.XML) })
	if errors.Is(err, storage.ErrHung) {
		e.evidentChanges = evidentChanges(vm, details.XML)
		e.add(unresponsive, "its drives cannot be compared with its volumes, as %v", err)
		return e, nil
	}
	for _, c := range compared.conditions {
		e.add(c.GetType(), "%s", c.GetMessage())
	}
	e.drives = compared.drives
	return e, err
}
