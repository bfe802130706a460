package libvirt

import (
	"context"
	"io"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Create implements hypervisor.Hypervisor.
func (l *Libvirt) Create(ctx context.Context, xml string) error {
	release, err := acquireSlot(ctx, l.boots, bootSlotTime)
	if err != nil {
		return err
	}
	defer release()
	_, err = askWithoutDeadline(ctx, l, func(c *connection) (virt.Domain, error) { return c.DomainCreateXML(xml, virt.DomainStartPaused) })
	return err
}

// XML implements hypervisor.Hypervisor.
func (l *Libvirt) XML(ctx context.Context, uuid string) (string, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (string, error) { return c.DomainGetXMLDesc(domain, 0) })
}

// LimitMemory implements hypervisor.Hypervisor.
func (l *Libvirt) LimitMemory(ctx context.Context, uuid string, limit int64) error {
	kiB := virt.TypedParam{Field: virt.DomainMemoryHardLimit, Value: *virt.NewTypedParamValueUllong(uint64(limit >> 10))}
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainSetMemoryParameters(domain, []virt.TypedParam{kiB}, uint32(virt.DomainAffectLive))
	})
}

// Resume implements hypervisor.Hypervisor. It does nothing to a domain that is already running.
func (l *Libvirt) Resume(ctx context.Context, uuid string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		if state, err := c.state(domain); err != nil || !state.Paused {
			return err
		}
		return c.DomainResume(domain)
	})
}

// Pause implements hypervisor.Hypervisor.
func (l *Libvirt) Pause(ctx context.Context, uuid string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error { return c.DomainSuspend(domain) })
}

// Wake implements hypervisor.Hypervisor.
func (l *Libvirt) Wake(ctx context.Context, uuid string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error { return c.DomainPmWakeup(domain, 0) })
}

// Shutdown implements hypervisor.Hypervisor.
func (l *Libvirt) Shutdown(ctx context.Context, uuid string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainShutdownFlags(domain, virt.DomainShutdownAcpiPowerBtn)
	})
}

// Destroy implements hypervisor.Hypervisor.
func (l *Libvirt) Destroy(ctx context.Context, uuid string) error {
	if l.departure(uuid) != nil {
		return hypervisor.ErrNoDomain
	}
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error { return c.DomainDestroy(domain) })
}

// AbortMigration implements hypervisor.Hypervisor.
func (l *Libvirt) AbortMigration(ctx context.Context, uuid string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		job, _, err := c.DomainGetJobStats(domain, 0)
		if err != nil || virt.DomainJobType(job) == virt.DomainJobNone {
			return err
		}
		return c.DomainAbortJob(domain)
	})
}

// Reboot implements hypervisor.Hypervisor.
func (l *Libvirt) Reboot(ctx context.Context, uuid string, force bool) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		if force {
			return c.DomainReset(domain, 0)
		}
		return c.DomainReboot(domain, virt.DomainRebootAcpiPowerBtn)
	})
}

// Console implements hypervisor.Hypervisor. It takes no slot, because it may last for days.
func (l *Libvirt) Console(ctx context.Context, id string, force bool, input io.Reader, output io.Writer) error {
	flags := virt.DomainConsoleSafe
	if force {
		flags |= virt.DomainConsoleForce
	}
	_, err := askWithoutDeadline(ctx, l, func(c *connection) (struct{}, error) {
		domain, err := c.lookUp(id)
		if err == nil {
			err = c.DomainOpenConsoleBidirectional(domain, nil, input, output, uint32(flags))
		}
		return struct{}{}, err
	})
	return err
}

// DiskSize implements hypervisor.Hypervisor.
func (l *Libvirt) DiskSize(ctx context.Context, uuid, target string) (uint64, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (uint64, error) {
		_, capacity, _, err := c.DomainGetBlockInfo(domain, target, 0)
		return capacity, err
	})
}
