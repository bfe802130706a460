package service

import (
	"context"
	"net"
)

// ListenFunc opens a port at a HOST:PORT. A nil ListenFunc uses TCP. Tests give one that listens in memory.
type ListenFunc func(ctx context.Context, address string) (net.Listener, error)

// Open opens a port.
func (f ListenFunc) Open(ctx context.Context, address string) (net.Listener, error) {
	if f != nil {
		return f(ctx, address)
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}
