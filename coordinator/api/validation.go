package api

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func validateUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if message, ok := request.(proto.Message); ok {
		if err := check(message); err != nil {
			return nil, err
		}
	}
	return next(ctx, request)
}

func check(request proto.Message) error {
	if apply, ok := request.(*droverv1.ApplyRequest); ok && len(apply.GetObjects()) > 0 {
		// The objects are checked one by one, so that an error can name the one at fault.
		if err := control.CheckApply(apply); err != nil {
			return err
		}
		request = &droverv1.ApplyRequest{Objects: []*droverv1.Object{{}}, RequestId: apply.GetRequestId()}
	}
	if violations := validate.Message(request); len(violations) > 0 {
		return txn.Invalid("the request", "", violations)
	}
	return nil
}
