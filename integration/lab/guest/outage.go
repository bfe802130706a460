package guest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

// pingInterval is the resolution of Outage, and so the least that it reports.
const pingInterval = 5 * time.Millisecond

// Outage runs operation and returns the longest time for which the guest did not answer meanwhile.
// It waits for an answer before operation and for another after it, so an outage that outlasts
// operation counts in full.
//
// It pings over UDP, since TCP's back-off would turn a short outage into a long one.
func (c *Client) Outage(ctx context.Context, operation func() error) (time.Duration, error) {
	conn, err := c.dial(ctx, "udp", netip.AddrPortFrom(c.address, EchoPort).String())
	if err != nil {
		return 0, err
	}
	p := &pinger{conn: conn, start: time.Now(), answered: make(chan time.Duration, 1)}
	var running sync.WaitGroup
	running.Go(p.send)
	running.Go(p.receive)

	err = func() error {
		if err := p.await(ctx); err != nil {
			return fmt.Errorf("the guest at %s does not answer: %w", c.address, err)
		}
		if err := operation(); err != nil {
			return err
		}
		if err := p.await(ctx); err != nil {
			return fmt.Errorf("the guest at %s did not answer again: %w", c.address, err)
		}
		return nil
	}()
	_ = conn.Close()
	running.Wait()
	return p.longest, err
}

// pinger runs until its connection is closed. Each ping carries the time since start at which it left.
type pinger struct {
	conn     net.Conn
	start    time.Time
	answered chan time.Duration
	longest  time.Duration
}

func (p *pinger) send() {
	for range time.Tick(pingInterval) {
		// Any other error means that the guest is unreachable, which is what is being measured.
		if _, err := p.conn.Write(binary.BigEndian.AppendUint64(nil, uint64(time.Since(p.start)))); errors.Is(err, net.ErrClosed) {
			return
		}
	}
}

func (p *pinger) receive() {
	var previous time.Time
	for {
		var ping [8]byte
		if _, err := p.conn.Read(ping[:]); errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		now := time.Now()
		if !previous.IsZero() {
			p.longest = max(p.longest, now.Sub(previous))
		}
		previous = now
		select {
		case p.answered <- time.Duration(binary.BigEndian.Uint64(ping[:])):
		default:
		}
	}
}

// await returns once the guest has answered a ping that is yet to be sent.
func (p *pinger) await(ctx context.Context) error {
	for now := time.Since(p.start); ; {
		select {
		case sent := <-p.answered:
			if sent >= now {
				return nil
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
