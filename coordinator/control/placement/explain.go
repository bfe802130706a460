package placement

import (
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Explain judges every host for a VM. It builds its own index of the state, and so runs outside the turn.
func Explain(s *state.State, request *droverv1.ExplainRequest) (*droverv1.ExplainResponse, error) {
	if violations := validate.Tolerations("tolerations", request.GetTolerations()); len(violations) > 0 {
		return nil, txn.Invalid("the request", "", violations)
	}
	vm := proto.CloneOf(s.VM(request.GetVm()))
	if vm == nil {
		return nil, s.NotFound(state.KindVM, request.GetVm())
	}
	vm.Spec.Tolerations = append(vm.Spec.Tolerations, request.GetTolerations()...)
	return &droverv1.ExplainResponse{Explanation: scheduler.Of(s).Explain(vm)}, nil
}
