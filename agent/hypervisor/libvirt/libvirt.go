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

// These keep a host that starts many guests at once within libvirtd's limits. Boots are slow, so they
// queue apart, and never hold up the calls of a hand-over while its guest is paused.
const (
	bootsAtOnce = 4
	callsAtOnce = 12
)

// A boot or a call that takes longer than this gives its place to the next, so that guests that hang
// cannot hold up the others.
const (
	bootPlaceTime = 10 * time.Second
	callPlaceTime = 250 * time.Millisecond
)

// callTimeout is longer than libvirt waits for a domain's job, 30 s, so its own error comes first.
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
	// lastRuns has a lastRun by each domain's UUID.
	lastRuns sync.Map
	prober   probe.Prober

	mu     sync.Mutex
	models modelCache
}

// New returns the libvirt behind a socket. It need not be running. Without a socket, each
// connection is to the modular daemon for QEMU if that answers, and otherwise to the monolithic one. Beside
// modular daemons, the monolithic socket is a proxy that keeps its clients connected when QEMU's daemon restarts.
func New(socket string, accelerator droverv1.Accelerator) *Libvirt {
	return &Libvirt{socket: socket, accelerator: accelerator, boots: semaphore.NewWeighted(bootsAtOnce), slots: semaphore.NewWeighted(callsAtOnce)}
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
	c := &connection{virt.NewWithDialer(dialers.NewAlreadyConnected(socket)), socket}
	if err := c.do(ctx, c.Connect); err != nil {
		c.drop()
		if !errors.Is(err, hypervisor.ErrUnavailable) {
			err = fmt.Errorf("%w: %w", hypervisor.ErrUnavailable, err)
		}
		return nil, err
	}
	return c, nil
}

// Close says goodbye, without which libvirtd logs an error, and does not wait long for an answer.
func (c *connection) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.do(ctx, c.ConnectClose)
	c.drop()
}

func (c *connection) drop() { _ = c.socket.Close() }

// do runs calls, or closes the connection if ctx ends first. calls may then still be running, so
// what they write to may be read only if do returns nil.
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

// translate tells an answer of libvirt's from the lack of one.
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

// takePlace waits for a place in a queue, and keeps it until leave is called or the time is over.
func takePlace(ctx context.Context, queue *semaphore.Weighted, most time.Duration) (leave func(), err error) {
	if err := queue.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("%w: %w", hypervisor.ErrUnavailable, err)
	}
	release := sync.OnceFunc(func() { queue.Release(1) })
	timer := time.AfterFunc(most, release)
	return func() { timer.Stop(); release() }, nil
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
	leave, err := takePlace(ctx, l.slots, callPlaceTime)
	if err != nil {
		return none, err
	}
	defer leave()
	return ask(ctx, l, func(c *connection) (T, error) {
		domain, err := c.lookUp(id)
		if err != nil {
			return none, err
		}
		return calls(c, domain)
	})
}

// lookUp takes a domain that someone has defined, and that is not running, for none.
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
