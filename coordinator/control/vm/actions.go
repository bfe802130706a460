package vm

import (
	"slices"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// operationKind is what the leader knows about one kind of operation. Only the timeout is required.
type operationKind struct {
	// timeout is how long the host has to report a result.
	timeout time.Duration
	// obstacle returns why a running VM cannot take the action, or "".
	obstacle func(*droverv1.VirtualMachine, *droverv1.OperationAction) string
	// begun is called in the log entry that stores the operation, and ended in the one that stores its result.
	// ended is called a second time if a result arrives after the outcome was given up as unknown.
	begun func(*txn.Draft, *droverv1.VirtualMachine)
	ended func(*txn.Draft, *droverv1.VirtualMachine, *droverv1.OperationResult)
}

// operationKinds has an entry for each field of OperationAction that is not work on disks. A test fails if one is missing.
var operationKinds = map[protoreflect.Name]operationKind{
	"reboot":   {timeout: time.Minute, begun: expectReboot, ended: rebootAnswered},
	"reset":    {timeout: time.Minute},
	"pause":    {timeout: time.Minute, begun: orderPause, ended: pauseAnswered},
	"resume":   {timeout: time.Minute, obstacle: secondCopy, ended: resumeAnswered},
	"hot_plug": {timeout: 2 * time.Minute, obstacle: onlyByApply, ended: plugEnded},
}

// rebootWindow is how long after a request to reboot Drover restarts a guest that turns itself off instead.
// A guest does that if it was migrated in between, because libvirt then forgets the request.
const rebootWindow = time.Hour

func expectReboot(d *txn.Draft, vm *droverv1.VirtualMachine) {
	clearReboot(d, vm) // the window begins again
	vm.Status.PendingReboot = vm.GetStatus().GetOperation().GetId()
	SetCondition(d, vm, rebooting, "it has been asked to reboot")
}

// rebootAnswered goes on expecting the reboot if the outcome is unknown, because the guest may be shutting down for it.
func rebootAnswered(d *txn.Draft, vm *droverv1.VirtualMachine, result *droverv1.OperationResult) {
	if result.GetOutcome() == outcomeFailed {
		clearReboot(d, vm)
	}
}

func expireReboot(d *txn.Draft, vm *droverv1.VirtualMachine) {
	if d.Now().Sub(object.Condition(vm, rebooting).GetSince().AsTime()) > rebootWindow {
		clearReboot(d, vm)
	}
}

func clearReboot(d *txn.Draft, vm *droverv1.VirtualMachine) {
	vm.Status.PendingReboot = ""
	SetCondition(d, vm, rebooting, "")
}

// orderPause leaves a pause that someone else has made as theirs.
func orderPause(_ *txn.Draft, vm *droverv1.VirtualMachine) {
	vm.Status.PauseOrdered = !pausedByOthers(vm)
}

// pauseAnswered claims a pause as Drover's only if that is certain. A stop ends Drover's own pause, and must not end a backup's.
func pauseAnswered(_ *txn.Draft, vm *droverv1.VirtualMachine, result *droverv1.OperationResult) {
	operation := vm.GetStatus().GetOperation()
	asked := operation.GetDeadline().AsTime().Add(-operation.GetTimeout().AsDuration())
	wasTheirs := pausedByOthers(vm) && !object.Condition(vm, Paused).GetSince().AsTime().After(asked)
	vm.Status.PauseOrdered = result.GetOutcome() == outcomeSucceeded && !wasTheirs
}

// resumeAnswered gives up the claim to a pause if the guest may have been resumed.
func resumeAnswered(_ *txn.Draft, vm *droverv1.VirtualMachine, result *droverv1.OperationResult) {
	if result.GetOutcome() != outcomeFailed {
		vm.Status.PauseOrdered = false
	}
}

// secondCopy refuses to let a guest run while another host has a domain of the same VM.
func secondCopy(vm *droverv1.VirtualMachine, _ *droverv1.OperationAction) string {
	return object.Condition(vm, Conflict).GetMessage()
}

// aboutDisks has the conditions that say nothing of whether a guest runs.
var aboutDisks = []droverv1.ConditionType{
	Checkpoints, DriveChanged, Frozen, droverv1.ConditionType_CONDITION_TYPE_BLOCK_JOB,
	droverv1.ConditionType_CONDITION_TYPE_SNAPSHOTS, droverv1.ConditionType_CONDITION_TYPE_INTERNAL_SNAPSHOTS,
}

// observePower notices that a guest has rebooted, or that it runs again after a pause.
func observePower(d *txn.Draft, vm *droverv1.VirtualMachine, seen *nodev1.Observation) {
	status := vm.GetStatus()
	if seen.GetRebooted() == status.GetPendingReboot() {
		clearReboot(d, vm)
	}
	mayBePaused := slices.ContainsFunc(seen.GetConditions(), func(c *droverv1.Condition) bool {
		return !slices.Contains(aboutDisks, c.GetType())
	})
	if !object.UnderWay(status.GetOperation()) && !mayBePaused {
		status.PauseOrdered = false // a later pause is someone else's
	}
}
