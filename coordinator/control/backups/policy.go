package backups

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	defaultConcurrency = 4
	longestGrace       = 6 * time.Hour
	// The wait after a backup that has failed grows eightfold from firstRetry, and never passes the next time in the schedule.
	firstRetry = 30 * time.Second
	// keptFailures is how many failed backups of a VM a policy keeps the records of.
	keptFailures = 3
)

// coverage is how one policy stands with one VM.
type coverage struct {
	policy *droverv1.BackupPolicy
	vm     *droverv1.VirtualMachine
	// own has the policy's backups of the VM that are not being deleted, newest first.
	own []*droverv1.Backup
	// due is the first time in the schedule since the last backup that succeeded, and period the time from then to the next.
	due    time.Time
	period time.Duration
}

// coverages yields each VM that has disks with each policy that selects it.
func coverages(s *state.State) iter.Seq[coverage] {
	return func(yield func(coverage) bool) {
		for policy := range state.All[*droverv1.BackupPolicy](s) {
			schedule, err := validate.ParseSchedule(policy.GetSpec().GetSchedule())
			selects := selector.New(policy.GetSpec().GetSelector(), selector.Labels{}, nil, nil)
			for vm := range s.VMs() {
				// A VM that has never run has nothing to lose yet.
				if err != nil || len(vm.GetSpec().GetDisks()) == 0 || len(vm.GetStatus().GetVolumes()) == 0 ||
					vm.GetMetadata().GetDeletionTimestamp() != nil || !selects.Matches(selector.LabelsOf(vm)) {
					continue
				}
				if !yield(cover(s, policy, schedule, vm)) {
					return
				}
			}
		}
	}
}

func cover(s *state.State, policy *droverv1.BackupPolicy, next validate.Schedule, vm *droverv1.VirtualMachine) coverage {
	c := coverage{policy: policy, vm: vm}
	times := []time.Time{policy.GetMetadata().GetCreationTimestamp().AsTime(), vm.GetMetadata().GetCreationTimestamp().AsTime()}
	for backup := range s.BackupsOf(vm.GetMetadata().GetUid()) {
		if backup.GetSpec().GetPolicy() != policy.GetMetadata().GetName() || backup.GetMetadata().GetDeletionTimestamp() != nil {
			continue
		}
		c.own = append(c.own, backup)
		if backup.GetStatus().GetPhase() == vmctl.BackupSucceeded {
			times = append(times, backup.GetMetadata().GetCreationTimestamp().AsTime())
		}
	}
	slices.Reverse(c.own)
	c.due = next(slices.MaxFunc(times, time.Time.Compare))
	c.period = next(c.due).Sub(c.due)
	return c
}

// Overdue returns POLICY/VM for each VM whose backup should have succeeded by now.
func Overdue(s *state.State, now time.Time) (names []string) {
	for c := range coverages(s) {
		grace := min(c.period, longestGrace)
		if given := c.policy.GetSpec().GetGrace(); given != nil {
			grace = given.AsDuration()
		}
		if now.After(c.due.Add(grace)) {
			names = append(names, c.policy.GetMetadata().GetName()+"/"+c.vm.GetMetadata().GetName())
		}
	}
	return names
}

// nextTry returns when to begin the VM's next backup.
func (c coverage) nextTry() time.Time {
	failures := slices.IndexFunc(c.own, func(b *droverv1.Backup) bool { return b.GetStatus().GetPhase() != vmctl.BackupFailed })
	if failures < 0 {
		failures = len(c.own)
	}
	if failures == 0 {
		return c.due
	}
	retry := c.own[0].GetStatus().GetEndTime().AsTime().Add(min(firstRetry<<(3*min(failures-1, keptFailures)), c.period))
	return slices.MaxFunc([]time.Time{retry, c.due}, time.Time.Compare)
}

// expired returns the policy's backups of the VM that it no longer keeps, newest first.
func (c coverage) expired(s *state.State) (expired []*droverv1.Backup) {
	whole, failed := 0, 0
	for _, backup := range c.own {
		switch phase := backup.GetStatus().GetPhase(); {
		case phase == vmctl.BackupFailed:
			failed++
			if failed <= keptFailures && whole == 0 {
				continue
			}
		case phase == vmctl.BackupRunning:
			continue
		case whole < int(c.policy.GetSpec().GetKeep()):
			if phase == vmctl.BackupSucceeded {
				whole++
			}
			continue
		}
		needed := slices.ContainsFunc(s.BasedOn(backup), func(other *droverv1.Backup) bool {
			return other.GetMetadata().GetDeletionTimestamp() == nil && !slices.Contains(expired, other)
		})
		if !needed {
			expired = append(expired, backup)
		}
	}
	return expired
}

