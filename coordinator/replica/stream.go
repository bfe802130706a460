package replica

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/hashicorp/raft"

	"github.com/drover-kvm/drover/pkg/pki"
)

// stream carries Raft over mutual TLS, between holders of coordinator certificates only. It goes
// beneath Raft's own transport and not around it, which keeps pre-vote on.
type stream struct {
	net.Listener
	address advertised
	dialer  tls.Dialer
}

func newStream(config Config) *stream {
	return &stream{
		Listener: tls.NewListener(config.Listener, config.Credentials.Server(pki.Coordinator)),
		address:  advertised(config.Address),
		dialer:   tls.Dialer{Config: config.Credentials.ToCoordinator()},
	}
}

func (s *stream) Addr() net.Addr { return s.address }

func (s *stream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return s.dialer.DialContext(ctx, "tcp", string(address))
}

type advertised string

func (advertised) Network() string  { return "tcp" }
func (a advertised) String() string { return string(a) }
