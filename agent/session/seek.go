package session

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	// The pause between attempts to reach the leader doubles from shortestRedial to longestRedial, with jitter.
	shortestRedial = 50 * time.Millisecond
	longestRedial  = time.Second
	// handshakeTimeout gives a new leader time for the handshakes of a whole fleet. Giving up sooner would only add one more.
	handshakeTimeout = 20 * time.Second
	// handshakePatience is how long the agent waits for a handshake before it also tries the next coordinator, in case this one is frozen.
	handshakePatience = 3 * time.Second
	// statusPatience is how long an agent that needs a lease waits for libvirt.
	statusPatience = time.Second
)

var errNoAnswer = errors.New("it has yet to answer")

// seeker finds the leader.
type seeker struct {
	*Session
	// conns keeps, by address, the connections whose handshake is under way and those to coordinators that did not lead.
	// Asking a coordinator again then costs it no new handshake.
	conns map[string]*grpc.ClientConn
}

// Run keeps a stream to whichever coordinator leads, until ctx ends.
func (s *Session) Run(ctx context.Context) {
	defer s.tasks.Wait()
	// If the agent connected before it had asked libvirt, every restart would briefly show the host as not ready.
	// That is the lesser evil if a watchdog is counting down meanwhile.
	if s.config.Watchdog.Inherited() {
		defer time.AfterFunc(statusPatience, s.config.Host.StopAwaitingStatus).Stop()
	}
	if s.config.Host.AwaitStatus(ctx) != nil {
		return
	}
	seeker := &seeker{Session: s, conns: map[string]*grpc.ClientConn{}}
	defer seeker.hangUp(func(string) bool { return true })
	lastLeader := ""
	for ctx.Err() == nil {
		var err error
		lastLeader, err = seeker.seek(ctx, lastLeader)
		// If only this agent's stream has broken, the rest of the fleet is not redialling, so try the same leader at once.
		again := s.redialSpread() > 0
		for again && apierror.Reason(err) != apierror.NoLeader && wait.Sleep(ctx, shortestRedial) {
			again, err = seeker.follow(ctx, lastLeader)
		}
		wait.Sleep(ctx, shortestRedial/2+rand.N(shortestRedial/2+s.redialSpread()))
	}
}

func (s *Session) redialSpread() time.Duration {
	return max(s.Roster().GetRedialSpread().AsDuration(), 0)
}

// seek tries the coordinators in turn until one leads, and follows it. It returns that one's address, and why its stream ended.
// It does not begin with the last leader, which may have vanished.
func (s *seeker) seek(ctx context.Context, lastLeader string) (string, error) {
	logged := map[string]string{} // the last error in the log, by address
	first := rand.N(1 << 16)
	if known := s.Coordinators(); known[first%len(known)] == lastLeader {
		first++
	}
	redial := shortestRedial
	for turn := first; ; turn++ {
		known := s.Coordinators()
		address := known[turn%len(known)]
		followed, err := s.follow(ctx, address)
		if redirect, _ := apierror.Detail[*nodev1.Redirect](err); redirect.GetAddress() != "" {
			address = redirect.GetAddress()
			followed, err = s.follow(ctx, address)
		}
		if message := apierror.Message(err); message != logged[address] && ctx.Err() == nil {
			s.config.Logger.Warn("no stream to the leader", "coordinator", address, "error", message)
			logged[address] = message
		}
		if followed || !wait.Sleep(ctx, redial/2+rand.N(redial/2)) {
			return address, err
		}
		redial = min(2*redial, longestRedial)
	}
}

// follow runs one stream to a coordinator. It returns whether that brought assignments, and why it ended.
func (s *seeker) follow(ctx context.Context, address string) (followed bool, err error) {
	handshakeDone := func() {}
	if slots := s.config.Handshakes; slots != nil {
		slots <- struct{}{}
		handshakeDone = sync.OnceFunc(func() { <-slots })
	}
	defer handshakeDone()
	conn, err := s.connect(ctx, address)
	if err != nil {
		return false, err
	}
	followed, err = s.runStream(ctx, conn, func() {
		handshakeDone()
		s.hangUp(func(other string) bool { return other != address })
		s.config.Logger.Info("following the leader", "coordinator", address)
	})
	if followed || apierror.Reason(err) != apierror.NoLeader {
		s.hangUp(func(other string) bool { return other == address })
	}
	return followed, err
}

// connect returns a connection whose handshake is over. If that has failed, the first call on it says why.
func (s *seeker) connect(ctx context.Context, address string) (_ *grpc.ClientConn, err error) {
	conn := s.conns[address]
	if conn == nil {
		conn, err = s.config.Dial(address, client.WithHandshakeTime(handshakeTimeout))
		if err != nil {
			return nil, err
		}
		s.conns[address] = conn
	}
	ctx, cancel := context.WithTimeout(ctx, handshakePatience)
	defer cancel()
	for state := conn.GetState(); state == connectivity.Idle || state == connectivity.Connecting; state = conn.GetState() {
		conn.Connect()
		if !conn.WaitForStateChange(ctx, state) {
			return nil, errNoAnswer
		}
	}
	return conn, nil
}

// hangUp closes the connections to the addresses that match.
func (s *seeker) hangUp(matches func(address string) bool) {
	for address, conn := range s.conns {
		if matches(address) {
			_ = conn.Close() // it fails only if it is closed already
			delete(s.conns, address)
		}
	}
}