// Plan is what the policies ask for at one moment.
type Plan struct {
	due     []coverage
	expired []*droverv1.Backup
}

// Empty reports whether there is nothing to do.
func (p Plan) Empty() bool { return len(p.due)+len(p.expired) == 0 }

// NewPlan looks at every VM that a policy selects. That is slow, so call it outside the leader's turn.
func NewPlan(s *state.State, now time.Time) (plan Plan) {
	if s.Restoring() {
		return plan
	}
	var due []coverage
	for c := range coverages(s) {
		if c.policy.GetSpec().GetSuspend() {
			continue
		}
		plan.expired = append(plan.expired, c.expired(s)...)
		if !now.Before(c.nextTry()) && isIdle(s, c.vm) {
			due = append(due, c)
		}
	}
	slices.SortStableFunc(due, func(a, b coverage) int { return a.nextTry().Compare(b.nextTry()) })
	running, busyHosts := map[string]uint32{}, map[string]bool{}
	for backup := range s.OpenBackups() {
		if backup.GetStatus().GetPhase() == vmctl.BackupRunning {
			running[backup.GetSpec().GetPolicy()]++
			busyHosts[backup.GetStatus().GetHost()] = true
		}
	}
	for _, c := range due {
		name, host := c.policy.GetMetadata().GetName(), cmp.Or(c.vm.GetStatus().GetHost(), c.vm.GetStatus().GetLastHost())
		if running[name] < cmp.Or(c.policy.GetSpec().GetMaxConcurrent(), defaultConcurrency) && !busyHosts[host] {
			plan.due, busyHosts[host] = append(plan.due, c), true
			running[name]++
		}
	}
	return plan
}

// isIdle reports whether a backup could begin on a VM without holding anything up. A drain waits for a backup, so none begins
// on a host that one is at work on.
func isIdle(s *state.State, vm *droverv1.VirtualMachine) bool {
	status := vm.GetStatus()
	drain := state.Setting[*droverv1.Drain](s, cmp.Or(status.GetHost(), status.GetLastHost()))
	draining := drain != nil && !object.JobEnded(drain) && drain.GetStatus().GetPhase() != droverv1.JobPhase_JOB_PHASE_BLOCKED
	return vmctl.WorkObstacle(vm) == "" && status.GetPhase() != vmctl.Pending && !draining
}

// Carry begins the backups of a plan and deletes the expired ones, as far as the state still allows. A backup that cannot begin is
// recorded as failed, which gives the reason a place and spaces the tries.
func Carry(t *txn.Turn, plan Plan) (err error) {
	for _, backup := range plan.expired {
		if !t.Full() {
			err = errors.Join(err, edit(t, backup, func(d *txn.Draft, backup *droverv1.Backup) {
				_ = Delete(d, backup) // a backup that has come into use stays until the next plan
			}))
		}
	}
	for _, c := range plan.due {
		name, spec := c.vm.GetMetadata().GetName(), c.policy.GetSpec()
		vm := t.State().VM(name)
		if t.Full() || vm.GetMetadata().GetResourceVersion() != c.vm.GetMetadata().GetResourceVersion() {
			continue
		}
		request := &droverv1.CreateBackupRequest{Vm: name, Pool: spec.GetPool(), Bandwidth: spec.GetBandwidth()}
		if _, refusal := vmctl.CreateBackup(t, request, c.policy.GetMetadata().GetName()); refusal != nil {
			err = errors.Join(err, t.Decide(func(d *txn.Draft) error {
				given := &droverv1.BackupSpec{Pool: spec.GetPool(), Policy: c.policy.GetMetadata().GetName()}
				vmctl.FailBackup(d, vmctl.NewBackup(d, vm, vmctl.DefaultBackupName(d, name), given), apierror.Message(refusal))
				d.Warn(vm, "OperationFailed", "%s", apierror.Message(refusal))
				return nil
			}))
		}
	}
	return err
}
