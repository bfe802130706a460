package migration

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The phases, verdicts and reasons for an abort, by shorter names.
const (
	Migrating  = droverv1.MigrationPhase_MIGRATION_PHASE_MIGRATING
	Unresolved = droverv1.MigrationPhase_MIGRATION_PHASE_UNRESOLVED
	succeeded  = droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED
	Failed     = droverv1.MigrationPhase_MIGRATION_PHASE_FAILED
	cancelled  = droverv1.MigrationPhase_MIGRATION_PHASE_CANCELLED

	Undecided = droverv1.Verdict_VERDICT_UNSPECIFIED
	Stayed    = droverv1.Verdict_VERDICT_STAYED
	Moved     = droverv1.Verdict_VERDICT_MOVED

	AbortCancelled = droverv1.AbortReason_ABORT_REASON_CANCELLED
	AbortCasualty  = droverv1.AbortReason_ABORT_REASON_CASUALTY
	AbortDeadline  = droverv1.AbortReason_ABORT_REASON_DEADLINE
	abortNotReady  = droverv1.AbortReason_ABORT_REASON_HOST_NOT_READY
)

const (
	// cleanupWait is how long a migration with a known outcome waits for its hosts to clean up, before it ends anyway.
	cleanupWait = 5 * time.Second

	untidy = " has yet to remove its stale copy, which stays paused"
)

// ObserveHandover records how far one end of a migration has come.
func ObserveHandover(d *txn.Draft, stored *droverv1.Migration, host string, seen *nodev1.HandoverStatus) {
	m := txn.Edit(d, stored)
	status := m.GetStatus()
	problem := ""
	if seen.GetError() != "" {
		problem = "on " + host + ": " + txn.Clip(seen.GetError())
	}
	source := host == status.GetSource() && status.GetSourceOpen()
	target := host == status.GetTarget() && status.GetTargetOpen()
	if source && seen.GetProgress() != nil {
		status.Progress = seen.GetProgress()
	}
	if warning := txn.Clip(seen.GetWarning()); target && !strings.Contains(status.GetWarning(), warning) {
		status.Warning = txn.Join(warning, status.GetWarning())
	}
	switch stage := seen.GetStage(); {
	case source && (stage == nodev1.Stage_STAGE_SWITCHING || stage == nodev1.Stage_STAGE_FEEDING), target && stage == nodev1.Stage_STAGE_BOUND:
		status.HandedOver = status.GetHandedOver() || stage == nodev1.Stage_STAGE_FEEDING
		status.PostCopy = true
		if source && status.GetPhase() == Migrating {
			status.Message = problem
		}
	case target && stage == nodev1.Stage_STAGE_PULLING:
		status.PostCopy = true
		recordVerdict(d, m, Moved)
	case source && stage == nodev1.Stage_STAGE_FINISH_ASKED && (problem != "" || status.GetTargetCannotTell()) &&
		status.GetVerdict() == Undecided:
		status.HandedOver = true
	case source && stage == nodev1.Stage_STAGE_KEPT:
		recordVerdict(d, m, Stayed)
		status.SourceOpen, status.Message = false, txn.Join(status.GetMessage(), problem)
	case source && stage == nodev1.Stage_STAGE_RELEASED:
		recordVerdict(d, m, Moved)
		status.SourceOpen, status.Downtime = false, seen.GetDowntime()
		status.Warning = txn.Join(strings.TrimSuffix(strings.TrimSuffix(status.GetWarning(), status.GetSource()+untidy), "; "), problem)
	case source && stage == nodev1.Stage_STAGE_WRITTEN_OFF:
		status.SourceOpen = false
		writeOff(d, m, "nothing more could be learnt from "+status.GetTarget())
	case target && seen.GetCannotTell():
		status.TargetCannotTell = true
	case target && stage == nodev1.Stage_STAGE_REFUSED:
		recordVerdict(d, m, Stayed)
		status.TargetOpen, status.Message = false, withRefusal(status.GetMessage(), problem, seen)
	case target && stage == nodev1.Stage_STAGE_MAY_HAVE_RUN:
		recordVerdict(d, m, Moved)
	case target && stage == nodev1.Stage_STAGE_ARRIVED:
		recordVerdict(d, m, Moved)
		status.TargetOpen, status.ArrivalTime = false, d.Timestamp()
		beginWatch(d, m)
		if problem != "" && !object.Ended(m) {
			status.Message = problem + "; it is paused there, and virsh resume tries again"
			endMigration(d, m, Failed)
		}
	case target && stage == nodev1.Stage_STAGE_LOST:
		status.TargetOpen = false
		recordVerdict(d, m, Moved)
		beginWatch(d, m)
		endAsLost(d, m, txn.Join("the guest was lost after the switch-over", problem))
	}
	Advance(d, m)
}

// withRefusal adds the target's problem to a message. If its QEMU has given the cause, the source saw only the connection break,
// and that is left out.
func withRefusal(message, problem string, seen *nodev1.HandoverStatus) string {
	if seen.GetQemuRefused() {
		return problem
	}
	return txn.Join(message, problem)
}

