package libvirt

import (
	"cmp"
	"context"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Examine implements hypervisor.Hypervisor. The saved XML includes passwords, because a display would otherwise lose its password
// at the next boot. It is in migratable form, which leaves out what this libvirt adds by itself and an older one would refuse.
func (l *Libvirt) Examine(ctx context.Context, name string) (*hypervisor.Examined, error) {
	return ask(ctx, l, func(c *connection) (*hypervisor.Examined, error) {
		domain, err := c.DomainLookupByName(name)
		if err != nil || domain.ID < 0 {
			return new(hypervisor.Examined), err
		}
		live, errLive := c.DomainGetXMLDesc(domain, 0)
		saved, errSaved := c.DomainGetXMLDesc(domain, virt.DomainXMLInactive|virt.DomainXMLSecure|virt.DomainXMLMigratable)
		autostart, errAutostart := c.DomainGetAutostart(domain)
		snapshots, errSnapshots := c.DomainSnapshotNum(domain, 0)
		return &hypervisor.Examined{Live: live, Saved: saved, Autostart: autostart != 0, Snapshots: int(snapshots)},
			cmp.Or(errLive, errSaved, errAutostart, errSnapshots)
	})
}

// Claim implements hypervisor.Hypervisor. It also undefines a domain that has stopped in the meantime, which libvirt could
// otherwise start while it runs elsewhere.
func (l *Libvirt) Claim(ctx context.Context, id, mark string, save func(string) error) error {
	return l.tell(ctx, func(c *connection) error {
		domain, err := c.lookUpAny(id)
		if err == nil {
			err = c.undefine(domain, save)
		}
		if err == nil && domain.ID >= 0 {
			err = c.setMark(domain, mark)
		}
		return err
	})
}

// Undefine implements hypervisor.Hypervisor.
func (l *Libvirt) Undefine(ctx context.Context, id string, save func(string) error) error {
	return l.tellDomain(ctx, id, func(c *connection, domain virt.Domain) error { return c.undefine(domain, save) })
}

func (c *connection) undefine(domain virt.Domain, save func(string) error) error {
	if persistent, err := c.DomainIsPersistent(domain); err != nil || persistent == 0 {
		return err
	}
	definition, err := c.DomainGetXMLDesc(domain, virt.DomainXMLInactive|virt.DomainXMLSecure)
	if err != nil {
		return err
	}
	if err := save(definition); err != nil {
		return virt.Error{Message: "save its definition: " + err.Error()}
	}
	return c.DomainUndefineFlags(domain, virt.DomainUndefineKeepNvram)
}

// Disown implements hypervisor.Hypervisor.
func (l *Libvirt) Disown(ctx context.Context, id, definition string, autostart bool) error {
	return l.tell(ctx, func(c *connection) error {
		domain, err := c.DomainDefineXML(definition)
		if err == nil && autostart {
			err = c.DomainSetAutostart(domain, 1)
		}
		if running, missing := c.lookUp(id); err == nil && missing == nil {
			err = c.setMark(running)
		}
		return err
	})
}
