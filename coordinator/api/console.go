package api

import (
	"cmp"
	"context"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/state"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (v vms) Console(user droverv1.VirtualMachineService_ConsoleServer) error {
	first, err := user.Recv()
	if err != nil {
		return err
	}
	s, err := v.router.catchUp(user.Context(), first)
	if err != nil {
		return err
	}
	vm, err := runningVM(s, first.GetVm())
	if err != nil {
		return err
	}
	v.router.logger.Info("audit", "user", gate.CallerOf(user.Context()).Name, "method", "Console",
		"kind", "VirtualMachine", "name", first.GetVm(), "detail", "joined its console")
	return v.router.askAgent(s, vm.GetStatus().GetHost(), "use the console of "+first.GetVm(), func(agent nodev1.AgentServiceClient) error {
		guest, err := agent.Attach(user.Context())
		if err != nil {
			return err
		}
		typeIn := func(request *droverv1.ConsoleRequest) error {
			return guest.Send(&nodev1.AttachRequest{Request: request})
		}
		go func() {
			// An error in sending the input also ends the output, and is reported there.
			if typeIn(&droverv1.ConsoleRequest{Vm: vm.GetMetadata().GetUid(), Input: first.GetInput(), Force: first.GetForce()}) == nil {
				_ = pump(user.Recv, typeIn)
			}
		}()
		return pump(guest.Recv, func(r *nodev1.AttachResponse) error {
			return user.Send(&droverv1.ConsoleResponse{Output: r.GetOutput()})
		})
	})
}

func (v vms) ConsoleLog(ctx context.Context, request *droverv1.ConsoleLogRequest) (*droverv1.ConsoleLogResponse, error) {
	s, err := readFor(ctx, termOf(ctx), request)
	if err != nil {
		return nil, err
	}
	vm := s.VM(request.GetVm())
	response := new(droverv1.ConsoleLogResponse)
	host := cmp.Or(vm.GetStatus().GetHost(), vm.GetStatus().GetLastHost())
	switch {
	case vm == nil:
		return nil, s.NotFound(state.KindVM, request.GetVm())
	case host == "":
		return response, nil
	}
	return response, v.router.askAgent(s, host, "read the console of "+request.GetVm(), func(agent nodev1.AgentServiceClient) error {
		answer, err := agent.Tail(ctx, &nodev1.TailRequest{
			Name:         cmp.Or(vm.GetStatus().GetAdoption().GetDomain(), request.GetVm()),
			Uid:          vm.GetMetadata().GetUid(),
			CreationTime: vm.GetMetadata().GetCreationTimestamp(),
		})
		response.Output, response.Host, response.Offset = answer.GetOutput(), host, answer.GetOffset()
		return err
	})
}
