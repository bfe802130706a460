package env

import (
	"context"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Query is one of the planning questions, as an RPC and as the function of package query that the leader calls for it.
type Query[Request, Response any] struct {
	Remote func(droverv1.PlanningServiceClient, context.Context, *Request, ...grpc.CallOption) (*Response, error)
	Local  func(*state.State, *Request) (*Response, error)
}

// Ask puts a question to the leader. It works the answer out here instead if the flags name files or a CPU map, or if
// the coordinators are too old to have the RPC.
func (q Query[Request, Response]) Ask(ctx context.Context, e *Env, p *Planning, request *Request) (*Response, error) {
	if !p.Local() {
		c, err := e.Connect()
		if err != nil {
			return nil, err
		}
		response, err := q.Remote(c.Planning, ctx, request)
		if status.Code(err) != codes.Unimplemented {
			return response, err
		}
	}
	s, err := e.ClusterState(ctx, p)
	if err != nil {
		return nil, err
	}
	return q.Local(s, request)
}

// ForFlags rewords an error about a field of a request in terms of the flag that set it. prefixes has, by field, what
// to put before the description of the problem. Any other error is returned as it is.
func ForFlags(err error, prefixes map[string]string) error {
	detail, _ := apierror.Detail[*errdetails.BadRequest](err)
	for _, violation := range detail.GetFieldViolations() {
		if prefix, ok := prefixes[violation.GetField()]; ok {
			return WrongCallf("%s%s", prefix, violation.GetDescription())
		}
	}
	return err
}
