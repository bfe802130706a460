package lab

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/drover-kvm/drover/integration/lab/debian"
	"github.com/drover-kvm/drover/integration/lab/machine"
)

// BootGuest lets tests run the probe for KVM on an accelerator that every machine has.
func (l *Lab) BootGuest(ctx context.Context, limit time.Duration, cpuOptions ...string) error {
	return l.bootGuest(ctx, limit, cpuOptions...)
}

// BootNestedGuest does the same for the probe for nested KVM, with the root of the first of o's hosts.
func (l *Lab) BootNestedGuest(ctx context.Context, limit time.Duration, o Options) error {
	o, err := o.complete()
	if err != nil {
		return err
	}
	roots, err := hostRoots(ctx, debian.Cache(o.Machines.CacheDir), o)
	if err != nil {
		return err
	}
	return machines{l}.bootNestedGuest(ctx, limit, machine.Machine{Root: roots[0], Lacks: o.Hosts[0].Lacks})
}

// ListenIn listens on a free TCP port of a place.
func (l *Lab) ListenIn(ctx context.Context, place string) (listener net.Listener, err error) {
	door, err := l.door(ctx, place)
	if err != nil {
		return nil, err
	}
	err = door.InNetwork(func() (err error) {
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(l.endpoint(place, 0)))
		return err
	})
	return listener, err
}

// DialFrom connects from a place.
func (l *Lab) DialFrom(ctx context.Context, place, address string) (net.Conn, error) {
	door, err := l.door(ctx, place)
	if err != nil {
		return nil, err
	}
	return door.Dial(ctx, "tcp", netip.MustParseAddrPort(address))
}

// LinkIsLimited asks a host's kernel.
func (l *Lab) LinkIsLimited(ctx context.Context, host string) (limited bool, err error) {
	door, err := l.door(ctx, host)
	if err != nil {
		return false, err
	}
	err = door.InNetwork(func() error {
		_, bucket, err := findBucket()
		limited = bucket != nil
		return err
	})
	return limited, err
}
