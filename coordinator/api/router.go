package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/api/roles"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// electionWait is how long a call waits for a leader, so that even a client with no retries of
	// its own, such as grpcurl, rides out an election.
	electionWait = 4 * time.Second
	electionPoll = 50 * time.Millisecond
	closeDelay   = 250 * time.Millisecond
)

// errReplaced has no ErrorReason, because the call may have taken effect.
var errReplaced = status.Error(codes.Unavailable, "the leader has changed")

// router gets each call to the leader.
type router struct {
	replica *replica.Replica
	office  *leader.Office
	creds   *pki.Credentials
	dialer  client.Dialer
	logger  hclog.Logger

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn
	// lastLeaderTime is when a leader was last known.
	lastLeaderTime time.Time
}

func (r *router) noLeader() *apierror.Error {
	members := r.replica.Members()
	if !slices.ContainsFunc(members, func(m *droverv1.Member) bool { return m.GetName() == r.replica.Name() }) {
		return apierror.New(apierror.NoLeader, "coordinator %s is not a member of a cluster", r.replica.Name())
	}
	voters, majority := replica.Quorum(members)
	return apierror.New(apierror.NoLeader, "coordinator %s knows no leader; %d of the %d coordinators must be up and able to reach each other",
		r.replica.Name(), majority, voters)
}

// watchLeader is called often. It notes when a leader was last known, so that calls stop waiting once an election is overdue.
// It also closes connections to a former leader, so that no call keeps waiting for its answer.
func (r *router) watchLeader() {
	announced := r.replica.Leader()
	r.mu.Lock()
	defer r.mu.Unlock()
	if announced != nil || r.lastLeaderTime.IsZero() {
		r.lastLeaderTime = time.Now()
	}
	for address, conn := range r.conns {
		if announced != nil && address != announced.GetApiAddress() || time.Since(r.lastLeaderTime) > electionWait {
			// The delay lets a leader that has handed over answer the call that asked it to.
			time.AfterFunc(closeDelay, func() { _ = conn.Close() })
			delete(r.conns, address)
		}
	}
}

func (r *router) leaderless() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.lastLeaderTime) > electionWait
}

// route calls here if this coordinator leads, and otherwise there, with a connection to the leader. It retries during an
// election.
func (r *router) route(ctx context.Context, here func(*leader.Term) error, there func(*grpc.ClientConn) error) error {
	// A call is forwarded only once, so members that disagree about the leader cannot pass it in a circle.
	passedOn := gate.WasPassedOn(ctx)

	for deadline := time.Now().Add(electionWait); ; {
		var err error
		if term := r.office.Current(); term != nil {
			err = gate.CallerOf(ctx).Check(r.replica.State())
			if err == nil {
				err = here(term)
			}
		} else if announced := r.replica.Leader(); announced != nil && announced.GetLeader() != r.replica.Name() && !passedOn {
			var conn *grpc.ClientConn
			conn, err = r.connect(announced.GetApiAddress())
			if err == nil {
				err = there(conn)
			}
			if status.Code(err) == codes.Canceled && ctx.Err() == nil {
				err = errReplaced
			}
		} else {
			err = r.noLeader()
		}
		if status.Code(err) != codes.Unavailable || passedOn || time.Now().After(deadline) || r.leaderless() {
			return err
		}
		select {
		case <-time.After(electionPoll):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *router) connect(address string) (*grpc.ClientConn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if conn := r.conns[address]; conn != nil {
		return conn, nil
	}
	conn, err := r.dialer.Connect(address, r.creds.ToCoordinator(),
		grpc.WithUnaryInterceptor(forwardUnary), grpc.WithStreamInterceptor(forwardStream))
	if err != nil {
		return nil, fmt.Errorf("connect to the leader at %s: %w", address, err)
	}
	if r.conns == nil {
		r.conns = map[string]*grpc.ClientConn{}
	}
	r.conns[address] = conn
	return conn, nil
}

func forwardUnary(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	return invoke(gate.OnBehalfOfCaller(ctx), method, request, reply, conn, options...)
}

func forwardStream(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return open(gate.OnBehalfOfCaller(ctx), desc, conn, method, options...)
}

func (r *router) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		_ = conn.Close() // it fails only if it is closed already
	}
}

type termKey struct{}

// termOf returns the term in which a unary handler was called.
func termOf(ctx context.Context) *leader.Term {
	term, _ := ctx.Value(termKey{}).(*leader.Term)
	return term
}

func (r *router) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
	message, ok := request.(proto.Message)
	if !ok || !strings.HasPrefix(info.FullMethod, roles.PublicPrefix) {
		return handle(ctx, request)
	}
	message = client.WithRequestID(message) // which makes it safe to send again
	method := describeMethod(info.FullMethod)
	options, _ := method.Options().(*descriptorpb.MethodOptions)
	writes := options.GetIdempotencyLevel() != descriptorpb.MethodOptions_NO_SIDE_EFFECTS

	var uncertainty error
	attempted := func(err error) error {
		interrupted := status.Code(err) == codes.Unavailable || status.Code(err) == codes.Canceled
		if writes && interrupted && apierror.Reason(err) != apierror.NoLeader {
			uncertainty = err
		}
		return err
	}
	err = r.route(ctx,
		func(term *leader.Term) (err error) {
			reply, err = handle(context.WithValue(ctx, termKey{}, term), message)
			if answer, ok := reply.(proto.Message); ok && err == nil {
				censorReply(ctx, r.replica.State(), answer)
			}
			return attempted(err)
		},
		func(conn *grpc.ClientConn) error {
			output, _ := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName()) // it is registered with the method
			reply = output.New().Interface()
			return attempted(conn.Invoke(ctx, info.FullMethod, message, reply))
		})
	if uncertainty != nil && status.Code(err) == codes.Unavailable {
		return nil, apierror.New(apierror.OutcomeUnknown, "the leader was lost during the call, which may or may not have taken effect: %s",
			apierror.Message(err))
	}
	return reply, err
}

// describeMethod returns the descriptor of a registered method, given as "/package.Service/Method".
func describeMethod(name string) protoreflect.MethodDescriptor {
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(name[1:], "/", ".")))
	method, _ := found.(protoreflect.MethodDescriptor)
	return method
}

// routeStream routes a call that answers with a stream. Once something has been sent, a change of leader ends the call, and
// the client resumes it.
func routeStream[Response any](
	r *router, request proto.Message, out grpc.ServerStreamingServer[Response], handle func(*leader.Term, func(*Response) error) error,
) error {
	if err := check(request); err != nil {
		return err
	}
	ctx := out.Context()
	started := false
	send := func(response *Response) error { started = true; return out.Send(response) }
	var final error
	attempted := func(err error) error {
		if started {
			final, err = err, nil
		}
		return err
	}
	err := r.route(ctx,
		func(term *leader.Term) error { return attempted(handle(term, send)) },
		func(conn *grpc.ClientConn) error { return attempted(relay(ctx, conn, request, send)) })
	if started && status.Code(final) == codes.Canceled && ctx.Err() == nil {
		return errReplaced
	} else if started {
		return final
	}
	return err
}

func relay[Response any](ctx context.Context, conn *grpc.ClientConn, request proto.Message, send func(*Response) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	method, _ := grpc.Method(ctx)
	in, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	// If these fail, RecvMsg says why.
	_, _ = in.SendMsg(request), in.CloseSend()
	for {
		response := new(Response)
		if err := in.RecvMsg(response); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(response); err != nil {
			return err
		}
	}
}
