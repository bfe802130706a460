package api

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const publicPrefix = "/drover.v1."

// access says which roles may call the methods with each prefix. Anything else is refused.
var access = []struct {
	prefix string
	roles  []pki.Role
}{
	// A coordinator passes on calls that it has already admitted.
	{publicPrefix, []pki.Role{pki.Admin, pki.Coordinator}},
	{"/drover.node.v1.SessionService/", []pki.Role{pki.Host}},
	{"/grpc.health.", []pki.Role{pki.Admin, pki.Coordinator, pki.Host}},
	{"/grpc.reflection.", []pki.Role{pki.Admin, pki.Coordinator, pki.Host}},
}

func authorize(ctx context.Context, method string) error {
	caller, err := pki.Caller(ctx)
	if err != nil {
		return apierror.New(apierror.Forbidden, "%v", err)
	}
	for _, rule := range access {
		if strings.HasPrefix(method, rule.prefix) && slices.Contains(rule.roles, caller.Role) {
			return nil
		}
	}
	return apierror.New(apierror.Forbidden, "the certificate of %s may not call %s", caller, strings.TrimPrefix(method, "/"))
}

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
		return control.Invalid("the request", "", violations)
	}
	return nil
}
