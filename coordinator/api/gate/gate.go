// Package gate knows who is calling. It admits the calls that their role allows, bounds their streams, and ends those when they
// lose the right to them.
package gate

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/api/roles"
	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
)

const (
	// callerHeader identifies the original caller of a forwarded call. It is trusted only from a coordinator.
	callerHeader = "drover-caller-bin"

	// These limit the watches, consoles and other streams that users have open on one coordinator.
	streamsPerUser = 256
	streamsInAll   = 4096
)

// Caller is the identity on whose behalf a call is made.
type Caller struct {
	pki.Identity
	Issued time.Time
}

type callerKey struct{}

// CallerOf returns the caller of a call that has been admitted.
func CallerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}

func (c Caller) String() string {
	if c.Role == roles.Anonymous {
		return "a caller without a certificate"
	}
	return c.Identity.String()
}

// Check refuses a caller who has been revoked. It is repeated wherever a newer state is available than the gate had.
func (c Caller) Check(s *state.State) error {
	if c.Role != roles.Anonymous && c.Role != pki.Coordinator && s.Revoked(access.RoleOf(c.Role), c.Name, c.Issued) {
		return apierror.New(apierror.Forbidden, "the certificate of %s has been revoked; it takes a new token to join again", c)
	}
	return nil
}

// Gate admits the calls that a caller's role allows, and ends the streams of revoked callers.
type Gate struct {
	replica *replica.Replica
	logger  hclog.Logger

	mu      sync.Mutex
	streams map[*openStream]bool
	byUser  map[string]int
	users   int
}

// New returns a gate that goes by a coordinator's own state.
func New(r *replica.Replica, logger hclog.Logger) *Gate {
	return &Gate{replica: r, logger: logger, streams: map[*openStream]bool{}, byUser: map[string]int{}}
}

type openStream struct {
	grpc.ServerStream
	ctx context.Context
	end context.CancelCauseFunc
	// scoped is the request of a tenant, once it has been found to be within their groups.
	scoped atomic.Pointer[proto.Message]
}

type streamKey struct{}

func (s *openStream) Context() context.Context { return s.ctx }

func (g *Gate) admit(ctx context.Context, method string) (context.Context, error) {
	var c Caller
	if cert := pki.CallersCertificate(ctx); cert != nil {
		c.Identity, _ = pki.IdentityOf(cert) // the handshake has checked it
		c.Issued = pki.IssueTime(cert)
		if time.Now().After(cert.NotAfter) && c.Role.IsUser() {
			return nil, apierror.New(apierror.Forbidden, "the certificate of %s has ended since it connected", c)
		}
	}
	if passedOn := metadata.ValueFromIncomingContext(ctx, callerHeader); c.Role == pki.Coordinator && len(passedOn) == 1 {
		if err := json.Unmarshal([]byte(passedOn[0]), &c); err != nil {
			return nil, apierror.New(apierror.Invalid, "the header %s: %v", callerHeader, err)
		}
	}
	err := c.Check(g.replica.State())
	if !slices.Contains(roles.For(method), c.Role) {
		err = apierror.New(apierror.Forbidden, "%s may not call %s", c, strings.TrimPrefix(method, "/"))
	}
	if err != nil {
		if c.Role.IsUser() { // a removed agent retries every second, and logs the refusal itself
			g.logger.Warn("refused a call", "user", c.Name, "role", c.Role, "method", method)
		}
		return nil, err
	}
	return leader.WithUser(context.WithValue(ctx, callerKey{}, c), c.Identity), nil
}

// Check is admit for a call that has yet to be read.
func (g *Gate) Check(ctx context.Context, method string) error {
	_, err := g.admit(ctx, method)
	return err
}

// OnBehalfOfCaller returns the context for forwarding a call, which names the original caller.
func OnBehalfOfCaller(ctx context.Context) context.Context {
	header, _ := json.Marshal(CallerOf(ctx)) // this cannot fail, because the time comes from a certificate
	return metadata.AppendToOutgoingContext(ctx, callerHeader, string(header))
}

// WasPassedOn reports whether another coordinator has forwarded a call.
func WasPassedOn(ctx context.Context) bool {
	peer, _ := pki.Caller(ctx)
	return peer.Role == pki.Coordinator && len(metadata.ValueFromIncomingContext(ctx, callerHeader)) > 0
}

// Unary is a grpc.UnaryServerInterceptor.
func (g *Gate) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	ctx, err := g.admit(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}
	return next(ctx, request)
}

// Stream is a grpc.StreamServerInterceptor.
func (g *Gate) Stream(server any, inner grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	ctx, err := g.admit(inner.Context(), info.FullMethod)
	if err != nil {
		return err
	}
	s := &openStream{ServerStream: inner}
	s.ctx, s.end = context.WithCancelCause(context.WithValue(ctx, streamKey{}, s))
	defer s.end(nil)
	if err := g.count(s, 1); err != nil {
		return err
	}
	defer func() { _ = g.count(s, -1) }() // only opening a stream can fail
	err = next(server, s)
	if apierror.Reason(context.Cause(s.ctx)) == apierror.Forbidden {
		return context.Cause(s.ctx)
	}
	return err
}

func (g *Gate) count(s *openStream, change int) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c := CallerOf(s.ctx); c.Role.IsUser() {
		if change > 0 && (g.byUser[c.Name] >= streamsPerUser || g.users >= streamsInAll) {
			return apierror.New(apierror.Limit, "a user may have %d watches and other streams open, and all together %d; close some",
				streamsPerUser, streamsInAll)
		}
		g.users += change
		g.byUser[c.Name] += change
		if g.byUser[c.Name] == 0 {
			delete(g.byUser, c.Name)
		}
	}
	if change > 0 {
		g.streams[s] = true
	} else {
		delete(g.streams, s)
	}
	return nil
}

// EndRevokedStreams ends the streams of callers who have been revoked.
func (g *Gate) EndRevokedStreams(s *state.State) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for open := range g.streams {
		if err := CallerOf(open.ctx).Check(s); err != nil {
			open.end(err)
		}
	}
}

// EndStrayStreams ends the streams of tenants whose subject has left their groups, as when a VM or a user is given another.
func (g *Gate) EndStrayStreams() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for open := range g.streams {
		// The state is read after the request, so it is no older than the one that admitted that.
		if request := open.scoped.Load(); request != nil {
			if s := g.replica.State(); ScopeOf(open.ctx, s).CheckRequest(s, *request) != nil {
				open.end(apierror.New(apierror.Forbidden, "what this call is about is no longer in your groups"))
			}
		}
	}
}

// ScopeOf returns what the caller has to do with.
func ScopeOf(ctx context.Context, s *state.State) tenancy.Scope {
	return tenancy.ScopeOf(s, CallerOf(ctx).Identity)
}

// CheckScope refuses a request that reaches outside the caller's groups. The leader's turn does that for a change, and a handler
// that only reads does it with the state that it reads. A stream is checked again for as long as it is open.
func CheckScope(ctx context.Context, s *state.State, request proto.Message) error {
	scope := ScopeOf(ctx, s)
	err := scope.CheckRequest(s, request)
	if open, isStream := ctx.Value(streamKey{}).(*openStream); isStream && scope.Limited() && err == nil {
		open.scoped.Store(&request)
	}
	return err
}
