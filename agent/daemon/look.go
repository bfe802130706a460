package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// conditionInterval is how often a guest with a condition is looked at, as some end without an event.
const conditionInterval = 5 * time.Second

// look reports a guest as it is.
func (w *worker) look(ctx context.Context, vm *nodev1.Assignment, instructed bool) (finding, error) {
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
	if state.Condition == droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_IO_ERROR && !state.Hung && instructed {
		w.resumeIfRoom(ctx, vm)
	}

	f := found(domainRunning, "")
	if state.Paused {
		f.seen.Message = strings.TrimSpace("the guest is paused " + state.Held)
	}
	if f.seen.Conditions = conditions; len(conditions) > 0 {
		f.wait = conditionInterval
	} else if slices.ContainsFunc(w.life.needs.GetFiles(), canChange) {
		f.wait = refreshInterval
	}
	return f, nil
}

// review returns the conditions of a domain that exists, and journals its drives. It removes any
// definition, from which libvirt could start the guest a second time.
func (w *worker) review(ctx context.Context, vm *nodev1.Assignment, state hypervisor.State) ([]*droverv1.Condition, error) {
	w.life.missingSince = time.Time{}
	if err := w.remember(func(r *storev1.GuestRecord) { r.Departure = nil }); err != nil {
		return nil, err
	}
	e, err := w.examine(ctx, vm, state)
	if err != nil || e.drives == nil {
		return e.conditions, cmp.Or(err, w.rememberToo(e.evident))
	}
	w.reviewNeeds(ctx, vm, e.details)
	if e.details.Persistent {
		err := w.hypervisor.Undefine(ctx, w.uid, w.saveDefinition("undefined"))
		w.logger.Warn("removing a persistent definition of its domain", "error", err)
	}
	return e.conditions, w.remember(func(r *storev1.GuestRecord) { r.Drives = e.drives })
}

// rememberToo journals some changes of drives beside those that are known.
func (w *worker) rememberToo(changes []*droverv1.DriveChange) error {
	return w.remember(func(r *storev1.GuestRecord) {
		for _, change := range changes {
			others := slices.DeleteFunc(r.GetDrives().GetChanges(), func(c *droverv1.DriveChange) bool { return c.GetDrive() == change.GetDrive() })
			r.Drives = &nodev1.Drives{Changes: append(others, change)}
		}
	})
}

// examination is what is true of a guest.
type examination struct {
	conditions []*droverv1.Condition
	// drives is nil if they could not be looked at.
	drives *nodev1.Drives
	// evident has the changes that could be told even so.
	evident []*droverv1.DriveChange
	details hypervisor.Details
}

// add joins the message to that of any condition of the same type.
func (e *examination) add(conditionType droverv1.ConditionType, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if i := slices.IndexFunc(e.conditions, func(c *droverv1.Condition) bool { return c.GetType() == conditionType }); i >= 0 {
		e.conditions[i].Message += "; " + message
	} else {
		e.conditions = append(e.conditions, &droverv1.Condition{Type: conditionType, Message: message})
	}
}

// obstacle returns why the guest cannot migrate, or nil.
func (e *examination) obstacle() error {
	if i := slices.IndexFunc(e.conditions, object.BarsMigration); i >= 0 {
		return errors.New(e.conditions[i].GetMessage())
	}
	return nil
}

var stateMessages = map[droverv1.ConditionType]string{
	droverv1.ConditionType_CONDITION_TYPE_PAUSED:             "the guest is paused; drover resume lets it run",
	droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_IO_ERROR: "the guest is paused by an I/O error; if its pool is full it resumes when there is room, and otherwise mend the storage and run drover resume",
	droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT:  "libvirt has paused the guest to save, dump, snapshot or migrate it; see virsh domstate --reason",
	droverv1.ConditionType_CONDITION_TYPE_CRASHED:            "the guest has crashed; run drover reboot --force and drover resume, or stop it",
	droverv1.ConditionType_CONDITION_TYPE_SUSPENDED:          "the guest has suspended itself; drover resume wakes it",
	droverv1.ConditionType_CONDITION_TYPE_SHUTTING_DOWN:      "the guest is shutting down",
}

// examine compares a domain with its VM. It asks nothing more about one that hangs, as from libvirt 11 that would wait.
func (a *agent) examine(ctx context.Context, vm *nodev1.Assignment, state hypervisor.State) (e examination, err error) {
	if state.Condition != 0 {
		e.add(state.Condition, "%s", stateMessages[state.Condition])
	}
	if state.NeedsResume {
		e.add(droverv1.ConditionType_CONDITION_TYPE_NEEDS_RESUME, "it has not been seen to run since its last migration or restore, and its QEMU cannot migrate it again until it has; run drover resume, and then drover pause if it should stay paused")
	}
	if state.Hung {
		e.add(droverv1.ConditionType_CONDITION_TYPE_UNRESPONSIVE, "its QEMU does not answer; look at its storage, or end it with drover stop --force")
		return e, nil
	}
	details, err := a.hypervisor.Details(ctx, vm.GetUid())
	if err != nil {
		return e, err
	}
	e.details = details
	if details.Snapshots > 0 {
		e.add(droverv1.ConditionType_CONDITION_TYPE_SNAPSHOTS, "libvirt keeps %s of it, and would forget that at a move or a stop; see virsh snapshot-list, and snapshot-delete", spelling.Count(details.Snapshots, "snapshot"))
	}
	if details.Checkpoints > 0 {
		e.add(droverv1.ConditionType_CONDITION_TYPE_CHECKPOINTS, "libvirt forgets its %s at a move or a stop, so the next backup may have to be a full one", spelling.Count(details.Checkpoints, "checkpoint"))
	}
	// Comparing looks at files, and storage that hangs must not keep a guest from being stopped.
	compared, err := once(ctx, a, details.XML, func() (examination, error) { return a.compareDevices(vm, details.XML) })
	if errors.Is(err, errPoolHangs) {
		e.evident = evidentChanges(vm, details.XML)
		e.add(droverv1.ConditionType_CONDITION_TYPE_UNRESPONSIVE, "its drives cannot be compared with its volumes, as %v", err)
		return e, nil
	}
	for _, c := range compared.conditions {
		e.add(c.GetType(), "%s", c.GetMessage())
	}
	e.drives = compared.drives
	return e, err
}

// The wait before a guest with a full disk is resumed again doubles up to longestResumeWait, as a
// quota or thin storage can be full while the file system shows room.
const (
	leastRoom         = quantity.MiB
	longestResumeWait = time.Minute
)

// resumeIfRoom resumes a guest that a full disk has paused. QEMU then repeats the write that failed.
func (w *worker) resumeIfRoom(ctx context.Context, vm *nodev1.Assignment) {
	if time.Now().Before(w.life.nextResume) {
		return
	}
	for _, disk := range vm.GetSpec().GetDisks() {
		if pool, err := w.describePool(ctx, disk.GetPool()); err != nil || pool.whole > 0 && pool.free < leastRoom {
			return
		}
	}
	if full, err := w.hypervisor.DisksFull(ctx, w.uid); err != nil || !full {
		return
	}
	if time.Since(w.life.nextResume) > longestResumeWait {
		w.life.resumeWait = 0
	}
	w.life.resumeWait = min(2*w.life.resumeWait+time.Second, longestResumeWait)
	w.life.nextResume = time.Now().Add(w.life.resumeWait)
	err := w.hypervisor.Resume(ctx, w.uid)
	w.logger.Info("resuming, as its disks have room again", "error", err)
}