// recordVerdict records which host has the guest. If it has moved, the VM gets its new host with what was reserved
// there, and the migration takes over the VM's reservation on the source, in the same command.
func recordVerdict(d *txn.Draft, m *droverv1.Migration, verdict droverv1.Verdict) {
	status := m.GetStatus()
	if status.GetVerdict() != Undecided {
		return
	}
	status.Verdict = verdict
	status.VerdictTime = d.Timestamp()
	status.Phase = Migrating
	status.Message = ""
	if verdict != Moved {
		return
	}
	vm := vmOf(d, m)
	for _, copied := range status.GetCopiedPools() {
		vm.Status.Pools = slices.DeleteFunc(vm.Status.Pools, func(p *droverv1.Pool) bool { return p.GetName() == copied.GetName() })
		vm.Status.Pools = append(vm.Status.Pools, copied)
	}
	if !status.GetCold() {
		vm.Status.Reserved, status.Reserved = status.GetReserved(), vm.GetStatus().GetReserved()
		vm.Status.Pinning, status.Pinning = status.GetPinning(), vm.GetStatus().GetPinning()
		vmctl.Arrive(d, vm, status.GetTarget())
	}
}

// vmOf returns the draft's copy of a migration's VM. The VM is sure to exist only until the migration has ended.
func vmOf(d *txn.Draft, m *droverv1.Migration) *droverv1.VirtualMachine {
	return txn.Edit(d, d.State().VM(m.GetSpec().GetVm()))
}

// Advance draws the conclusions from what is known of a migration, its hosts and the time.
func Advance(d *txn.Draft, m *droverv1.Migration) {
	if object.Ended(m) {
		return
	}
	status := m.GetStatus()
	source, target := status.GetSource(), status.GetTarget()
	knownFor := d.Now().Sub(cmp.Or(status.GetArrivalTime(), status.GetVerdictTime()).AsTime())
	cleanedUp := !status.GetSourceOpen() && !status.GetTargetOpen() || knownFor >= cleanupWait

	switch verdict := status.GetVerdict(); {
	case verdict == Undecided:
		awaitVerdict(d, m)
	case verdict == Moved && status.GetTargetOpen() && d.State().Host(target).Fenced():
		endAsLost(d, m, "the guest was lost after the switch-over, as "+target+" was fenced")
	case verdict == Moved && status.GetTargetOpen() && !d.HostReady(target):
		markUnresolved(d, m, fmt.Sprintf("%s took the guest over and has not said that it runs; %s", target, untilBack(target)))
	case verdict == Moved && !status.GetTargetOpen() && cleanedUp:
		status.Message = ""
		if status.GetSourceOpen() {
			status.Warning = txn.Join(status.GetWarning(), source+untidy)
		}
		endMigration(d, m, succeeded)
	case verdict == Stayed && cleanedUp:
		endStayed(d, m)
	}
}

func endStayed(d *txn.Draft, m *droverv1.Migration) {
	status := m.GetStatus()
	if status.GetSourceOpen() && !d.State().Host(status.GetSource()).Fenced() {
		status.Warning = status.GetSource() + " has not answered; if the guest is paused there, it resumes when that agent is back"
	}
	switch status.GetAbort() {
	case AbortCancelled:
		status.Message = "cancelled"
		endMigration(d, m, cancelled)
		return
	case AbortDeadline:
		status.Message = txn.Join("it did not finish by its deadline", status.GetMessage())
	case AbortCasualty:
		status.Message = txn.Join("another guest did not survive a migration between the same stacks", status.GetMessage())
	case abortNotReady:
		status.Message = txn.Join("one of its hosts stopped being ready", status.GetMessage())
	default:
	}
	if status.GetMessage() == "" {
		status.Message = "the hosts gave it up"
	}
	if vm := vmOf(d, m).GetStatus(); d.HostReady(status.GetSource()) && !slices.Contains(vm.GetFailedTargets(), status.GetTarget()) {
		vm.FailedTargets = append(vm.FailedTargets, status.GetTarget())
	}
	if !status.GetCold() {
		vmctl.HoldAfterFailure(d, vmOf(d, m))
	}
	endMigration(d, m, Failed)
}

// endAsLost ends a migration whose guest runs nowhere. The VM leaves its host when that reports it gone, or is fenced.
func endAsLost(d *txn.Draft, m *droverv1.Migration, message string) {
	if !object.Ended(m) {
		m.Status.Message = message
		endMigration(d, m, Failed)
	}
}

func endMigration(d *txn.Draft, m *droverv1.Migration, phase droverv1.MigrationPhase) {
	if object.Ended(m) {
		return
	}
	status, vm := m.GetStatus(), vmOf(d, m)
	status.Phase = phase
	status.EndTime = d.Timestamp()
	vm.Status.Migration = ""
	if status.GetCold() {
		vm.Status.RunningSpec = nil
	}
	if vm.GetStatus().GetEviction().GetReason() == vmctl.ByPreemption {
		vm.Status.Eviction = nil // the VM that wanted its room plans again
	}
	route := fmt.Sprintf("from %s to %s", status.GetSource(), status.GetTarget())
	switch phase {
	case succeeded:
		if status.GetDowntime() != nil {
			route += fmt.Sprintf(", paused for %s", status.GetDowntime().AsDuration())
		}
		d.Note(vm, "Migrated", "%s", strings.TrimSuffix("migrated "+route+"; "+status.GetWarning(), "; "))
	case cancelled:
		d.Note(vm, "MigrationCancelled", "the migration %s was cancelled", route)
	default:
		d.Warn(vm, "MigrationFailed", "the migration %s failed: %s", route, status.GetMessage())
	}
	vmctl.Reconcile(d, vm)
}
