package daemon

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	// The pause between attempts to reach the leader doubles between these, with jitter.
	leastRedial = 50 * time.Millisecond
	mostRedial  = time.Second
	// handshakeTime lets a new leader get through a whole fleet's. To give up sooner would only add another.
	handshakeTime = 20 * time.Second
	// answerTime is how long one is waited for before the next coordinator is asked, as this one may be frozen.
	answerTime = 3 * time.Second
)

var errNoAnswer = errors.New("it has yet to answer")

// seeker finds the leader.
type seeker struct {
	*agent
	// lines has, by address, the connections that are still being made, and those to coordinators
	// that did not lead. So asking each again and again costs it one handshake.
	lines map[string]*grpc.ClientConn
}

// followLeader keeps a stream to whichever coordinator leads.
func (a *agent) followLeader(ctx context.Context) {
	// Connecting before libvirt has been asked would call the host not ready at every restart.
	if a.await(ctx, func() bool { return a.host != nil }) != nil {
		return
	}
	s := &seeker{agent: a, lines: map[string]*grpc.ClientConn{}}
	defer s.hangUp(func(string) bool { return true })
	for lost := ""; ctx.Err() == nil; {
		var err error
		lost, err = s.seek(ctx, lost)
		// If only the stream has broken, there is no crowd to wait for.
		for again := a.redialSpread() > 0; again && apierror.Reason(err) != apierror.NoLeader && pause(ctx, leastRedial); {
			again, err = s.follow(ctx, lost)
		}
		pause(ctx, leastRedial/2+rand.N(leastRedial/2+a.redialSpread()))
	}
}

// seek tries the coordinators in turn, and returns the one that it has followed, and why no longer.
// The last leader may have vanished, so another is asked first.
func (s *seeker) seek(ctx context.Context, lost string) (string, error) {
	complaints, first := map[string]string{}, rand.N(1<<16)
	if known := s.coordinators(); known[first%len(known)] == lost {
		first++
	}
	for turn, redial := first, leastRedial; ; turn, redial = turn+1, min(2*redial, mostRedial) {
		known := s.coordinators()
		address := known[turn%len(known)]
		followed, err := s.follow(ctx, address)
		if redirect, _ := apierror.Detail[*nodev1.Redirect](err); redirect.GetAddress() != "" {
			address = redirect.GetAddress()
			followed, err = s.follow(ctx, address)
		}
		if complaint := apierror.Message(err); complaint != complaints[address] && ctx.Err() == nil {
			s.logger.Warn("no stream to the leader", "coordinator", address, "error", complaint)
			complaints[address] = complaint
		}
		if followed || !pause(ctx, redial/2+rand.N(redial/2)) {
			return address, err
		}
	}
}

// follow holds one stream, and returns whether it brought assignments, and why it ended.
func (s *seeker) follow(ctx context.Context, address string) (followed bool, err error) {
	leave := func() {}
	if places := s.config.Handshakes; places != nil {
		places <- struct{}{}
		leave = sync.OnceFunc(func() { <-places })
	}
	defer leave()
	conn, err := s.reach(ctx, address)
	if err != nil {
		return false, err
	}
	err = s.holdSession(ctx, conn, func() {
		leave()
		s.hangUp(func(other string) bool { return other != address })
		s.logger.Info("following the leader", "coordinator", address)
	})
	s.update(func() { followed, s.instructed = s.instructed, false })
	if followed || apierror.Reason(err) != apierror.NoLeader {
		s.hangUp(func(other string) bool { return other == address })
	}
	return followed, err
}

// reach returns a connection that has been made, or has failed and will tell a call why.
func (s *seeker) reach(ctx context.Context, address string) (_ *grpc.ClientConn, err error) {
	conn := s.lines[address]
	if conn == nil {
		if conn, err = s.config.Dialer.Connect(address, s.config.Credentials.ToCoordinator(), client.WithHandshakeTime(handshakeTime)); err != nil {
			return nil, err
		}
		s.lines[address] = conn
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	for state := conn.GetState(); state == connectivity.Idle || state == connectivity.Connecting; state = conn.GetState() {
		if conn.Connect(); !conn.WaitForStateChange(ctx, state) {
			return nil, errNoAnswer
		}
	}
	return conn, nil
}

func (s *seeker) hangUp(on func(address string) bool) {
	for address, conn := range s.lines {
		if on(address) {
			_ = conn.Close() // it fails only if it is closed already
			delete(s.lines, address)
		}
	}
}

func (a *agent) redialSpread() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return max(a.roster.GetRedialSpread().AsDuration(), 0)
}

// coordinators returns those of the configuration, and those that have joined since.
func (a *agent) coordinators() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.config.Coordinators, a.roster.GetCoordinators()))))
}
