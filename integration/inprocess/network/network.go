// Package network is a TCP-like network in memory, whose links can be cut or slowed.
//
// It waits only on channels and timers, so it works under testing/synctest. As with TCP, a cut link loses nothing:
// what was sent arrives once the link is healed, unless an end has given up by then.
package network

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// Latency is how long data takes over a link that has not been slowed.
	Latency = time.Millisecond
	// dialTimeout is the one that package client gives TCP.
	dialTimeout = 3 * time.Second
)

// Network joins machines, each of which is known by the host part of its addresses.
type Network struct {
	mu        sync.Mutex
	cut       map[link]bool
	delays    map[link]time.Duration
	unplugged map[string]bool
	listeners map[string]*listener
	conns     map[*conn]bool
}

// link has the names of two machines, in order.
type link [2]string

func between(a, b string) link { return link{min(a, b), max(a, b)} }

// New returns a network with every link up.
func New() *Network {
	return &Network{
		cut: map[link]bool{}, delays: map[link]time.Duration{}, unplugged: map[string]bool{},
		listeners: map[string]*listener{}, conns: map[*conn]bool{},
	}
}

// Cut stops all traffic between two machines, silently.
func (n *Network) Cut(a, b string) { n.change(func() { n.cut[between(a, b)] = true }) }

// Slow adds a delay to what two machines send each other from now on.
func (n *Network) Slow(a, b string, delay time.Duration) {
	n.change(func() { n.delays[between(a, b)] = delay })
}

// Heal undoes every Cut and Slow.
func (n *Network) Heal() {
	n.change(func() {
		clear(n.cut)
		clear(n.delays)
	})
}

// SetPlugged takes a machine off the network, as the loss of its power does, or puts it back. Heal does not affect it.
func (n *Network) SetPlugged(machine string, plugged bool) {
	n.change(func() { n.unplugged[machine] = !plugged })
}

// Reaches reports whether traffic passes between two machines.
func (n *Network) Reaches(a, b string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.up(between(a, b))
}

func (n *Network) up(l link) bool { return !n.cut[l] && !n.unplugged[l[0]] && !n.unplugged[l[1]] }

// change alters the links, and has every reader look at its own again.
func (n *Network) change(alter func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	alter()
	for c := range n.conns {
		c.wakeReader()
	}
}

// Process owns connections and ports on one machine.
type Process struct {
	network *Network
	machine string
	dead    bool
}

// Start returns a new process on a machine.
func (n *Network) Start(machine string) *Process { return &Process{network: n, machine: machine} }

// Kill closes the ports and connections of the process, as the kernel would, and lets it open no more.
func (p *Process) Kill() {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	p.dead = true
	for _, l := range n.listeners {
		if l.owner == p {
			l.closeLocked()
		}
	}
	for c := range n.conns {
		if c.owner == p {
			c.closeLocked()
		}
	}
}

// Listen opens a port. It is a service.ListenFunc.
func (p *Process) Listen(_ context.Context, at string) (net.Listener, error) {
	const backlog = 128
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case p.dead:
		return nil, net.ErrClosed
	case n.listeners[at] != nil:
		return nil, fmt.Errorf("listen on %s: %w", at, syscall.EADDRINUSE)
	}
	n.listeners[at] = &listener{owner: p, address: address(at), waiting: make(chan *conn, backlog)}
	return n.listeners[at], nil
}

// Dial connects to a port. It is a client.Dialer.
func (p *Process) Dial(ctx context.Context, to string) (net.Conn, error) {
	const resendInterval = time.Second
	machine, _, err := net.SplitHostPort(to)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, os.ErrDeadlineExceeded)
	defer cancel()
	for wait := 2 * Latency; ; wait = resendInterval {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, fmt.Errorf("dial %s: %w", to, context.Cause(ctx))
		}
		if p.network.Reaches(p.machine, machine) {
			return p.connect(to)
		}
	}
}

func (p *Process) connect(to string) (net.Conn, error) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[to]
	switch {
	case p.dead:
		return nil, net.ErrClosed
	case l == nil || len(l.waiting) == cap(l.waiting):
		return nil, fmt.Errorf("dial %s: %w", to, syscall.ECONNREFUSED)
	}
	near, far := newConn(p, address(p.machine+":0")), newConn(l.owner, l.address)
	near.peer, far.peer = far, near
	n.conns[near], n.conns[far] = true, true
	l.waiting <- far
	return near, nil
}

type listener struct {
	owner   *Process
	address address
	// waiting has the connections that have yet to be accepted. It is closed with the listener.
	waiting chan *conn
}

func (l *listener) Accept() (net.Conn, error) {
	if c, open := <-l.waiting; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.owner.network.mu.Lock()
	defer l.owner.network.mu.Unlock()
	l.closeLocked()
	return nil
}

func (l *listener) closeLocked() {
	if listeners := l.owner.network.listeners; listeners[string(l.address)] == l {
		delete(listeners, string(l.address))
		close(l.waiting)
		for c := range l.waiting {
			c.closeLocked()
		}
	}
}

func (l *listener) Addr() net.Addr { return l.address }

type address string

func (address) Network() string  { return "memory" }
func (a address) String() string { return string(a) }
