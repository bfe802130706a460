package client

import (
	"context"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/apierror"
)

func (c *Client) retryUnary(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	if message, ok := request.(proto.Message); ok {
		request = WithRequestID(message)
	}
	var doubt error
	for retry := (retrier{patience: c.patience, since: time.Now()}); ; {
		err := invoke(ctx, method, request, reply, conn, options...)
		if apierror.Reason(err) == apierror.OutcomeUnknown {
			doubt = err
		}
		if retry.again(ctx, err) {
			continue
		}
		if doubt != nil && status.Code(err) == codes.Unavailable {
			return doubt // a later attempt that changed nothing does not settle an earlier one
		}
		return err
	}
}

// WithRequestID returns a copy of a request with an ID, if it can have one and has none.
func WithRequestID(request proto.Message) proto.Message {
	field := request.ProtoReflect().Descriptor().Fields().ByName("request_id")
	if field == nil || request.ProtoReflect().Has(field) {
		return request
	}
	request = proto.Clone(request)
	request.ProtoReflect().Set(field, protoreflect.ValueOfString(uuid.NewString()))
	return request
}

// retrier paces the attempts during one outage.
type retrier struct {
	patience time.Duration
	since    time.Time
	pause    time.Duration
}

// again waits and reports true if the attempt that ended with err is worth repeating.
func (r *retrier) again(ctx context.Context, err error) bool {
	if status.Code(err) != codes.Unavailable || isRefusedHandshake(err) {
		return false
	}
	if r.since.IsZero() {
		r.since, r.pause = time.Now(), 0
	}
	if time.Since(r.since) > r.patience {
		return false
	}
	r.pause = min(2*r.pause+25*time.Millisecond, 500*time.Millisecond)
	select {
	case <-time.After(r.pause):
		return true
	case <-ctx.Done():
		return false
	}
}

// recovered ends the outage, so that the next one gets the whole patience.
func (r *retrier) recovered() { r.since = time.Time{} }

// isRefusedHandshake reports whether one end has refused the other's certificate, which no retry will cure. gRPC gives
// that the code Unavailable, like an outage, and keeps only the text of the TLS error. This is the one place that reads it.
func isRefusedHandshake(err error) bool { return strings.Contains(err.Error(), "tls: ") }
