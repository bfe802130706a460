package guest

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// echoing returns the client of a guest that loses every ping while it is down.
func echoing(down *atomic.Bool) *Client {
	return NewClient(netip.IPv6Loopback(), func(context.Context, string, string) (net.Conn, error) {
		return &wire{down: down, echoes: make(chan []byte, 1), closed: make(chan struct{})}, nil
	})
}

type wire struct {
	net.Conn
	down   *atomic.Bool
	echoes chan []byte
	closed chan struct{}
}

func (w *wire) Write(ping []byte) (int, error) {
	select {
	case <-w.closed:
		return 0, net.ErrClosed
	default:
	}
	if !w.down.Load() {
		w.echoes <- bytes.Clone(ping)
	}
	return len(ping), nil
}

func (w *wire) Read(buffer []byte) (int, error) {
	select {
	case <-w.closed:
		return 0, net.ErrClosed
	case echo := <-w.echoes:
		return copy(buffer, echo), nil
	}
}

func (w *wire) Close() error {
	close(w.closed)
	return nil
}

func TestOutageIsTheLongestSilenceEvenPastTheOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short, long = 42 * time.Millisecond, 123 * time.Millisecond
		var down atomic.Bool
		got, err := echoing(&down).Outage(t.Context(), func() error {
			down.Store(true)
			time.Sleep(short)
			down.Store(false)
			time.Sleep(time.Second)
			down.Store(true)
			time.AfterFunc(long, func() { down.Store(false) })
			return nil
		})
		if err != nil || got < long || got > long+2*pingInterval {
			t.Errorf("got %s, %v; want about %s", got, err, long)
		}
	})
}

func TestOutageFailsIfTheGuestNeverReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var down atomic.Bool
		_, err := echoing(&down).Outage(ctx, func() error {
			time.Sleep(time.Millisecond)
			down.Store(true)
			return nil
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the deadline", err)
		}
	})
}
