package vm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/validate"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// workTimeout is when work on disks is called off. It allows for terabytes over a slow link.
const workTimeout = 72 * time.Hour

// workKind is what the leader knows about one kind of work on disks. Only check is required.
type workKind struct {
	// check returns why the VM cannot take the action, or nil. It rewrites the action in full, with POOL/VOLUME for its disk.
	check func(*state.State, *droverv1.VirtualMachine, *droverv1.OperationAction) error
	// needsNoHost is set if, for a stopped VM, there is nothing to do but change its spec.
	needsNoHost bool
	// order adds to a host's order the volumes to work on, and whatever else the kind needs.
	order func(*state.State, *droverv1.VirtualMachine, *nodev1.WorkOrder)
	// begun is called in the log entry that stores the operation, assigned in each that gives it to a host, and ended in the one
	// that stores its result. The spec has its new drives by then.
	begun, assigned func(*txn.Draft, *droverv1.VirtualMachine)
	ended           func(d *txn.Draft, vm *droverv1.VirtualMachine, succeeded bool, found *nodev1.WorkResult)
}

// workKindOf returns the zero value for an action that is not work on disks.
func workKindOf(action *droverv1.OperationAction) workKind {
	switch action.GetKind().(type) {
	case *droverv1.OperationAction_GrowDisk:
		return workKind{check: checkGrowth, order: orderChange}
	case *droverv1.OperationAction_MoveDisk:
		return workKind{check: checkMove, order: orderChange, ended: moveEnded}
	case *droverv1.OperationAction_AttachDisk:
		return workKind{check: checkAttachment, order: orderAttachment}
	case *droverv1.OperationAction_DetachDisk:
		return workKind{check: checkDetachment, needsNoHost: true, order: orderChange, ended: detachmentEnded}
	case *droverv1.OperationAction_ChangeDisc:
		return workKind{check: checkDisc, needsNoHost: true}
	case *droverv1.OperationAction_CreateSnapshot:
		return workKind{check: checkNewSnapshot, order: orderAll, ended: snapshotEnded}
	case *droverv1.OperationAction_RevertSnapshot:
		return workKind{check: checkRevert, order: orderSnapshot, begun: revertBegun, ended: revertEnded}
	case *droverv1.OperationAction_DeleteSnapshot:
		return workKind{check: checkSnapshotDeletion, order: orderSnapshot, assigned: deletionAssigned, ended: deletionEnded}
	case *droverv1.OperationAction_Clone:
		return workKind{check: checkClone, order: orderClone, ended: cloneEnded}
	case *droverv1.OperationAction_BackUp:
		return workKind{check: checkBackup, order: orderBackup, assigned: backupAssigned, ended: backupEnded}
	case *droverv1.OperationAction_RestoreBackup:
		return workKind{check: checkRestore, order: orderRestore, ended: restoreEnded}
	default:
		return workKind{}
	}
}

// IsWork reports whether an action is work on disks.
func IsWork(action *droverv1.OperationAction) bool { return workKindOf(action).check != nil }

// workOf returns the work on a VM's disks that is under way, or nil.
func workOf(vm *droverv1.VirtualMachine) *droverv1.DiskWork { return state.WorkOf(vm) }

func actionOf(vm *droverv1.VirtualMachine) *droverv1.OperationAction {
	return vm.GetStatus().GetOperation().GetAction()
}

// recordOf returns the record of a VM's volumes, to change it.
func recordOf(vm *droverv1.VirtualMachine) *droverv1.VolumeRecord {
	vm.Status.Storage = cmp.Or(vm.GetStatus().GetStorage(), new(droverv1.VolumeRecord))
	return vm.GetStatus().GetStorage()
}

// Work asks for work on a VM's disks, and returns the ID of the operation. taken has the names that a clone's volumes must avoid.
func Work(t *txn.Turn, request *droverv1.OperateRequest, taken Taken) (id string, err error) {
	id = cmp.Or(request.GetRequestId(), t.NewUID())
	_, err = t.Serve(request, func(d *txn.Draft) error {
		action := proto.CloneOf(request.GetAction())
		if action.GetBackUp() != nil || action.GetRestoreBackup() != nil {
			return apierror.New(apierror.Invalid, "backups are made and restored through BackupService")
		}
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, request.GetVm())
		if err != nil {
			return err
		}
		work, err := newWork(d, request.GetBandwidth(), request.GetHost())
		if err != nil {
			return err
		}
		if err := admitWork(d, vm, action, work); err != nil {
			return err
		}
		if action.GetClone() != nil {
			createClone(d, vm, action.GetClone(), taken)
		}
		d.AuditLine("Operate", state.KindVM, request.GetVm(), "asked to "+DescribeAction(action, "it"))
		beginWork(d, vm, id, action, work)
		return nil
	})
	return id, err
}

