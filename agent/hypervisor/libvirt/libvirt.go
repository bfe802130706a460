// Package libvirt is the hypervisor on a real host. It speaks libvirt's wire protocol over the
// local socket, and no type of the client library leaves it.
//
// The library has no deadlines and does not reconnect, so every operation has a connection of its
// own, which is closed when its context ends. A restart of libvirtd then costs only the operations
// that were under way.
package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/probe"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// These limits keep a host that starts many guests at once within libvirtd's own. Boots are slow, so they have a separate queue,
// and never delay the calls of a hand-over while its guest is paused.
const (
	bootsAtOnce = 4
	callsAtOnce = 12
)

// A boot or a call that takes longer than this frees its slot for the next, so that hung guests cannot block the others.
const (
	bootSlotTime = 10 * time.Second
	callSlotTime = 250 * time.Millisecond
)

// callTimeout is longer than the 30 s that libvirt waits for a domain's job, so that libvirt's own error comes first.
const callTimeout = 45 * time.Second

const (
	monolithicSocket = "/run/libvirt/libvirt-sock"
	modularSocket    = "/run/libvirt/virtqemud-sock"
)

// Libvirt is a hypervisor.Hypervisor.
type Libvirt struct {
	socket       string
	accelerator  droverv1.Accelerator
	boots, slots *semaphore.Weighted
	// lastRuns maps each domain's UUID to its lastRun.
	lastRuns sync.Map
	// departing has the domains that libvirt is removing after a migration. See departure.
	departing sync.Map
	prober    probe.Prober

	mu     sync.Mutex
	models modelCache
}

// New returns the libvirt behind a socket. It need not be running. If socket is "", each connection tries virtqemud first, and
// then the monolithic libvirtd. The order matters: next to modular daemons, the monolithic socket is a proxy, which hides a
// restart of virtqemud from its clients.
func New(socket string, accelerator droverv1.Accelerator) *Libvirt {
	return &Libvirt{
		socket: socket, accelerator: accelerator, boots: semaphore.NewWeighted(bootsAtOnce), slots: semaphore.NewWeighted(callsAtOnce),
	}
}

type connection struct {
	*virt.Libvirt
	socket net.Conn
}

func (l *Libvirt) connect(ctx context.Context) (*connection, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "unix", cmp.Or(l.socket, modularSocket))
	if err != nil && l.socket == "" {
		socket, err = new(net.Dialer).DialContext(ctx, "unix", monolithicSocket)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", hypervisor.ErrUnavailable, err)
	}
	c := &connection{virt.NewWithDialer(dialers.NewAlreadyConnected(&replyFirst{Conn: socket})), socket}
	if err := c.do(ctx, c.Connect); err != nil {
		c.drop()
		if !errors.Is(err, hypervisor.ErrUnavailable) {
			err = fmt.Errorf("%w: %w", hypervisor.ErrUnavailable, err)
		}
		return nil, err
	}
	return c, nil
}

// Close ends the connection politely, because libvirtd otherwise logs an error. It waits a second at most.
func (c *connection) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.do(ctx, c.ConnectClose)
	c.drop()
}

func (c *connection) drop() { _ = c.socket.Close() }

// do runs calls, and closes the connection if ctx ends first. In that case calls may still be running, so the caller may read
// their results only if do returns nil.
func (c *connection) do(ctx context.Context, calls func() error) error {
	result := make(chan error, 1)
	go func() { result <- calls() }()
	select {
	case err := <-result:
		return translate(err)
	case <-ctx.Done():
		c.drop()
		return fmt.Errorf("%w: it has not answered: %w", hypervisor.ErrUnavailable, ctx.Err())
	}
}

// translate turns the client library's errors into those of package hypervisor. Anything but an answer from libvirt is
// ErrUnavailable.
func translate(err error) error {
	answer, answered := errors.AsType[virt.Error](err)
	switch {
	case err == nil:
		return nil
	case !answered:
		return fmt.Errorf("%w: %w", hypervisor.ErrUnavailable, err)
	case answer.Code == uint32(virt.ErrNoDomain):
		return hypervisor.ErrNoDomain
	default:
		return errors.New(answer.Message)
	}
}

// acquireSlot waits for a slot in a queue, and holds it until release is called or the longest time has passed.
func acquireSlot(ctx context.Context, queue *semaphore.Weighted, longest time.Duration) (release func(), err error) {
	if err := queue.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("%w: %w", hypervisor.ErrUnavailable, err)
	}
	free := sync.OnceFunc(func() { queue.Release(1) })
	timer := time.AfterFunc(longest, free)
	return func() {
		timer.Stop()
		free()
	}, nil
}

// ask runs calls on a connection made for them, within callTimeout.
func ask[T any](ctx context.Context, l *Libvirt, calls func(*connection) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return askWithoutDeadline(ctx, l, calls)
}

func askWithoutDeadline[T any](ctx context.Context, l *Libvirt, calls func(*connection) (T, error)) (T, error) {
	var result, none T
	c, err := l.connect(ctx)
	if err != nil {
		return none, err
	}
	defer c.Close()
	if err := c.do(ctx, func() (err error) { result, err = calls(c); return err }); err != nil {
		return none, err
	}
	return result, nil
}

// tell is ask for calls that have no result.
func (l *Libvirt) tell(ctx context.Context, calls func(*connection) error) error {
	_, err := ask(ctx, l, func(c *connection) (struct{}, error) { return struct{}{}, calls(c) })
	return err
}

// askDomain is ask for calls about one domain.
func askDomain[T any](ctx context.Context, l *Libvirt, id string, calls func(*connection, virt.Domain) (T, error)) (T, error) {
	var none T
	if err := l.awaitDeparture(ctx, id); err != nil {
		return none, err
	}
	release, err := acquireSlot(ctx, l.slots, callSlotTime)
	if err != nil {
		return none, err
	}
	defer release()
	missing := false
	result, err := ask(ctx, l, func(c *connection) (T, error) {
		domain, err := c.lookUp(id)
		if err != nil {
			missing = true
			return none, err
		}
		return calls(c, domain)
	})
	if errors.Is(err, hypervisor.ErrNoDomain) && missing {
		err = cmp.Or(l.checkNotLost(id), err)
	}
	return result, err
}

// lookUp finds a running domain. One that is only defined counts as missing.
func (c *connection) lookUp(id string) (virt.Domain, error) {
	domain, err := c.lookUpAny(id)
	if err == nil && domain.ID < 0 {
		err = virt.Error{Code: uint32(virt.ErrNoDomain)}
	}
	return domain, err
}

func (c *connection) lookUpAny(id string) (virt.Domain, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return virt.Domain{}, virt.Error{Message: fmt.Sprintf("domain %q: %v", id, err)}
	}
	return c.DomainLookupByUUID(virt.UUID(parsed))
}

// tellDomain is askDomain for calls that have no result.
func (l *Libvirt) tellDomain(ctx context.Context, uuid string, action func(*connection, virt.Domain) error) error {
	_, err := askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (struct{}, error) { return struct{}{}, action(c, domain) })
	return err
}
