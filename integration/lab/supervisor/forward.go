package supervisor

import (
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/drover-kvm/drover/integration/lab/place"
)

const dialTimeout = 5 * time.Second

func (s *service) Forward(to netip.AddrPort, from *string) error {
	var door place.Door
	if err := s.Door(Switch, &door); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	*from = listener.Addr().String()
	go func() {
		for {
			outside, err := listener.Accept()
			if err != nil {
				s.config.Log.Error("stopped forwarding", "to", to, "error", err)
				return
			}
			go relay(outside, door, to)
		}
	}()
	return nil
}

// relay copies both ways until either end closes. A failure to connect shows outside as a close.
func relay(outside net.Conn, door place.Door, to netip.AddrPort) {
	defer func() { _ = outside.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	inside, err := door.Dial(ctx, "tcp", to)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(inside, outside)
		_ = inside.Close()
	}()
	_, _ = io.Copy(outside, inside)
}
