package libvirt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
)

const exitPollInterval = 5 * time.Millisecond

// Confirm returns as soon as the domain's QEMU has exited. libvirt answers only when it next looks for the process, 200 ms after
// signalling it, which would be a tenth of a small guest's move. It holds the domain's lock meanwhile, so no client sees the domain.
func (o *outgoing) Confirm(ctx context.Context, cookie []byte) error {
	exited := o.libvirt.watchQEMU(o.domain)
	answered := make(chan struct{})
	var refusal error
	go func() {
		defer close(answered)
		refusal = o.DomainMigrateConfirm3Params(o.domain, o.params, cookie, uint32(o.flags), 0)
	}()
	var early bool
	err := o.do(ctx, func() error {
		for !exited() {
			select {
			case <-answered:
				return refusal
			case <-time.After(exitPollInterval):
			}
		}
		early = true
		return nil
	})
	if err == nil && early {
		o.keepOpenUntil(answered)
	}
	return err
}

// keepOpenUntil takes the connection over from the caller, and lists the domain as departing until libvirt has finished with it.
func (o *outgoing) keepOpenUntil(answered <-chan struct{}) {
	id := uuid.UUID(o.domain.UUID).String()
	o.departing = true
	o.libvirt.departing.Store(id, answered)
	go func() {
		select {
		case <-answered:
		case <-time.After(callTimeout):
		}
		o.connection.Close()
		o.libvirt.departing.CompareAndDelete(id, answered)
	}()
}

func (o *outgoing) Close() {
	if !o.departing {
		o.connection.Close()
	}
}

// watchQEMU returns a test of whether a domain's QEMU has exited. That is never true if the agent cannot see the process.
func (l *Libvirt) watchQEMU(domain virt.Domain) (exited func() bool) {
	process := filepath.Join("/proc", l.pid(domain))
	arguments, _ := os.ReadFile(filepath.Join(process, "cmdline"))
	visible := bytes.Contains(arguments, []byte(uuid.UUID(domain.UUID).String()))
	return func() bool {
		_, err := os.Stat(process)
		return visible && errors.Is(err, fs.ErrNotExist)
	}
}

// departure returns a channel that is closed when libvirt has removed a domain whose QEMU is known to have exited. It returns nil for
// any other domain.
func (l *Libvirt) departure(id string) <-chan struct{} {
	stored, _ := l.departing.Load(id)
	removed, _ := stored.(<-chan struct{})
	if removed == nil || wait.Closed(removed) {
		return nil
	}
	return removed
}

// awaitDeparture keeps a call from meeting a domain that is half removed.
func (l *Libvirt) awaitDeparture(ctx context.Context, id string) error {
	removed := l.departure(id)
	if removed == nil {
		return nil
	}
	select {
	case <-removed:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: it is still removing the domain: %w", hypervisor.ErrUnavailable, ctx.Err())
	}
}
