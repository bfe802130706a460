package libvirt

import (
	"context"
	"fmt"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/gauge"
	"github.com/drover-kvm/drover/agent/hypervisor"
)

// HostCounters implements hypervisor.Hypervisor.
func (*Libvirt) HostCounters() (hypervisor.HostCounters, error) { return gauge.Machine() }

// GuestCounters implements hypervisor.Hypervisor. Only the disks' counters come from QEMU, and only while it has nothing else to do,
// so that a reading never holds up a migration or waits behind a guest that hangs.
func (l *Libvirt) GuestCounters(ctx context.Context, uuid string) (hypervisor.GuestCounters, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (counters hypervisor.GuestCounters, err error) {
		pid, err := l.process(domain)
		if err == nil {
			counters, err = gauge.QEMU(pid)
		}
		if err != nil {
			return counters, virt.Error{Message: err.Error()}
		}
		records, err := c.ConnectGetAllDomainStats([]virt.Domain{domain}, uint32(virt.DomainStatsInterface), 0)
		if err != nil {
			return counters, err
		}
		for _, record := range records {
			for i := range stat(record.Params, "net.count") {
				counters.NetworkIn += stat(record.Params, fmt.Sprintf("net.%d.rx.bytes", i))
				counters.NetworkOut += stat(record.Params, fmt.Sprintf("net.%d.tx.bytes", i))
			}
		}
		control, _, _, err := c.DomainGetControlInfo(domain, 0)
		if err != nil || virt.DomainControlState(control) != virt.DomainControlOk || l.hung(c, domain) {
			return counters, err
		}
		// This older call sums the disks and, unlike the newer ones, does not have QEMU look at their files.
		if _, read, _, written, _, err := c.DomainBlockStats(domain, ""); err == nil {
			counters.Disks = &hypervisor.DiskCounters{Read: uint64(max(read, 0)), Written: uint64(max(written, 0))}
		}
		return counters, nil
	})
}