func newWork(d *txn.Draft, bandwidth, host string) (*droverv1.DiskWork, error) {
	limit, err := quantity.ParseBytes(cmp.Or(bandwidth, "0"))
	if err == nil && limit > 0 && limit < 64*quantity.KiB {
		err = fmt.Errorf("%s is less than 64Ki; a number without a suffix such as Mi counts bytes", bandwidth)
	}
	if err != nil {
		return nil, txn.Invalid("the request", "", validate.Violations{{Field: "bandwidth", Message: err.Error()}})
	}
	if host != "" && d.State().Host(host) == nil {
		return nil, d.State().NotFound(state.KindHost, host)
	}
	return &droverv1.DiskWork{Tag: d.NewUID(), Bandwidth: uint64(limit), WantedHost: host}, nil
}

// admitWork returns an error unless some work can begin on a VM now.
func admitWork(d *txn.Draft, vm *droverv1.VirtualMachine, action *droverv1.OperationAction, work *droverv1.DiskWork) error {
	what := DescribeAction(action, vm.GetMetadata().GetName())
	if err := txn.CheckLevel(d.State(), version.Operations, what, vm.GetStatus().GetHost()); err != nil {
		return err
	}
	var err error
	if obstacle := WorkObstacle(vm); obstacle != "" {
		err = errors.New(obstacle)
	} else if vm.GetMetadata().GetDeletionTimestamp() != nil {
		err = errors.New("it is being deleted")
	} else {
		err = checkWork(d, vm, action, work)
	}
	if err != nil {
		return apierror.New(cmp.Or(apierror.Reason(err), apierror.WrongPhase), "cannot %s: %s", what, apierror.Message(err))
	}
	return nil
}

// checkWork returns why a VM that is idle cannot take some work.
func checkWork(d *txn.Draft, vm *droverv1.VirtualMachine, action *droverv1.OperationAction, work *droverv1.DiskWork) error {
	kind := workKindOf(action)
	if err := kind.check(d.State(), vm, action); err != nil {
		return err
	}
	if err := checkLUNs(d, vm.GetMetadata().GetName(), attached(action.GetAttachDisk())); err != nil {
		return err
	}
	work.Pool = cmp.Or(work.GetPool(), action.GetMoveDisk().GetPool(), action.GetAttachDisk().GetPool(), action.GetClone().GetPool())
	if kind.needsNoHost && vm.GetStatus().GetHost() == "" {
		return nil
	}
	_, err := chooseHost(d, vm, action, work)
	return err
}

// WorkObstacle returns why no work can begin on a VM's disks for the time being, or "".
func WorkObstacle(vm *droverv1.VirtualMachine) string {
	status := vm.GetStatus()
	switch phase := status.GetPhase(); {
	case Busy(vm) != nil:
		return Busy(vm).GetMessage()
	case status.GetMigration() != "":
		return "it is migrating; wait for that, or run drover cancel " + status.GetMigration()
	case phase == Starting || phase == Stopping || phase == Unknown || status.GetDisposal() == Releasing || Adopting(vm):
		return "it is " + DescribePhase(status) + "; wait until it is running or stopped"
	}
	for _, barring := range []droverv1.ConditionType{
		DriveChanged, Conflict, PausedByLibvirt, droverv1.ConditionType_CONDITION_TYPE_BLOCK_JOB,
		droverv1.ConditionType_CONDITION_TYPE_SNAPSHOTS, droverv1.ConditionType_CONDITION_TYPE_UNRESPONSIVE,
	} {
		if c := object.Condition(vm, barring); c != nil {
			return c.GetMessage()
		}
	}
	return ""
}

