package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// agentPatience is how many seconds libvirt waits for a guest's agent. By default it waits for ever, so a guest could keep one of
// libvirtd's few threads. A freeze can take this long under Windows, and it is less than callTimeout.
const agentPatience = 40

// askGuest is askDomain for calls to a guest's agent.
func askGuest[T any](ctx context.Context, l *Libvirt, uuid string, calls func(*connection, virt.Domain) (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	got, err := askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (a answer, err error) {
		open, errOpen := c.agentChannelOpen(domain)
		state, errState := c.state(domain)
		if err := cmp.Or(errOpen, errState); err != nil || !open || state.Paused {
			return answer{err: hypervisor.ErrNoAgent}, err
		}
		if _, err := c.DomainAgentSetResponseTimeout(domain, agentPatience, 0); err != nil {
			return a, err
		}
		a.value, err = calls(c, domain)
		if refusal, _ := errors.AsType[virt.Error](err); slices.Contains(unanswered, virt.ErrorNumber(refusal.Code)) {
			return answer{err: fmt.Errorf("%w: the guest's agent has not answered", hypervisor.ErrUnavailable)}, nil
		}
		return a, err
	})
	return got.value, cmp.Or(err, got.err)
}

// unanswered has libvirt's errors for a command that the guest may yet carry out. From 11.2 on, a timeout has the number 112.
var unanswered = []virt.ErrorNumber{virt.ErrAgentUnresponsive, virt.ErrAgentUnsynced, virt.ErrOperationTimeout, 112}

func (l *Libvirt) tellGuest(ctx context.Context, uuid string, call func(*connection, virt.Domain) error) error {
	_, err := askGuest(ctx, l, uuid, func(c *connection, domain virt.Domain) (struct{}, error) { return struct{}{}, call(c, domain) })
	return err
}

// Addresses implements hypervisor.GuestAgent.
func (l *Libvirt) Addresses(ctx context.Context, uuid string) ([]string, error) {
	return askGuest(ctx, l, uuid, func(c *connection, domain virt.Domain) (addresses []string, err error) {
		devices, err := c.devices(domain)
		if err != nil {
			return nil, err
		}
		said, err := c.DomainInterfaceAddresses(domain, uint32(virt.DomainInterfaceAddressesSrcAgent), 0)
		for _, nic := range devices.Interfaces {
			for _, inside := range said {
				if nic.MAC == nil || len(inside.Hwaddr) == 0 || !strings.EqualFold(inside.Hwaddr[0], nic.MAC.Address) {
					continue
				}
				for _, address := range inside.Addrs {
					addresses = append(addresses, address.Addr)
				}
			}
		}
		return addresses, err
	})
}

// Freeze implements hypervisor.GuestAgent.
func (l *Libvirt) Freeze(ctx context.Context, uuid string) error {
	return l.tellGuest(ctx, uuid, func(c *connection, domain virt.Domain) error {
		_, err := c.DomainFsfreeze(domain, nil, 0)
		return err
	})
}

// Thaw implements hypervisor.GuestAgent.
func (l *Libvirt) Thaw(ctx context.Context, uuid string) error {
	return l.tellGuest(ctx, uuid, func(c *connection, domain virt.Domain) error {
		_, err := c.DomainFsthaw(domain, nil, 0)
		return err
	})
}

// Clock implements hypervisor.GuestAgent.
func (l *Libvirt) Clock(ctx context.Context, uuid string) (time.Time, error) {
	return askGuest(ctx, l, uuid, func(c *connection, domain virt.Domain) (time.Time, error) {
		seconds, nanoseconds, err := c.DomainGetTime(domain, 0)
		return time.Unix(seconds, int64(nanoseconds)), err
	})
}

// SetClock implements hypervisor.GuestAgent.
func (l *Libvirt) SetClock(ctx context.Context, uuid string) error {
	return l.tellGuest(ctx, uuid, func(c *connection, domain virt.Domain) error {
		now := time.Now()
		return c.DomainSetTime(domain, now.Unix(), uint32(now.Nanosecond()), 0)
	})
}
