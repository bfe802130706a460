package libvirt

import (
	"context"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Resize implements hypervisor.Drives.
func (l *Libvirt) Resize(ctx context.Context, uuid, target string, size uint64) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainBlockResize(domain, target, size, virt.DomainBlockResizeBytes)
	})
}

// Plug implements hypervisor.Drives and hypervisor.Devices.
func (l *Libvirt) Plug(ctx context.Context, uuid, device string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainAttachDeviceFlags(domain, device, uint32(virt.DomainDeviceModifyLive))
	})
}

// Unplug implements hypervisor.Drives.
func (l *Libvirt) Unplug(ctx context.Context, uuid, device string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainDetachDeviceFlags(domain, device, uint32(virt.DomainDeviceModifyLive))
	})
}

// ChangeDisc implements hypervisor.Drives.
func (l *Libvirt) ChangeDisc(ctx context.Context, uuid, device string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainUpdateDeviceFlags(domain, device, virt.DomainDeviceModifyLive|virt.DomainDeviceModifyForce)
	})
}

// Snapshot implements hypervisor.Drives.
func (l *Libvirt) Snapshot(ctx context.Context, uuid, snapshot string) error {
	const flags = virt.DomainSnapshotCreateDiskOnly | virt.DomainSnapshotCreateAtomic | virt.DomainSnapshotCreateReuseExt |
		virt.DomainSnapshotCreateNoMetadata
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		_, err := c.DomainSnapshotCreateXML(domain, snapshot, uint32(flags))
		return err
	})
}

// Copy implements hypervisor.Drives.
func (l *Libvirt) Copy(ctx context.Context, uuid, target, into string, shallow bool, bandwidth uint64) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		flags := virt.DomainBlockCopyReuseExt | virt.DomainBlockCopyTransientJob
		if shallow {
			flags |= virt.DomainBlockCopyShallow
		}
		if version, _ := c.ConnectGetLibVersion(); version >= mirrorsSynchronously { // if this call fails, so does the next
			flags |= virt.DomainBlockCopySynchronousWrites
		}
		limit := virt.TypedParam{Field: virt.DomainBlockCopyBandwidth, Value: *virt.NewTypedParamValueUllong(bandwidth)}
		return c.DomainBlockCopy(domain, target, into, []virt.TypedParam{limit}, flags)
	})
}

// Commit implements hypervisor.Drives. The file above goes on naming its base by a relative path.
func (l *Libvirt) Commit(ctx context.Context, uuid, target, above, top, base string, bandwidth uint64) error {
	if err := liftDenials(rulesFileOf(uuid), above, base); err != nil {
		return err
	}
	flags, from := virt.DomainBlockCommitRelative, virt.OptString{top}
	if above == "" {
		flags, from = virt.DomainBlockCommitActive, nil
	}
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainBlockCommit(domain, target, virt.OptString{base}, from, bandwidth, flags|virt.DomainBlockCommitBandwidthBytes)
	})
}

// BlockJob implements hypervisor.Drives.
func (l *Libvirt) BlockJob(ctx context.Context, uuid, target string) (hypervisor.Job, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (hypervisor.Job, error) {
		found, _, _, done, total, err := c.DomainGetBlockJobInfo(domain, target, 0)
		return hypervisor.Job{Running: found > 0, Done: done, Total: total}, err
	})
}

// LimitJob implements hypervisor.Drives.
func (l *Libvirt) LimitJob(ctx context.Context, uuid, target string, bandwidth uint64) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainBlockJobSetSpeed(domain, target, bandwidth, virt.DomainBlockJobSpeedBandwidthBytes)
	})
}

// Pivot implements hypervisor.Drives.
func (l *Libvirt) Pivot(ctx context.Context, uuid, target string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainBlockJobAbort(domain, target, virt.DomainBlockJobAbortPivot)
	})
}

// AbortJob implements hypervisor.Drives.
func (l *Libvirt) AbortJob(ctx context.Context, uuid, target string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error { return c.DomainBlockJobAbort(domain, target, 0) })
}
