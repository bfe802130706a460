package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/agent/hypervisor"
)

// pullInterval is how often Pull looks whether the last of the memory has come.
const pullInterval = 10 * time.Millisecond

var (
	errClosed = fmt.Errorf("%w: the connection is closed", hypervisor.ErrUnavailable)
	migrated  = hypervisor.Left
	crashed   = hypervisor.End{Failed: true, Cause: "QEMU ended unexpectedly"}
)

// outgoing is a domain's job, and the connection that drives it.
type outgoing struct {
	host   *Host
	domain *domain
	closed bool
	copying

	// peer and copy are set by Perform.
	peer      *Host
	copy      *domain
	performed chan struct{}
	// over is set once Perform has returned.
	over, postCopyWanted bool
	err                  error
}

// Send implements hypervisor.Hypervisor.
func (h *Host) Send(_ context.Context, uuid string, options hypervisor.SendOptions) (hypervisor.Outgoing, hypervisor.Offer, error) {
	var offer hypervisor.Offer
	out, err := ask(h, uuid, func(d *domain) (hypervisor.Outgoing, error) {
		if d.job != nil || d.incoming || options.Reconnect {
			return nil, errMigrating
		}
		offer.XML, offer.Zstd = d.definition, options.Zstd
		d.job = &outgoing{host: h, domain: d, copying: h.fleet.Link.begin(d.size, options.BandwidthMiB<<20), performed: make(chan struct{})}
		h.connections = append(h.connections, d.job)
		return d.job, nil
	})
	return out, offer, err
}

func (o *outgoing) do(f func() error) error {
	_, err := call(o.host, func() (struct{}, error) {
		if o.closed {
			return struct{}{}, errClosed
		}
		return struct{}{}, f()
	})
	return err
}

func (o *outgoing) Perform(to hypervisor.Destination) <-chan struct{} {
	fleet := o.host.fleet
	fleet.mu.Lock()
	defer fleet.mu.Unlock()
	o.peer = fleet.hosts[to.URI]
	if o.peer != nil {
		o.copy = o.peer.find(o.domain.uuid)
	}
	if o.copy == nil || !o.copy.incoming {
		o.fail("the connection was refused")
	} else if to.Zstd != o.copy.zstd {
		o.fail("only one end compresses")
	}
	return o.performed
}

func (o *outgoing) finish(err error) {
	if !o.over {
		o.over, o.err = true, err
		close(o.performed)
	}
}

// fail ends a job that has yet to send all of the memory. The guest runs on.
func (o *outgoing) fail(why string) {
	if !o.over {
		o.finish(errors.New(why))
		o.domain.job = nil
	}
}

// Pump advances the migrations from this host to each host for which reaches is true. A nil reaches is true of all.
func (h *Host) Pump(reaches func(address string) bool) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	h.pump(reaches)
}

// Pump advances the migrations that agents are driving, in no order.
func (f *Fleet) Pump() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.hosts {
		if len(h.connections) > 0 {
			h.pump(nil)
		}
	}
}

func (h *Host) pump(reaches func(address string) bool) {
	for _, d := range slices.Clone(h.domains) {
		if o := d.job; o != nil && o.copy != nil && !d.state.Hung && (reaches == nil || reaches(o.peer.address)) {
			o.pump()
		}
	}
}

func (o *outgoing) pump() {
	source, target := o.domain, o.copy
	switch alive := o.peer.has(target); {
	case !alive && source.state.PostCopy:
		source.state.Broken = true
	case !alive:
		o.fail("the connection was reset")
	case !o.over:
		if !o.advance(source.busy && !source.state.Paused) && !o.postCopyWanted {
			return
		}
		source.state.Paused, source.state.PostCopy = true, o.postCopyWanted
		target.memory, target.busy = source.memory, source.busy
		target.hasAgent, target.fate = source.hasAgent, o.peer.fate
		target.whole, target.state.PostCopy = !o.postCopyWanted, o.postCopyWanted
		o.finish(nil)
	case source.state.PostCopy && !target.incoming:
		target.whole = true
		target.state.PostCopy, target.state.Broken = false, false
		o.peer.tell(hypervisor.Event{UUID: target.uuid})
		if o.closed {
			o.host.remove(source, migrated)
		}
	}
}

func (o *outgoing) Result() ([]byte, error) {
	o.host.fleet.mu.Lock()
	defer o.host.fleet.mu.Unlock()
	return nil, o.err
}

func (o *outgoing) Sample(context.Context) (sample converge.Sample, err error) {
	err = o.do(func() error { sample = o.sample; return nil })
	return sample, err
}

func (o *outgoing) AllowDowntime(context.Context, time.Duration) error {
	return o.do(func() error { return nil })
}

