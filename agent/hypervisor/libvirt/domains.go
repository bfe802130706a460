package libvirt

import (
	"context"
	"errors"
	"fmt"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Create implements hypervisor.Hypervisor.
func (l *Libvirt) Create(ctx context.Context, xml string) error {
	if err := l.boots.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("%w: %w", hypervisor.ErrUnavailable, err)
	}
	defer l.boots.Release(1)
	_, err := ask(ctx, l, func(c *connection) (virt.Domain, error) { return c.DomainCreateXML(xml, virt.DomainStartPaused) })
	return err
}

// State implements hypervisor.Hypervisor.
func (l *Libvirt) State(ctx context.Context, uuid string) (hypervisor.State, error) {
	return askDomain(ctx, l, uuid, (*connection).state)
}

func (c *connection) state(domain virt.Domain) (hypervisor.State, error) {
	code, reason, err := c.DomainGetState(domain, 0)
	state := hypervisor.State{Paused: virt.DomainState(code) == virt.DomainPaused}
	if !state.Paused {
		return state, err
	}
	switch virt.DomainPausedReason(reason) {
	case virt.DomainPausedUser:
		state.Held = "through libvirt"
	case virt.DomainPausedIoerror:
		state.Held = "by an error of its storage"
	case virt.DomainPausedWatchdog, virt.DomainPausedCrashed:
		state.Held = "after a crash"
	default:
	}
	return state, err
}

// XML implements hypervisor.Hypervisor.
func (l *Libvirt) XML(ctx context.Context, uuid string) (string, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (string, error) { return c.DomainGetXMLDesc(domain, 0) })
}

func (l *Libvirt) act(ctx context.Context, uuid string, action func(*connection, virt.Domain) error) error {
	_, err := askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (struct{}, error) { return struct{}{}, action(c, domain) })
	return err
}

// LimitMemory implements hypervisor.Hypervisor.
func (l *Libvirt) LimitMemory(ctx context.Context, uuid string, limit int64) error {
	kiB := virt.TypedParam{Field: virt.DomainMemoryHardLimit, Value: *virt.NewTypedParamValueUllong(uint64(limit >> 10))}
	return l.act(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainSetMemoryParameters(domain, []virt.TypedParam{kiB}, uint32(virt.DomainAffectLive))
	})
}

// Resume implements hypervisor.Hypervisor. A domain that runs already is left to.
func (l *Libvirt) Resume(ctx context.Context, uuid string) error {
	return l.act(ctx, uuid, func(c *connection, domain virt.Domain) error {
		if state, err := c.state(domain); err != nil || !state.Paused {
			return err
		}
		return c.DomainResume(domain)
	})
}

// Shutdown implements hypervisor.Hypervisor.
func (l *Libvirt) Shutdown(ctx context.Context, uuid string) error {
	return l.act(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainShutdownFlags(domain, virt.DomainShutdownAcpiPowerBtn)
	})
}

// Destroy implements hypervisor.Hypervisor.
func (l *Libvirt) Destroy(ctx context.Context, uuid string) error {
	return l.act(ctx, uuid, func(c *connection, domain virt.Domain) error { return c.DomainDestroy(domain) })
}

// AbortMigration implements hypervisor.Hypervisor.
func (l *Libvirt) AbortMigration(ctx context.Context, uuid string) error {
	return l.act(ctx, uuid, func(c *connection, domain virt.Domain) error {
		job, _, err := c.DomainGetJobStats(domain, 0)
		if err != nil || virt.DomainJobType(job) == virt.DomainJobNone {
			return err
		}
		return c.DomainAbortJob(domain)
	})
}

// ForeignMemory implements hypervisor.Hypervisor.
func (l *Libvirt) ForeignMemory(ctx context.Context) (int64, error) {
	return ask(ctx, l, func(c *connection) (total int64, err error) {
		domains, _, err := c.ConnectListAllDomains(1, virt.ConnectListDomainsActive)
		for _, domain := range domains {
			_, unmarked := c.DomainGetMetadata(domain, int32(virt.DomainMetadataElement), virt.OptString{hypervisor.MarkNamespace}, virt.DomainAffectLive)
			if answer, ok := errors.AsType[virt.Error](unmarked); ok && answer.Code == uint32(virt.ErrNoDomainMetadata) {
				kiB, _ := c.DomainGetMaxMemory(domain) // one that has just ended has none
				total += int64(kiB) << 10
			}
		}
		return total, err
	})
}
