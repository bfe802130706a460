package network

import (
	"bytes"
	"io"
	"net"
	"os"
	"time"
)

// conn is one end of a connection. The network's lock guards it.
type conn struct {
	owner   *Process
	address address
	peer    *conn
	// inbox has what the peer has written and this end has not read, in order.
	inbox    []segment
	deadline time.Time
	closed   bool
	wake     chan struct{}
}

type segment struct {
	// data is nil for the end of the stream.
	data    []byte
	arrival time.Time
}

func newConn(owner *Process, at address) *conn {
	return &conn{owner: owner, address: at, wake: make(chan struct{}, 1)}
}

func (c *conn) link() link { return between(c.owner.machine, c.peer.owner.machine) }

func (c *conn) wakeReader() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *conn) Read(into []byte) (int, error) {
	for {
		n, retry, err := c.tryRead(into)
		if n > 0 || err != nil || len(into) == 0 {
			return n, err
		}
		var due <-chan time.Time
		if !retry.IsZero() {
			due = time.After(time.Until(retry))
		}
		select {
		case <-c.wake:
		case <-due:
		}
	}
}

// tryRead does not wait. If there is nothing to read yet, it returns when to try again, or zero for when the reader is woken.
func (c *conn) tryRead(into []byte) (n int, retry time.Time, err error) {
	network := c.owner.network
	network.mu.Lock()
	defer network.mu.Unlock()
	now := time.Now()
	switch {
	case c.closed:
		return 0, retry, net.ErrClosed
	case !c.deadline.IsZero() && !now.Before(c.deadline):
		return 0, retry, os.ErrDeadlineExceeded
	case len(c.inbox) == 0 || !network.up(c.link()):
		return 0, c.deadline, nil
	}
	next := &c.inbox[0]
	switch {
	case next.arrival.After(now) && !c.deadline.IsZero() && c.deadline.Before(next.arrival):
		return 0, c.deadline, nil
	case next.arrival.After(now):
		return 0, next.arrival, nil
	case next.data == nil:
		return 0, retry, io.EOF
	}
	n = copy(into, next.data)
	next.data = next.data[n:]
	if len(next.data) == 0 {
		c.inbox = c.inbox[1:]
	}
	return n, retry, nil
}

// Write never waits, as the peer's buffer has no limit.
func (c *conn) Write(data []byte) (int, error) {
	c.owner.network.mu.Lock()
	defer c.owner.network.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	if len(data) > 0 {
		c.send(bytes.Clone(data))
	}
	return len(data), nil
}

func (c *conn) send(data []byte) {
	if !c.peer.closed {
		arrival := time.Now().Add(Latency + c.owner.network.delays[c.link()])
		c.peer.inbox = append(c.peer.inbox, segment{data, arrival})
		c.peer.wakeReader()
	}
}

func (c *conn) Close() error {
	c.owner.network.mu.Lock()
	defer c.owner.network.mu.Unlock()
	c.closeLocked()
	return nil
}

func (c *conn) closeLocked() {
	if !c.closed {
		c.closed, c.inbox = true, nil
		delete(c.owner.network.conns, c)
		c.send(nil)
		c.wakeReader()
	}
}

func (c *conn) SetReadDeadline(deadline time.Time) error {
	c.owner.network.mu.Lock()
	defer c.owner.network.mu.Unlock()
	c.deadline = deadline
	c.wakeReader()
	return nil
}

func (c *conn) SetDeadline(deadline time.Time) error { return c.SetReadDeadline(deadline) }
func (*conn) SetWriteDeadline(time.Time) error       { return nil }
func (c *conn) LocalAddr() net.Addr                  { return c.address }
func (c *conn) RemoteAddr() net.Addr                 { return c.peer.address }
