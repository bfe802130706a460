package replica

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// purpose is what a connection to the Raft port is for, as its ALPN protocol.
type purpose string

const (
	forRaft purpose = "drover-raft"
	// forProbe and forInvite are answered with a MemberStatus. A member without a log accepts Raft only after forInvite.
	forProbe  purpose = "drover-probe"
	forInvite purpose = "drover-invite"
)

// stream carries Raft over mutual TLS, between holders of coordinator certificates only. It goes
// beneath Raft's own transport and not around it, which keeps pre-vote on.
type stream struct {
	net.Listener
	replica  *Replica
	address  advertised
	creds    *pki.Credentials
	dialer   client.Dialer
	accepted chan net.Conn
	closed   chan struct{}
	invited  atomic.Bool
}

func newStream(config Config, r *Replica) *stream {
	server := config.Credentials.Server(pki.Coordinator)
	server.NextProtos = []string{string(forRaft), string(forProbe), string(forInvite)}
	s := &stream{
		Listener: config.Listener, replica: r, address: advertised(config.Address), creds: config.Credentials, dialer: config.Dialer,
		accepted: make(chan net.Conn), closed: make(chan struct{}),
	}
	go func() {
		defer close(s.closed)
		for {
			conn, err := s.Listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(pollInterval) // out of files, most likely
				continue
			}
			go s.serveConn(tls.Server(conn, server))
		}
	}()
	return s
}

func (s *stream) serveConn(conn *tls.Conn) {
	r := s.replica
	_ = conn.SetDeadline(time.Now().Add(ioTimeout)) // if that fails, so does the handshake
	if conn.Handshake() != nil {
		_ = conn.Close()
		return
	}
	caller := nameOf(conn)
	if wanted := purpose(conn.ConnectionState().NegotiatedProtocol); wanted == forProbe || wanted == forInvite {
		s.invited.CompareAndSwap(false, wanted == forInvite)
		_, _ = protodelim.MarshalTo(conn, r.describe(caller)) // if this fails, the caller reports that it got no answer
	} else if s.admits(caller) && conn.SetDeadline(time.Time{}) == nil && r.store.remember(hadLog, caller) == nil {
		select {
		case s.accepted <- conn:
			return
		case <-s.closed:
		}
	}
	_ = conn.Close()
}

// admits reports whether a caller may speak Raft. A member without a log admits nobody until it is invited, as it may
// have voted before under the same name. A recovered member refuses those that it left behind, which would overwrite it.
func (s *stream) admits(caller string) bool {
	r := s.replica
	if !r.started.Load() || r.store.blank() && !s.invited.Load() {
		return false
	}
	return !r.store.has(leftBehind, caller) || slices.ContainsFunc(r.Members(), func(m *droverv1.Member) bool { return m.GetName() == caller })
}

func nameOf(conn *tls.Conn) string {
	id, _ := pki.IdentityOf(conn.ConnectionState().PeerCertificates[0]) // the handshake has checked it
	return id.Name
}

func (s *stream) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *stream) Addr() net.Addr { return s.address }

func (s *stream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	// Raft cannot shut down during a dial, and an election does not wait longer than probeTimeout anyway.
	ctx, cancel := context.WithTimeout(context.Background(), min(timeout, probeTimeout))
	defer cancel()
	conn, err := s.dial(ctx, string(address), forRaft)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (s *stream) dial(ctx context.Context, address string, wanted purpose) (*tls.Conn, error) {
	plain, err := s.dialer.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	config := s.creds.ToCoordinator()
	config.NextProtos = []string{string(wanted)}
	conn := tls.Client(plain, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = plain.Close() // the handshake's error is the one to report
		return nil, err
	}
	return conn, nil
}

type advertised string

func (advertised) Network() string  { return "tcp" }
func (a advertised) String() string { return string(a) }
