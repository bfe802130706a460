package libvirt

import (
	"cmp"
	"context"
	"slices"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// unmarked reports whether a domain lacks a mark of its own. A domain made from a copy of another's XML has a mark with the wrong
// UUID.
func (c *connection) unmarked(domain virt.Domain) bool {
	_, marked := c.readMark(domain)
	return !marked
}

// readMark returns "" and true for a domain whose mark cannot be read.
func (c *connection) readMark(domain virt.Domain) (mark string, marked bool) {
	mark, err := c.DomainGetMetadata(domain, int32(virt.DomainMetadataElement),
		virt.OptString{hypervisor.MarkNamespace}, virt.DomainAffectCurrent)
	if hasCode(err, virt.ErrNoDomainMetadata) {
		return "", false
	}
	return mark, err != nil || strings.Contains(mark, uuid.UUID(domain.UUID).String())
}

// setMark replaces a running domain's mark or, given no element, removes it.
func (c *connection) setMark(domain virt.Domain, element ...string) error {
	return c.DomainSetMetadata(domain, int32(virt.DomainMetadataElement), element, virt.OptString{"drover"},
		virt.OptString{hypervisor.MarkNamespace}, virt.DomainAffectLive)
}

// Foreign implements hypervisor.Hypervisor.
func (l *Libvirt) Foreign(ctx context.Context) ([]hypervisor.ForeignDomain, error) {
	return ask(ctx, l, func(c *connection) (found []hypervisor.ForeignDomain, err error) {
		domains, _, err := c.ConnectListAllDomains(1, 0)
		for _, domain := range slices.DeleteFunc(domains, func(d virt.Domain) bool { return !c.unmarked(d) }) {
			kiB, _ := c.DomainGetMaxMemory(domain) // one that has just ended has none

			found = append(found, hypervisor.ForeignDomain{
				Name: domain.Name, UUID: uuid.UUID(domain.UUID).String(), Running: domain.ID >= 0, Memory: int64(kiB) << 10,
			})
		}
		slices.SortFunc(found, func(a, b hypervisor.ForeignDomain) int { return cmp.Compare(a.Name, b.Name) })
		return found, err
	})
}

// Marked implements hypervisor.Hypervisor. A domain whose mark cannot be read is listed, so that it is not overlooked.
func (l *Libvirt) Marked(ctx context.Context) ([]hypervisor.MarkedDomain, error) {
	return ask(ctx, l, func(c *connection) (found []hypervisor.MarkedDomain, err error) {
		domains, _, err := c.ConnectListAllDomains(1, 0)
		if err != nil {
			return nil, err
		}
		for _, domain := range domains {
			mark, marked := c.readMark(domain)
			if !marked {
				continue
			}
			listed := hypervisor.MarkedDomain{
				Name: domain.Name, UUID: uuid.UUID(domain.UUID).String(), State: droverv1.StrayState_STRAY_STATE_ACTIVE,
				Rehearsal: hypervisor.RehearsalIn(mark),
			}
			switch state, err := c.state(domain); {
			case virt.IsNotFound(err):
				continue
			case err != nil:
				return nil, err
			case domain.ID < 0:
				listed.State = droverv1.StrayState_STRAY_STATE_DEFINED
			case state.PostCopy || state.Condition == droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT:
				listed.State = droverv1.StrayState_STRAY_STATE_IN_TRANSIT
			}
			found = append(found, listed)
		}
		slices.SortFunc(found, func(a, b hypervisor.MarkedDomain) int { return cmp.Compare(a.UUID, b.UUID) })
		return found, nil
	})
}

// Definition implements hypervisor.Hypervisor.
func (l *Libvirt) Definition(ctx context.Context, id string) (string, error) {
	return ask(ctx, l, func(c *connection) (string, error) {
		domain, err := c.lookUpAny(id)
		if err != nil {
			return "", err
		}
		return c.DomainGetXMLDesc(domain, 0)
	})
}

// Mark implements hypervisor.Hypervisor.
func (l *Libvirt) Mark(ctx context.Context, id, mark string) error {
	return l.tellDomain(ctx, id, func(c *connection, domain virt.Domain) error { return c.setMark(domain, mark) })
}
