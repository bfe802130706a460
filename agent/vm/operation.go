package vm

import (
	"context"
	"errors"
	"fmt"

	"github.com/drover-kvm/drover/agent/diskwork"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var (
	errStillOperating = errors.New("an operation on it has yet to end")
	errNotWanted      = errors.New("the leader no longer asks for it")
)

// runningOperation is an operation whose handler has been started. The handler runs in a goroutine of its own,
// so that the worker goes on watching the guest, and can stop it, however long the operation takes.
type runningOperation struct {
	// calledOff is set once the leader has cancelled it.
	calledOff bool
	id        string
	cancel    context.CancelCauseFunc
	// work is set if the operation is work on disks.
	work *diskwork.Work
	// done is closed once the results are set.
	done       chan struct{}
	result     *droverv1.OperationResult
	workResult *nodev1.WorkResult
}

// advanceOperation journals the result of an operation that has ended, cancels one that is no longer wanted, and begins a new one.
//
// The press of a button is carried out at most once. Its outcome is journalled as unknown before it begins, and an agent that
// restarts reports that record and does not begin the operation again.
func (w *worker) advanceOperation(ctx context.Context, vm *nodev1.Assignment, fresh bool) error {
	if err := w.collectOperation(); err != nil {
		return err
	}
	operation := vm.GetOperation()
	wanted := object.UnderWay(operation) && operation.GetGeneration() == vm.GetGeneration() &&
		(vm.GetWork() != nil || operation.GetWork() == nil && vm.GetAction() == nodev1.Action_ACTION_KEEP)
	if w.operation != nil {
		if !wanted || operation.GetId() != w.operation.id {
			w.operation.cancel(errNotWanted) // the worker is poked when the handler returns
		}
		w.operation.follow(operation, w.logger)
		return nil
	}
	if !wanted || !fresh || w.current.record.GetOperationResult().GetId() == operation.GetId() {
		return nil
	}
	if vm.GetWork() != nil {
		w.beginWork(ctx, vm)
		return nil
	}
	interrupted := &droverv1.OperationResult{
		Id: operation.GetId(), Outcome: droverv1.OperationOutcome_OPERATION_OUTCOME_UNKNOWN,
		Message: "the agent was interrupted, so it may or may not have been done",
	}
	if err := w.remember(func(r *storev1.GuestRecord) { r.OperationResult, r.WorkResult = interrupted, nil }); err != nil {
		return err
	}
	w.beginOperation(ctx, vm)
	return nil
}

func (w *worker) beginOperation(ctx context.Context, vm *nodev1.Assignment) {
	operation := vm.GetOperation()
	w.logger.Info("beginning an operation", "action", object.ActionVerb(operation.GetAction()), "id", operation.GetId())
	ctx, cancel := context.WithTimeout(ctx, operation.GetTimeout().AsDuration())
	running := &runningOperation{id: operation.GetId(), cancel: func(error) { cancel() }, done: make(chan struct{})}
	w.setOperation(running)
	// Workers.Wait does not wait for this goroutine, because the agent must be able to stop while storage hangs.
	go func() {
		defer w.poke()
		defer close(running.done)
		defer cancel()
		running.result = resultOf(operation.GetId(), w.carryOut(ctx, vm))
	}()
}

func (w *worker) setOperation(running *runningOperation) {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	w.operation = running
}

// collectOperation journals the result of the operation if its handler has returned.
func (w *worker) collectOperation() error {
	if w.operation == nil || !wait.Closed(w.operation.done) {
		return nil
	}
	if err := w.remember(func(r *storev1.GuestRecord) {
		r.OperationResult, r.WorkResult = w.operation.result, w.operation.workResult
	}); err != nil {
		return err
	}
	w.setOperation(nil)
	return nil
}

// cancelOperation returns nil once no handler is running.
func (w *worker) cancelOperation() error {
	if w.operation == nil {
		return nil
	}
	w.operation.cancel(errNotWanted)
	if !wait.Closed(w.operation.done) {
		return errStillOperating
	}
	return w.collectOperation()
}

// operationResult returns the result to report. While a handler runs there is none, as the journal has only a placeholder.
func (w *worker) operationResult() *droverv1.OperationResult {
	if w.operation != nil {
		return nil
	}
	return w.current.record.GetOperationResult()
}

// CheckCanLeave returns an error if this host has unfinished work on a VM that the leader does not know of. That is an operation
// which the leader has given up on, or a thaw of which it has yet to hear.
func (ws *Workers) CheckCanLeave(uid string) error {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	switch w := ws.workers[uid]; {
	case w == nil:
	case w.operation != nil && !wait.Closed(w.operation.done):
		return errStillOperating
	case ws.guests.Owes(uid) && !w.shared.vm.GetFrozen():
		return errors.New("its file systems may be frozen, and its target would not know to thaw them; try again in a minute")
	}
	return nil
}

// carryOut checks that the guest can take its operation, and calls the handler.
func (w *worker) carryOut(ctx context.Context, vm *nodev1.Assignment) error {
	operation := vm.GetOperation()
	handle := handlers[object.ActionKind(operation.GetAction())]
	if handle == nil {
		return errors.New("this agent does not know the operation; upgrade it")
	}
	asking, cancel := context.WithTimeout(ctx, qemuTimeout)
	defer cancel()
	state, err := w.hypervisor.State(asking, vm.GetUid())
	if err != nil {
		return fmt.Errorf("%v", err) //nolint:errorlint // nothing has been done yet, so this must not count as an unknown outcome
	}
	if state.Hung {
		return errors.New("its QEMU does not answer")
	}
	return handle(ctx, guest{Inspector: w.Inspector, vm: vm, state: state, beforeStep: w.set.work.BeforeStep}, operation.GetAction())
}

// resultOf turns a handler's error into a result. A call that got no answer may still take effect, so its outcome is unknown.
func resultOf(id string, err error) *droverv1.OperationResult {
	result := &droverv1.OperationResult{Id: id}
	switch {
	case err == nil:
		result.Outcome = droverv1.OperationOutcome_OPERATION_OUTCOME_SUCCEEDED
	case errors.Is(err, hypervisor.ErrUnavailable), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded),
		errors.Is(err, errHalfDone):
		result.Outcome = droverv1.OperationOutcome_OPERATION_OUTCOME_UNKNOWN
		result.Message = err.Error() + ", so it may or may not have been done"
	default:
		result.Outcome = droverv1.OperationOutcome_OPERATION_OUTCOME_FAILED
		result.Message = err.Error()
	}
	return result
}
