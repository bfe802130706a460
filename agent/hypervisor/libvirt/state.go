package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// hangTime is how long QEMU may leave a command unanswered before it counts as hung.
const hangTime = 5 * time.Second

// State implements hypervisor.Hypervisor. None of its calls waits for QEMU.
func (l *Libvirt) State(ctx context.Context, uuid string) (hypervisor.State, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (hypervisor.State, error) {
		state, err := c.state(domain)
		if err != nil {
			return state, err
		}
		if !state.Paused {
			l.noteRunning(domain)
		}
		state.Hung = l.hung(c, domain)
		state.NeedsResume = state.Condition == droverv1.ConditionType_CONDITION_TYPE_PAUSED && l.needsResume(c, domain)
		if state.Condition == droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT &&
			!state.PostCopy && !state.Hung && c.restoredPaused(domain) {
			state.Condition, state.NeedsResume = droverv1.ConditionType_CONDITION_TYPE_PAUSED, true
		}
		return state, nil
	})
}

func (c *connection) state(domain virt.Domain) (state hypervisor.State, err error) {
	code, reason, err := c.DomainGetState(domain, 0)
	switch virt.DomainState(code) {
	case virt.DomainPaused:
		state = pausedState(virt.DomainPausedReason(reason))
	case virt.DomainRunning:
		state.Broken = virt.DomainRunningReason(reason) == virt.DomainRunningPostcopyFailed
		state.PostCopy = state.Broken || virt.DomainRunningReason(reason) == virt.DomainRunningPostcopy
	case virt.DomainShutdown, virt.DomainShutoff:
		state.Condition = droverv1.ConditionType_CONDITION_TYPE_SHUTTING_DOWN
	case virt.DomainCrashed:
		state.Condition = droverv1.ConditionType_CONDITION_TYPE_CRASHED
	case virt.DomainPmsuspended:
		state.Condition = droverv1.ConditionType_CONDITION_TYPE_SUSPENDED
	case virt.DomainNostate, virt.DomainBlocked: // QEMU's driver gives neither to a domain that runs
	}
	return state, err
}

// restoredPaused reports whether a restore or a revert has ended and left the guest paused. libvirt
// goes on giving the job as the reason.
func (c *connection) restoredPaused(domain virt.Domain) bool {
	_, reason, err := c.DomainGetState(domain, 0)
	if why := virt.DomainPausedReason(reason); err != nil || why != virt.DomainPausedMigration && why != virt.DomainPausedFromSnapshot {
		return false
	}
	job, _, err := c.DomainGetJobStats(domain, 0)
	return err == nil && virt.DomainJobType(job) == virt.DomainJobNone
}

func pausedState(reason virt.DomainPausedReason) hypervisor.State {
	state := hypervisor.State{Paused: true, Condition: droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT}
	switch reason {
	case virt.DomainPausedPostcopy:
		state.PostCopy = true
	case virt.DomainPausedPostcopyFailed:
		state.PostCopy, state.Broken = true, true
	case virt.DomainPausedUser:
		state.Held, state.Condition = true, droverv1.ConditionType_CONDITION_TYPE_PAUSED
	case virt.DomainPausedIoerror:
		state.Held, state.Condition = true, droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_IO_ERROR
	case virt.DomainPausedWatchdog, virt.DomainPausedCrashed:
		state.Held, state.Condition = true, droverv1.ConditionType_CONDITION_TYPE_CRASHED
	case virt.DomainPausedShuttingDown:
		state.Condition = droverv1.ConditionType_CONDITION_TYPE_SHUTTING_DOWN
	default:
	}
	return state
}

// hung reports whether a domain's QEMU hangs, without sending it anything. A command that QEMU never answers would occupy one of
// libvirtd's few threads for good.
func (l *Libvirt) hung(c *connection, domain virt.Domain) bool {
	control, _, busyMillis, err := c.DomainGetControlInfo(domain, 0)
	if err == nil && virt.DomainControlState(control) == virt.DomainControlOccupied && time.Duration(busyMillis)*time.Millisecond >= hangTime {
		return true
	}
	pid := l.pid(domain)
	if pid == "" {
		return false
	}
	status, _ := os.ReadFile(filepath.Join("/proc", pid, "status")) // one that is gone does not hang
	return bytes.Contains(status, []byte("\nState:\tT"))
}

// pid returns the process ID of a domain's QEMU, or "" if that cannot be read.
func (l *Libvirt) pid(domain virt.Domain) string {
	pid, _ := os.ReadFile(filepath.Join(l.statusDir(), domain.Name+".pid"))
	return strings.TrimSpace(string(pid))
}

// statusDir is where libvirt keeps the process ID and the live XML of each running domain.
func (l *Libvirt) statusDir() string {
	return filepath.Join(filepath.Dir(cmp.Or(l.socket, monolithicSocket)), "qemu")
}

// Details implements hypervisor.Hypervisor.
func (l *Libvirt) Details(ctx context.Context, uuid string) (hypervisor.Details, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (hypervisor.Details, error) {
		live, errLive := c.DomainGetXMLDesc(domain, 0)
		persistent, errPersistent := c.DomainIsPersistent(domain)
		snapshots, errSnapshots := c.DomainSnapshotNum(domain, 0)
		_, checkpoints, errCheckpoints := c.DomainListAllCheckpoints(domain, 0, 0)
		details := hypervisor.Details{XML: live, Persistent: persistent != 0, Snapshots: int(snapshots), Checkpoints: int(checkpoints)}
		var errPortable error
		if strings.Contains(live, "name='vmx-") {
			details.MigratableXML, errPortable = c.DomainGetXMLDesc(domain, virt.DomainXMLMigratable)
		}
		return details, cmp.Or(errLive, errPersistent, errSnapshots, errCheckpoints, errPortable)
	})
}

// DisksFull implements hypervisor.Hypervisor.
func (l *Libvirt) DisksFull(ctx context.Context, uuid string) (bool, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (bool, error) {
		// go-libvirt does not decode the error code of a disk. With a list of one disk, it returns that code in place of the count that
		// follows it.
		failures, code, err := c.DomainGetDiskErrors(domain, 1, 0)
		return len(failures) == 1 && virt.DomainDiskErrorCode(code) == virt.DomainDiskErrorNoSpace, err
	})
}
