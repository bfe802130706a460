package vm

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	outcomeSucceeded = droverv1.OperationOutcome_OPERATION_OUTCOME_SUCCEEDED
	outcomeFailed    = droverv1.OperationOutcome_OPERATION_OUTCOME_FAILED
	outcomeUnknown   = droverv1.OperationOutcome_OPERATION_OUTCOME_UNKNOWN

	// Operating is the condition of a VM with an operation under way. Through it, every verdict on a move knows of the operation.
	Operating = droverv1.ConditionType_CONDITION_TYPE_OPERATING
)

// keptResults is how many results of earlier operations a VM keeps, so that a caller still finds its own after another
// operation has begun.
const keptResults = 4

// OperationCall is a call that asks for an operation on a VM.
type OperationCall interface {
	txn.Call
	GetVm() string
}

// Operate asks a VM's host to carry out an action once. Pass the ID of the operation that it returns to ResultOf.
func Operate(t *txn.Turn, call OperationCall, action *droverv1.OperationAction) (*droverv1.Operation, error) {
	rules, known := operationKinds[object.ActionKind(action)]
	if !known {
		return nil, apierror.New(apierror.Invalid, "the request has no action that this coordinator knows")
	}
	operation := &droverv1.Operation{Id: cmp.Or(call.GetRequestId(), t.NewUID()), Action: action}
	_, err := t.Serve(call, func(d *txn.Draft) error {
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, call.GetVm())
		if err != nil {
			return err
		}
		status, what := vm.GetStatus(), object.ActionVerb(action)+" "+call.GetVm()
		obstacle := OperationObstacle(vm)
		if obstacle == "" && rules.obstacle != nil {
			obstacle = rules.obstacle(vm, action)
		}
		if obstacle != "" {
			return apierror.New(apierror.WrongPhase, "cannot %s: %s", what, obstacle)
		}
		if err := txn.CheckLevel(d.State(), levelOfAction(action), what, status.GetHost()); err != nil {
			return err
		}
		BeginOperation(d, vm, operation)
		if _, generic := call.(*droverv1.OperateRequest); generic { // the name of that method does not say what was done
			d.AuditLine("Operate", state.KindVM, call.GetVm(), "asked to "+object.ActionVerb(action)+" it")
		}
		return nil
	})
	return operation, err
}

// BeginOperation completes an operation that has its ID and its action, and gives it to a VM that has no OperationObstacle.
func BeginOperation(d *txn.Draft, vm *droverv1.VirtualMachine, operation *droverv1.Operation) {
	status, rules, verb := vm.GetStatus(), operationKinds[object.ActionKind(operation.GetAction())], object.ActionVerb(operation.GetAction())
	archiveOperation(status)
	operation.Generation = status.GetHostGeneration()
	operation.Deadline, operation.Timeout = timestamppb.New(d.Now().Add(rules.timeout)), durationpb.New(rules.timeout)
	status.Operation = operation
	SetCondition(d, vm, Operating, "its host has yet to answer a request to "+verb+" it")
	d.Note(vm, "OperationBegun", "asked %s to %s it", status.GetHost(), verb)
	if rules.begun != nil {
		rules.begun(d, vm)
	}
}

// OperationObstacle returns why a VM can take no operation now, or "".
func OperationObstacle(vm *droverv1.VirtualMachine) string {
	switch status := vm.GetStatus(); {
	case status.GetPhase() != Running || status.GetDisposal() == Releasing || Adopting(vm):
		return "it is " + DescribePhase(status) + ", and not running"
	case status.GetMigration() != "":
		return "it is migrating; wait for that, or run drover cancel " + status.GetMigration()
	default:
		return Busy(vm).GetMessage()
	}
}

// Busy returns the condition of a VM that has an operation or a rehearsal under way, or nil.
func Busy(vm *droverv1.VirtualMachine) *droverv1.Condition {
	return cmp.Or(object.Condition(vm, Operating), object.Condition(vm, Rehearsing))
}

// levelOfAction returns the feature level that the coordinators and the VM's agent need for an action.
func levelOfAction(action *droverv1.OperationAction) version.Level {
	field := object.ActionKinds().ByName(object.ActionKind(action))
	level, _ := proto.GetExtension(field.Options(), droverv1.E_Level).(uint32)
	return max(version.Level(level), version.Operations)
}

// ResultOf returns the result of one of a VM's operations, or nil while that is under way.
func ResultOf(vm *droverv1.VirtualMachine, id string) *droverv1.OperationResult {
	status := vm.GetStatus()
	if status.GetOperation().GetId() == id {
		return status.GetOperation().GetResult()
	}
	for _, result := range status.GetEarlierResults() {
		if result.GetId() == id {
			return result
		}
	}
	return unknownResult(id, "its result is no longer on record")
}

