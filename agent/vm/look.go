package vm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// conditionInterval is how often a worker looks at a guest that has a condition, because some conditions end without an event.
const conditionInterval = 5 * time.Second

// holdReasons completes the message of a paused guest, which is all that a leader of the first release can show.
var holdReasons = map[droverv1.ConditionType]string{
	paused:          "through libvirt",
	pausedByIOError: "by an error of its storage",
	crashed:         "after a crash",
}

// look reports on a guest that should be running.
func (w *worker) look(ctx context.Context, vm *nodev1.Assignment, mayRun bool) (finding, error) {
	state, err := w.hypervisor.State(ctx, w.uid)
	var conditions []*droverv1.Condition
	if err == nil {
		conditions, err = w.review(ctx, vm, state)
	}
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return w.gone(ctx, vm)
	} else if err != nil {
		return finding{}, err
	}
	// Other work than a backup may be switching a drive over, and relies on the pause.
	switching := vm.GetWork() != nil && vm.GetOperation().GetAction().GetBackUp() == nil
	if state.Condition == pausedByIOError && !state.Hung && mayRun && !switching {
		w.resumeIfRoom(ctx, vm)
	}

	f := found(domainRunning, "")
	switch {
	case state.Paused && len(conditions) == 0:
		return finding{seen: f.seen, wait: retryInterval}, nil // work on its disks has paused it for a moment
	case state.Held:
		f.seen.Message = "the guest is paused " + holdReasons[state.Condition]
	case state.Paused:
		f.seen.Message = "the guest is paused"
	}
	if state.Paused {
		err = w.remember(func(r *storev1.GuestRecord) { r.ClockBehind = true })
	} else {
		err = w.followAgent(vm, w.current.agentListens)
	}
	frozen, errFrozen := w.thawCondition(vm)
	if err := errors.Join(err, errFrozen); err != nil {
		return finding{}, err
	}
	f.seen.Conditions = slices.Concat(conditions, frozen)
	errTPM := w.followTPM(ctx, vm)
	switch {
	case errTPM != nil:
		w.logger.Warn("cannot save the state of its TPM; will try again", "error", errTPM)
		f.seen.Message, f.wait = cmp.Or(f.seen.GetMessage(), "the state of its TPM cannot be saved to its pool"), conditionInterval
	case len(f.seen.GetConditions()) > 0:
		f.wait = conditionInterval
	case w.current.needsOutdated:
		f.wait = host.RefreshInterval
	default:
		f.pollFiles = slices.ContainsFunc(w.set.filesOf(vm), storage.GuestFile.CanChange)
	}
	return f, nil
}

// review returns the conditions of a domain that exists, and journals its drives. It also removes any persistent definition, from
// which libvirt could start the guest a second time.
func (w *worker) review(ctx context.Context, vm *nodev1.Assignment, state hypervisor.State) ([]*droverv1.Condition, error) {
	w.current.missingSince = time.Time{}
	if err := w.remember(func(r *storev1.GuestRecord) { r.Departure = nil }); err != nil {
		return nil, err
	}
	if vm.GetWork() != nil {
		return w.reviewDuringWork(state), nil
	}
	e, err := w.Examine(ctx, vm, state)
	w.current.agentListens = domain.AgentListens(e.Details.XML)
	lost := w.current.record.GetDrives().GetLostSnapshots()
	if e.drives.GetLayered() {
		lost = slices.Concat(lost, w.followMerges(ctx, vm, e.Details.XML))
	}
	if len(e.drives.GetChanges()) > 0 && e.drives.GetLayered() {
		e, err = w.Examine(ctx, vm, state)
	}
	if err != nil || e.drives == nil {
		return e.conditions, cmp.Or(err, w.addDriveChanges(e.evidentChanges))
	}
	e.drives.LostSnapshots = lost
	w.updateNeeds(ctx, vm, e.Details)
	if e.Details.Persistent {
		err := w.hypervisor.Undefine(ctx, w.uid, w.saveDefinition("undefined"))
		w.logger.Warn("removing a persistent definition of its domain", "error", err)
	}
	return e.conditions, w.remember(func(r *storev1.GuestRecord) { r.Drives = e.drives })
}

// addDriveChanges journals some changed drives, and keeps what is known about the others.
func (w *worker) addDriveChanges(changes []*droverv1.DriveChange) error {
	return w.remember(func(r *storev1.GuestRecord) {
		for _, change := range changes {
			sameDrive := func(c *droverv1.DriveChange) bool { return c.GetDrive() == change.GetDrive() }
			others := slices.DeleteFunc(r.GetDrives().GetChanges(), sameDrive)
			r.Drives = &nodev1.Drives{Changes: append(others, change)}
		}
	})
}

// The wait between attempts to resume a guest with a full disk doubles up to longestResumeWait. A quota or thin storage can be
// full while the file system shows free space.
const (
	leastRoom         = quantity.MiB
	longestResumeWait = time.Minute
)

// resumeIfRoom resumes a guest that a full disk has paused. QEMU then repeats the write that failed.
func (w *worker) resumeIfRoom(ctx context.Context, vm *nodev1.Assignment) {
	if time.Now().Before(w.current.nextResume) {
		return
	}
	for _, disk := range vm.GetSpec().GetDisks() {
		if pool, err := w.store.Probe(ctx, disk.GetPool()); err != nil || pool.TotalSpace > 0 && pool.FreeSpace < leastRoom {
			return
		}
	}
	if full, err := w.hypervisor.DisksFull(ctx, w.uid); err != nil || !full {
		return
	}
	if time.Since(w.current.nextResume) > longestResumeWait {
		w.current.resumeWait = 0
	}
	w.current.resumeWait = min(2*w.current.resumeWait+time.Second, longestResumeWait)
	w.current.nextResume = time.Now().Add(w.current.resumeWait)
	err := w.hypervisor.Resume(ctx, w.uid)
	w.logger.Info("resuming, as its disks have room again", "error", err)
}