func (o *outgoing) Downtime(context.Context) (time.Duration, error) {
	return 0, o.do(func() error { return nil })
}

func (o *outgoing) StartPostCopy(context.Context) error {
	return o.do(func() error {
		if o.over {
			return errors.New("there is no migration to switch")
		}
		o.postCopyWanted = true
		return nil
	})
}

func (o *outgoing) Abort(context.Context) error { return o.do(o.abort) }

func (o *outgoing) abort() error {
	if o.domain.state.PostCopy {
		return errors.New("a migration in post-copy cannot be aborted")
	}
	o.fail("it was cancelled")
	return nil
}

func (o *outgoing) Confirm(context.Context, []byte) error {
	return o.do(func() error { o.host.remove(o.domain, migrated); return nil })
}

func (o *outgoing) Cancel(context.Context) error {
	return o.do(func() error {
		if o.domain.job != o || o.domain.state.PostCopy || !o.host.has(o.domain) {
			return errors.New("the domain is not being migrated")
		}
		o.fail("it was cancelled")
		o.domain.job = nil
		if !o.domain.state.Held {
			o.host.run(o.domain)
		}
		return nil
	})
}

func (o *outgoing) Close() { o.host.hangUp(o) }

func (o *outgoing) close() {
	o.closed = true
	if o.domain.job != o {
		return
	}
	if o.domain.state.PostCopy {
		o.domain.state.Broken = true // QEMU goes on sending all the same
		return
	}
	o.finish(errClosed)
	o.domain.job = nil
}

func (h *Host) hangUp(c connection) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	if slices.Contains(h.connections, c) {
		h.connections = slices.DeleteFunc(h.connections, func(other connection) bool { return other == c })
		c.close()
	}
}

// Sample implements hypervisor.Hypervisor.
func (h *Host) Sample(_ context.Context, uuid string) (converge.Sample, error) {
	return ask(h, uuid, func(*domain) (converge.Sample, error) { return converge.Sample{}, nil })
}

// AbortMigration implements hypervisor.Hypervisor.
func (h *Host) AbortMigration(_ context.Context, uuid string) error {
	return h.act(uuid, func(d *domain) error {
		if d.job == nil {
			return nil
		}
		return d.job.abort()
	})
}

type incoming struct {
	host   *Host
	domain *domain
	closed bool
}

// Receive implements hypervisor.Hypervisor.
func (h *Host) Receive(
	_ context.Context, offer hypervisor.Offer, _ hypervisor.Address, mode hypervisor.Mode,
) (hypervisor.Incoming, hypervisor.Destination, error) {
	zstd := offer.Zstd && mode.Zstd
	in, err := call(h, func() (hypervisor.Incoming, error) {
		d, err := h.add(offer.XML)
		if err != nil {
			return nil, err
		}
		d.incoming, d.zstd = true, zstd
		in := &incoming{host: h, domain: d}
		h.connections = append(h.connections, in)
		return in, nil
	})
	return in, hypervisor.Destination{URI: h.address, Zstd: zstd}, err
}

func (in *incoming) finish(postCopy bool) ([]byte, error) {
	return call(in.host, func() ([]byte, error) {
		d := in.domain
		switch {
		case in.closed:
			return nil, errClosed
		case !in.host.has(d):
			return nil, hypervisor.ErrNoDomain
		case !d.whole && (!postCopy || !d.state.PostCopy):
			in.host.remove(d, crashed)
			return nil, errors.New("the migration has failed")
		case postCopy:
			in.host.run(d)
		default:
			d.state.Held = true
		}
		d.incoming = false
		return nil, nil
	})
}

func (in *incoming) Finish(context.Context, []byte) ([]byte, error) { return in.finish(false) }

func (in *incoming) Resume(ctx context.Context) error { return in.host.Resume(ctx, in.domain.uuid) }

// Pull starts the guest even if ctx has ended, so a caller that must not wait can give it one that has.
func (in *incoming) Pull(ctx context.Context, _ []byte) ([]byte, error) {
	if _, err := in.finish(true); err != nil {
		return nil, err
	}
	for {
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", hypervisor.ErrUnavailable, ctx.Err())
		case <-time.After(pullInterval):
		}
		switch state, err := in.host.State(ctx, in.domain.uuid); {
		case err != nil || !state.PostCopy:
			return nil, err
		case state.Broken:
			return nil, errors.New("the post-copy has broken")
		}
	}
}

func (in *incoming) Close() { in.host.hangUp(in) }

func (in *incoming) close() {
	in.closed = true
	if in.domain.incoming {
		in.host.remove(in.domain, crashed)
	}
}
