package api

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type vmRequest interface {
	proto.Message
	GetVm() string
}

// watchedVM returns the running VM whose screen a caller wants, and records that in the log.
func (v vms) watchedVM(ctx context.Context, method string, request vmRequest) (*state.State, *droverv1.VirtualMachine, error) {
	name := request.GetVm()
	s, err := v.router.catchUp(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	vm, err := runningVM(s, name)
	if err != nil {
		return nil, nil, err
	}
	v.router.logger.Info("audit", "user", gate.CallerOf(ctx).Name, "method", method,
		"kind", "VirtualMachine", "name", name, "detail", "saw its screen")
	return s, vm, txn.CheckLevel(s, version.Operations, "see the screen of "+name, vm.GetStatus().GetHost())
}

func (v vms) ConnectDisplay(user droverv1.VirtualMachineService_ConnectDisplayServer) error {
	first, err := user.Recv()
	if err != nil {
		return err
	}
	s, vm, err := v.watchedVM(user.Context(), "ConnectDisplay", first)
	if err != nil {
		return err
	}
	return v.router.askAgent(s, vm.GetStatus().GetHost(), "use the display of "+first.GetVm(), func(agent nodev1.AgentServiceClient) error {
		guest, err := agent.RelayDisplay(user.Context())
		if err != nil {
			return err
		}
		go func() {
			// An error in sending also ends the other direction, and is reported there.
			if guest.Send(&nodev1.RelayDisplayRequest{Uid: vm.GetMetadata().GetUid(), Data: first.GetData()}) == nil {
				_ = pump(user.Recv, func(r *droverv1.ConnectDisplayRequest) error {
					return guest.Send(&nodev1.RelayDisplayRequest{Data: r.GetData()})
				})
				_ = guest.CloseSend()
			}
		}()
		return pump(guest.Recv, func(r *nodev1.RelayDisplayResponse) error {
			return user.Send(&droverv1.ConnectDisplayResponse{Data: r.GetData()})
		})
	})
}

func (v vms) Screenshot(request *droverv1.ScreenshotRequest, user droverv1.VirtualMachineService_ScreenshotServer) error {
	s, vm, err := v.watchedVM(user.Context(), "Screenshot", request)
	if err != nil {
		return err
	}
	what := "take a screenshot of " + request.GetVm()
	return v.router.askAgent(s, vm.GetStatus().GetHost(), what, func(agent nodev1.AgentServiceClient) error {
		parts, err := agent.CaptureScreen(user.Context(), &nodev1.CaptureScreenRequest{Uid: vm.GetMetadata().GetUid()})
		if err != nil {
			return err
		}
		return pump(parts.Recv, func(r *nodev1.CaptureScreenResponse) error {
			return user.Send(&droverv1.ScreenshotResponse{Data: r.GetData()})
		})
	})
}
