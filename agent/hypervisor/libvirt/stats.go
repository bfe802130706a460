package libvirt

import (
	"context"
	"errors"
	"slices"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/converge"
)

// stat returns 0 for a statistic that is not there.
func stat(stats []virt.TypedParam, name string) uint64 {
	i := slices.IndexFunc(stats, func(p virt.TypedParam) bool { return p.Field == name })
	if i < 0 {
		return 0
	}
	switch value := stats[i].Value.I.(type) {
	case uint64:
		return value
	case uint32:
		return uint64(value)
	case int64:
		return uint64(max(value, 0))
	case int32:
		return uint64(max(value, 0))
	default:
		return 0
	}
}

// Sample implements hypervisor.Hypervisor.
func (l *Libvirt) Sample(ctx context.Context, uuid string) (converge.Sample, error) {
	return askDomain(ctx, l, uuid, (*connection).sample)
}

func (c *connection) sample(domain virt.Domain) (converge.Sample, error) {
	_, stats, err := c.DomainGetJobStats(domain, 0)
	counters := func(total, remaining, sent string) converge.Bytes {
		return converge.Bytes{Total: stat(stats, total), Remaining: stat(stats, remaining), Sent: stat(stats, sent)}
	}
	return converge.Sample{
		Memory:    counters(virt.DomainJobMemoryTotal, virt.DomainJobMemoryRemaining, virt.DomainJobMemoryProcessed),
		Disk:      counters(virt.DomainJobDiskTotal, virt.DomainJobDiskRemaining, virt.DomainJobDiskProcessed),
		Pass:      stat(stats, virt.DomainJobMemoryIteration),
		DirtyRate: stat(stats, virt.DomainJobMemoryDirtyRate) * stat(stats, virt.DomainJobMemoryPageSize),
		Throttle:  uint32(stat(stats, virt.DomainJobAutoConvergeThrottle)),
	}, err
}

// DirtyRate implements hypervisor.Hypervisor. QEMU takes it from a sample of the guest's pages.
func (l *Libvirt) DirtyRate(ctx context.Context, uuid string) (uint64, error) {
	const poll, polls = 200 * time.Millisecond, 20
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (uint64, error) {
		if err := c.DomainStartDirtyRateCalc(domain, 1, 0); err != nil {
			return 0, err
		}
		time.Sleep(time.Second) // before that, libvirt may still return the previous measurement
		for range polls {
			time.Sleep(poll)
			records, err := c.ConnectGetAllDomainStats([]virt.Domain{domain}, uint32(virt.DomainStatsDirtyrate), 0)
			if err != nil {
				return 0, err
			}
			if len(records) == 1 && stat(records[0].Params, virt.DomainStatsDirtyrateCalcStatus) == uint64(virt.DomainDirtyrateMeasured) {
				return stat(records[0].Params, virt.DomainStatsDirtyrateMegabytesPerSecond) << 20, nil
			}
		}
		return 0, errors.New("QEMU has not finished measuring how fast the guest writes to its memory; try again")
	})
}
