package api

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (v vms) Pause(ctx context.Context, request *droverv1.PauseRequest) (*droverv1.PauseResponse, error) {
	vm, err := v.power(ctx, request, droverv1.PowerAction_POWER_ACTION_PAUSE)
	return &droverv1.PauseResponse{Vm: vm}, err
}

func (v vms) Resume(ctx context.Context, request *droverv1.ResumeRequest) (*droverv1.ResumeResponse, error) {
	vm, err := v.power(ctx, request, droverv1.PowerAction_POWER_ACTION_RESUME)
	return &droverv1.ResumeResponse{Vm: vm}, err
}

func (v vms) Reboot(ctx context.Context, request *droverv1.RebootRequest) (*droverv1.RebootResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	action := droverv1.PowerAction_POWER_ACTION_REBOOT
	if request.GetForce() {
		action = droverv1.PowerAction_POWER_ACTION_RESET
	}
	if txn.CheckLevel(s, version.Conditions, "", s.VM(request.GetVm()).GetStatus().GetHost()) != nil {
		return new(droverv1.RebootResponse), v.rebootDirectly(ctx, s, request)
	}
	_, err = v.power(ctx, request, action)
	return new(droverv1.RebootResponse), err
}

// power makes a request of a guest, and waits for its host's answer or for the request's deadline.
func (v vms) power(ctx context.Context, call vmctl.PowerCall, action droverv1.PowerAction) (*droverv1.VirtualMachine, error) {
	term := termOf(ctx)
	asked, err := leader.Do(ctx, term, func(turn *txn.Turn) (*droverv1.PowerRequest, error) { return vmctl.Power(turn, call, action) })
	for err == nil {
		vm := v.router.replica.State().VM(call.GetVm())
		switch request := vm.GetStatus().GetPowerRequest(); {
		case request.GetId() == asked.GetId() && request.GetError() != "":
			return nil, apierror.New(apierror.WrongPhase, "cannot %s %s: %s", spelling.Of(action), call.GetVm(), request.GetError())
		case request.GetId() != asked.GetId() && vm.GetStatus().GetHost() == "" && action != droverv1.PowerAction_POWER_ACTION_REBOOT:
			return nil, apierror.New(apierror.WrongPhase, "cannot %s %s: it has stopped", spelling.Of(action), call.GetVm())
		case request.GetId() != asked.GetId() || request.GetEnded():
			return vm, nil
		}
		select {
		case <-time.After(followInterval):
		case <-term.Over():
			err = leader.ErrOver
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return nil, err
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