// beginWork stores work that has been checked.
func beginWork(d *txn.Draft, vm *droverv1.VirtualMachine, id string, action *droverv1.OperationAction, work *droverv1.DiskWork) {
	status, kind := vm.GetStatus(), workKindOf(action)
	archiveOperation(status)
	recordDriveNames(status, object.RunningSpec(vm))
	status.Operation = &droverv1.Operation{
		Id: id, Action: action, Work: work, Deadline: timestamppb.New(d.Now().Add(workTimeout)), Timeout: durationpb.New(workTimeout),
	}
	d.Note(vm, "OperationBegun", "asked to %s", DescribeAction(action, "it"))
	if kind.needsNoHost && status.GetHost() == "" {
		endWork(d, vm, &droverv1.OperationResult{Id: id, Outcome: outcomeSucceeded}, nil)
		return
	}
	if kind.begun != nil {
		kind.begun(d, vm)
	}
	assignWork(d, vm)
}

// cancelWork calls off the work on a VM's disks, if there is some. Unless no host has been given it, a host still has to undo it.
func cancelWork(d *txn.Draft, vm *droverv1.VirtualMachine, why string) {
	operation := vm.GetStatus().GetOperation()
	if work := workOf(vm); work != nil && operation.GetGeneration() == 0 {
		endWork(d, vm, &droverv1.OperationResult{Id: operation.GetId(), Outcome: outcomeFailed, Message: why}, nil)
	} else if work != nil {
		work.CancelReason = cmp.Or(work.GetCancelReason(), why)
	}
}

// interruptWork calls off the work on the disks of a guest that is ending, so that the VM can soon boot again.
// A revert is waiting for just that.
func interruptWork(vm *droverv1.VirtualMachine) {
	if work := workOf(vm); work != nil && work.GetCancelReason() == "" && actionOf(vm).GetRevertSnapshot() == nil {
		work.CancelReason, work.Interrupted = "the guest has stopped", true
	}
}

// CancelOperation calls off the work on a VM's disks, and drops its pending changes.
func CancelOperation(t *txn.Turn, request *droverv1.CancelOperationRequest) (*droverv1.CancelOperationResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, request.GetVm())
		status, only := vm.GetStatus(), request.GetOperation()
		switch source := status.GetStorage().GetCloningFrom(); {
		case err != nil:
			return err
		case source != "":
			return apierror.New(apierror.WrongPhase, "%s is being cloned from %s; run drover cancel vm/%[2]s", request.GetVm(), source)
		case only != "" && (workOf(vm) == nil || only != status.GetOperation().GetId()):
			return nil // it has ended
		case workOf(vm) == nil && len(status.GetStorage().GetPending())+len(status.GetHotPlug().GetPending()) == 0:
			return apierror.New(apierror.WrongPhase, "there is no work on the disks of %s to cancel", request.GetVm())
		case only == "":
			recordOf(vm).Pending = nil
			if status.GetHotPlug() != nil {
				status.HotPlug = new(droverv1.HotPlug)
			}
		}
		cancelWork(d, vm, "it was cancelled")
		if vm.GetStatus().GetHost() == "" {
			Reconcile(d, vm)
		}
		return nil
	})
	return &droverv1.CancelOperationResponse{Vm: t.State().VM(request.GetVm())}, err
}

// ObserveWork takes in the result of work on the disks of a VM that has no host.
func ObserveWork(d *txn.Draft, stored *droverv1.VirtualMachine, seen *nodev1.Observation) {
	operation := stored.GetStatus().GetOperation()
	if seen.GetGeneration() == operation.GetGeneration() && seen.GetOperationResult().GetId() == operation.GetId() {
		vm := txn.Edit(d, stored)
		endWork(d, vm, proto.CloneOf(seen.GetOperationResult()), seen.GetWorkResult())
		Reconcile(d, vm)
	}
}

// endWork stores a result, and what follows from it. found is nil if no host has looked at the volumes.
func endWork(d *txn.Draft, vm *droverv1.VirtualMachine, result *droverv1.OperationResult, found *nodev1.WorkResult) {
	status, operation := vm.GetStatus(), vm.GetStatus().GetOperation()
	action, succeeded := operation.GetAction(), result.GetOutcome() == outcomeSucceeded
	result.Message = txn.ClipTo(result.GetMessage(), maxCondition)
	operation.Result = result
	SetCondition(d, vm, Operating, "")
	if succeeded {
		takeNewDrives(d, vm, action)
		d.Note(vm, "OperationSucceeded", "%s", txn.Join("done: "+DescribeAction(action, "it"), result.GetMessage()))
	} else {
		d.Warn(vm, "OperationFailed", "cannot %s: %s", DescribeAction(action, "it"), result.GetMessage())
	}
	if operation.GetWork().GetPending() {
		pendingEnded(vm, !succeeded && (found.GetInterrupted() || operation.GetWork().GetInterrupted()))
	}
	if ended := workKindOf(action).ended; ended != nil {
		ended(d, vm, succeeded, found)
	}
	noteVolumes(vm, found)
	if status.GetHost() == "" {
		status.RunningSpec = nil
		archiveOperation(status) // its next boot begins with a new status
	}
}

