package lab

import (
	"context"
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