func unknownResult(id, why string) *droverv1.OperationResult {
	return &droverv1.OperationResult{Id: id, Outcome: outcomeUnknown, Message: why + ", so it may or may not have been done"}
}

// archiveOperation moves the result of a VM's latest operation to its earlier results. If the operation is still under way,
// its guest has gone.
func archiveOperation(status *droverv1.VirtualMachineStatus) {
	operation := status.GetOperation()
	if operation == nil {
		return
	}
	result := cmp.Or(operation.GetResult(), unknownResult(operation.GetId(), "the guest stopped before its host answered"))
	results := slices.Concat([]*droverv1.OperationResult{result}, status.GetEarlierResults())
	status.Operation, status.EarlierResults = nil, results[:min(len(results), keptResults)]
}

// observeOperation takes in the result that a VM's host has journalled. A known result also replaces an unknown one.
func observeOperation(d *txn.Draft, vm *droverv1.VirtualMachine, seen *nodev1.Observation) {
	operation, reported := vm.GetStatus().GetOperation(), seen.GetOperationResult()
	if operation == nil || reported.GetId() != operation.GetId() {
		return
	}
	if operation.GetWork() != nil {
		if workOf(vm).GetHost() != "" {
			endWork(d, vm, proto.CloneOf(reported), seen.GetWorkResult())
		}
	} else if object.UnderWay(operation) || operation.GetResult().GetOutcome() == outcomeUnknown && reported.GetOutcome() != outcomeUnknown {
		endOperation(d, vm, proto.CloneOf(reported))
	}
}

// hasOpenOperation reports whether a VM has an operation whose outcome its host may still report.
func hasOpenOperation(status *droverv1.VirtualMachineStatus) bool {
	operation := status.GetOperation()
	return object.UnderWay(operation) || operation.GetResult().GetOutcome() == outcomeUnknown
}

// GiveUpOperation records that the outcome of a VM's operation is unknown, if it has one under way. Work on disks is only called off,
// because a host can always find out how far that has come.
func GiveUpOperation(d *txn.Draft, vm *droverv1.VirtualMachine, why string) {
	if workOf(vm) != nil {
		cancelWork(d, vm, why)
	} else if operation := vm.GetStatus().GetOperation(); object.UnderWay(operation) {
		endOperation(d, vm, unknownResult(operation.GetId(), why))
	}
}

// GiveUpForgottenOperations is for a host that has lost its journal, and would otherwise carry out its operations a second time.
// It leaves none for a later turn, because the host is instructed after this one.
func GiveUpForgottenOperations(t *txn.Turn, host string) (err error) {
	for _, vm := range slices.Collect(t.State().VMsOn(host)) {
		if err == nil && object.UnderWay(vm.GetStatus().GetOperation()) && workOf(vm) == nil {
			err = t.Decide(func(d *txn.Draft) error {
				GiveUpOperation(d, txn.Edit(d, vm), host+" has lost its journal")
				return nil
			})
		}
	}
	return err
}

// expireOperation gives up on an operation at its deadline. The host may have carried it out all the same.
func expireOperation(d *txn.Draft, vm *droverv1.VirtualMachine) {
	if status := vm.GetStatus(); d.Now().After(status.GetOperation().GetDeadline().AsTime()) {
		cancelWork(d, vm, "it has run out of time")
		GiveUpOperation(d, vm, status.GetHost()+" has not answered")
	}
}

func endOperation(d *txn.Draft, vm *droverv1.VirtualMachine, result *droverv1.OperationResult) {
	operation := vm.GetStatus().GetOperation()
	result.Message = txn.ClipTo(result.GetMessage(), maxCondition)
	operation.Result = result
	SetCondition(d, vm, Operating, "")
	switch verb := object.ActionVerb(operation.GetAction()); result.GetOutcome() {
	case outcomeSucceeded:
	case outcomeFailed:
		d.Warn(vm, "OperationFailed", "cannot %s it: %s", verb, result.GetMessage())
	default:
		d.Warn(vm, "OperationUnknown", "the request to %s it has no result: %s", verb, result.GetMessage())
	}
	if ended := operationKinds[object.ActionKind(operation.GetAction())].ended; ended != nil {
		ended(d, vm, result)
	}
}

// DescribePhase returns a VM's phase and the reason for it, for the message of a refusal.
func DescribePhase(status *droverv1.VirtualMachineStatus) string {
	return cmp.Or(strings.TrimSuffix(spelling.Of(status.GetPhase())+" ("+status.GetMessage()+")", " ()"), "on no host")
}
