package libvirt

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// BeginBackup implements hypervisor.Drives.
func (l *Libvirt) BeginBackup(ctx context.Context, uuid, backup, checkpoint string) error {
	var optional virt.OptString
	if checkpoint != "" {
		optional = virt.OptString{checkpoint}
	}
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		// Reading the statistics of the last job drops them, so that they cannot be taken for this one's.
		_, _, _ = c.DomainGetJobStats(domain, virt.DomainJobStatsCompleted)
		return c.DomainBackupBegin(domain, backup, optional, virt.DomainBackupBeginReuseExternal)
	})
}

// Backup implements hypervisor.Drives.
func (l *Libvirt) Backup(ctx context.Context, uuid string) (hypervisor.Job, error) {
	type answer struct {
		kind  virt.DomainJobType
		stats []virt.TypedParam
	}
	got, err := askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (answer, error) {
		kind, stats, err := c.DomainGetJobStats(domain, 0)
		if err == nil && virt.DomainJobType(kind) == virt.DomainJobNone {
			kind, stats, err = c.DomainGetJobStats(domain, virt.DomainJobStatsCompleted|virt.DomainJobStatsKeepCompleted)
		}
		return answer{virt.DomainJobType(kind), stats}, err
	})
	job := hypervisor.Job{Done: stat(got.stats, virt.DomainJobDiskProcessed), Total: stat(got.stats, virt.DomainJobDiskTotal)}
	switch {
	case err != nil:
		return job, err
	case stat(got.stats, virt.DomainJobOperationStr) != uint64(virt.DomainJobOperationStrBackup):
		// Another client has read the result, or libvirtd has restarted. Unknown is not yes.
		return job, fmt.Errorf("%w: it no longer knows how the backup has ended", hypervisor.ErrUnavailable)
	case got.kind == virt.DomainJobCompleted:
		return job, nil
	case got.kind == virt.DomainJobCancelled:
		return job, errors.New("the job was aborted through libvirt")
	case got.kind == virt.DomainJobFailed:
		return job, fmt.Errorf("QEMU could not write the backup: %s", errorMessage(got.stats))
	default:
		job.Running = true
		return job, nil
	}
}

func errorMessage(stats []virt.TypedParam) string {
	for _, param := range stats {
		if message, isText := param.Value.I.(string); isText && param.Field == virt.DomainJobErrmsg {
			return message
		}
	}
	return "see the domain's log"
}

// AbortBackup implements hypervisor.Drives. It returns once the job has let go of its files.
func (l *Libvirt) AbortBackup(ctx context.Context, uuid, containing string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		for aborted := false; ; aborted = true {
			backup, err := c.DomainBackupGetXMLDesc(domain, 0)
			if hasCode(err, virt.ErrNoDomainBackup) || err == nil && !strings.Contains(backup, containing) {
				return nil
			} else if err != nil {
				return err
			}
			if !aborted {
				_ = c.DomainAbortJob(domain) // it fails if the job has just ended
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
}

func hasCode(err error, code virt.ErrorNumber) bool {
	answer, answered := errors.AsType[virt.Error](err)
	return answered && answer.Code == uint32(code)
}

// DefineCheckpoint implements hypervisor.Drives.
func (l *Libvirt) DefineCheckpoint(ctx context.Context, uuid, checkpoint string, check bool) error {
	flags := virt.DomainCheckpointCreateRedefine
	if check {
		flags |= virt.DomainCheckpointCreateRedefineValidate
	}
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		_, err := c.DomainCheckpointCreateXML(domain, checkpoint, uint32(flags))
		return err
	})
}

// ForgetCheckpoint implements hypervisor.Drives.
func (l *Libvirt) ForgetCheckpoint(ctx context.Context, uuid, name string, bitmaps bool) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		checkpoint, err := c.DomainCheckpointLookupByName(domain, name, 0)
		if hasCode(err, virt.ErrNoDomainCheckpoint) {
			return nil
		}
		// libvirt refuses to delete bitmaps that are not there, and then keeps its record.
		if err != nil || bitmaps && c.DomainCheckpointDelete(checkpoint, 0) == nil {
			return err
		}
		return c.DomainCheckpointDelete(checkpoint, virt.DomainCheckpointDeleteMetadataOnly)
	})
}
