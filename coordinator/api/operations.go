package api

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (v vms) Operate(ctx context.Context, request *droverv1.OperateRequest) (*droverv1.OperateResponse, error) {
	term, action := termOf(ctx), request.GetAction()
	if !vmctl.IsWork(action) {
		return v.operate(ctx, request, action)
	}
	if err := v.router.checkNewVolumes(ctx, request); err != nil {
		return nil, err
	}
	var taken vmctl.Taken
	if s := v.router.replica.State(); action.GetClone() != nil && s.VM(request.GetVm()) != nil {
		taken = v.router.takenNames(ctx, s, object.Written(vmctl.CloneSpec(s, s.VM(request.GetVm()), action.GetClone())))
	}
	id, err := leader.Do(ctx, term, func(turn *txn.Turn) (*string, error) {
		id, err := vmctl.Work(turn, request, taken)
		return &id, err
	})
	if err != nil {
		return nil, err
	}
	return v.awaitResult(ctx, request, action, *id)
}

func (vms) CancelOperation(ctx context.Context, request *droverv1.CancelOperationRequest) (*droverv1.CancelOperationResponse, error) {
	return change(ctx, request, vmctl.CancelOperation)
}

func (v vms) Pause(ctx context.Context, request *droverv1.PauseRequest) (*droverv1.PauseResponse, error) {
	done, err := v.operate(ctx, request, &droverv1.OperationAction{Kind: &droverv1.OperationAction_Pause{Pause: new(droverv1.PauseAction)}})
	return &droverv1.PauseResponse{Vm: done.GetVm()}, err
}

func (v vms) Resume(ctx context.Context, request *droverv1.ResumeRequest) (*droverv1.ResumeResponse, error) {
	done, err := v.operate(ctx, request, &droverv1.OperationAction{Kind: &droverv1.OperationAction_Resume{Resume: new(droverv1.ResumeAction)}})
	return &droverv1.ResumeResponse{Vm: done.GetVm()}, err
}

func (v vms) Reboot(ctx context.Context, request *droverv1.RebootRequest) (*droverv1.RebootResponse, error) {
	s, err := readFor(ctx, termOf(ctx), request)
	if err != nil {
		return nil, err
	}
	if txn.CheckLevel(s, version.Operations, "", s.VM(request.GetVm()).GetStatus().GetHost()) != nil {
		return new(droverv1.RebootResponse), v.rebootDirectly(ctx, s, request)
	}
	action := &droverv1.OperationAction{Kind: &droverv1.OperationAction_Reboot{Reboot: new(droverv1.RebootAction)}}
	if request.GetForce() {
		action.Kind = &droverv1.OperationAction_Reset_{Reset_: new(droverv1.ResetAction)}
	}
	_, err = v.operate(ctx, request, action)
	return new(droverv1.RebootResponse), err
}

// operate stores an operation and waits for its result. If the leader changes, the caller's retry finds the same operation.
func (v vms) operate(ctx context.Context, call vmctl.OperationCall, action *droverv1.OperationAction) (*droverv1.OperateResponse, error) {
	asked, err := leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*droverv1.Operation, error) { return vmctl.Operate(turn, call, action) })
	if err != nil {
		return nil, err
	}
	return v.awaitResult(ctx, call, action, asked.GetId())
}

func (v vms) awaitResult(
	ctx context.Context, call vmctl.OperationCall, action *droverv1.OperationAction, id string,
) (*droverv1.OperateResponse, error) {
	request, _ := call.(*droverv1.OperateRequest)
	for {
		vm := v.router.replica.State().VM(call.GetVm())
		if result := vmctl.ResultOf(vm, id); result != nil {
			return &droverv1.OperateResponse{Vm: vm, Result: result}, errorOf(result, vmctl.DescribeAction(action, call.GetVm()))
		} else if request.GetNoWait() {
			return &droverv1.OperateResponse{Vm: vm, Result: &droverv1.OperationResult{Id: id}}, nil
		}
		select {
		case <-time.After(followInterval):
		case <-termOf(ctx).Over():
			return nil, leader.ErrOver
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// errorOf returns the error for an operation that has not succeeded, or nil. An unknown outcome does not get the reason
// OutcomeUnknown, because clients retry on that, and a retry would learn nothing more.
func errorOf(result *droverv1.OperationResult, what string) error {
	switch result.GetOutcome() {
	case droverv1.OperationOutcome_OPERATION_OUTCOME_SUCCEEDED:
		return nil
	case droverv1.OperationOutcome_OPERATION_OUTCOME_FAILED:
		return apierror.New(apierror.WrongPhase, "cannot %s: %s", what, result.GetMessage()).With(result)
	default:
		return apierror.New(apierror.WrongPhase, "the request to %s has no result: %s", what, result.GetMessage()).With(result)
	}
}

// rebootDirectly is the first release's reboot, for as long as a coordinator or the VM's agent is of that release.
func (v vms) rebootDirectly(ctx context.Context, s *state.State, request *droverv1.RebootRequest) error {
	vm, err := runningVM(s, request.GetVm())
	if err != nil {
		return err
	}
	if status := vm.GetStatus(); status.GetMigration() != "" ||
		status.GetPhase() != droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING {
		return apierror.New(apierror.WrongPhase, "cannot reboot %s: it is migrating or shutting down", request.GetVm())
	}
	if err := audit(ctx, termOf(ctx), "Reboot", state.KindVM, request.GetVm(), "asked for a reboot"); err != nil {
		return err
	}
	return v.router.askAgent(s, vm.GetStatus().GetHost(), "reboot "+request.GetVm(), func(agent nodev1.AgentServiceClient) error {
		_, err := agent.Restart(ctx, &nodev1.RestartRequest{Uid: vm.GetMetadata().GetUid(), Force: request.GetForce()})
		return err
	})
}