// noteVolumes records what a host has found in the pools. Work on a VM that has never run makes its disks, as a boot would.
func noteVolumes(vm *droverv1.VirtualMachine, found *nodev1.WorkResult) {
	if found == nil || found.Layered == nil {
		return
	}
	status := vm.GetStatus()
	noteLayered(vm, found.GetLayered())
	for _, volume := range found.GetVolumes() {
		if !slices.Contains(status.GetVolumes(), volume) {
			status.Volumes = append(status.Volumes, volume)
		}
	}
	for _, pool := range found.GetPools() {
		hasVolume := slices.ContainsFunc(found.GetVolumes(), func(volume string) bool { return strings.HasPrefix(volume, pool.GetName()+"/") })
		if known := poolNamed(status.GetPools(), pool.GetName()); known.GetId() == pool.GetId() {
			known.Size = pool.GetSize()
		} else if known == nil && hasVolume {
			status.Pools = append(status.Pools, proto.CloneOf(pool))
		}
	}
}

func noteLayered(vm *droverv1.VirtualMachine, layered bool) {
	if layered != vm.GetStatus().GetStorage().GetLayered() {
		recordOf(vm).Layered = layered
	}
}

func poolNamed(pools []*droverv1.Pool, name string) *droverv1.Pool {
	for _, pool := range pools {
		if pool.GetName() == name {
			return pool
		}
	}
	return nil
}

// DescribeAction returns an action in words, for a message such as "cannot grow the disk lab/web.raw of web". vm may be "it".
func DescribeAction(action *droverv1.OperationAction, vm string) string {
	of := " of " + vm
	if vm == "it" {
		of = ""
	}
	switch a := action.GetKind().(type) {
	case *droverv1.OperationAction_GrowDisk:
		return fmt.Sprintf("grow the disk %s%s to %s", a.GrowDisk.GetDisk(), of, a.GrowDisk.GetSize())
	case *droverv1.OperationAction_MoveDisk:
		return fmt.Sprintf("move the disk %s%s to the pool %s", a.MoveDisk.GetDisk(), of, a.MoveDisk.GetPool())
	case *droverv1.OperationAction_AttachDisk:
		return fmt.Sprintf("attach %s to %s", object.VolumeName(attached(a.AttachDisk)), vm)
	case *droverv1.OperationAction_DetachDisk:
		return fmt.Sprintf("detach %s from %s", a.DetachDisk.GetDisk(), vm)
	case *droverv1.OperationAction_ChangeDisc:
		return "change a disc" + of
	case *droverv1.OperationAction_CreateSnapshot:
		return "take the snapshot " + a.CreateSnapshot.GetName() + of
	case *droverv1.OperationAction_RevertSnapshot:
		return fmt.Sprintf("revert %s to the snapshot %s", vm, a.RevertSnapshot.GetName())
	case *droverv1.OperationAction_DeleteSnapshot:
		if a.DeleteSnapshot.GetAll() {
			return "delete all snapshots" + of
		}
		return "delete the snapshot " + a.DeleteSnapshot.GetName() + of
	case *droverv1.OperationAction_Clone:
		return fmt.Sprintf("clone %s as %s", vm, a.Clone.GetName())
	case *droverv1.OperationAction_BackUp:
		return "write the backup " + a.BackUp.GetBackup() + of
	case *droverv1.OperationAction_RestoreBackup:
		return fmt.Sprintf("restore %s from the backup %s", vm, a.RestoreBackup.GetBackup())
	default:
		return object.ActionVerb(action) + " " + vm
	}
}

// ForgetWork is for a restored cluster. What it had asked for may have been done and undone since, and must not be done again.
func ForgetWork(vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	if workOf(vm) != nil {
		status.Operation = nil
		status.Conditions = slices.DeleteFunc(status.Conditions, func(c *droverv1.Condition) bool { return c.GetType() == Operating })
	}
	if record := status.GetStorage(); record != nil {
		record.Pending, record.Checkpoints = nil, nil
	}
}
