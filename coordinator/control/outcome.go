package control

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	migrating          = droverv1.MigrationPhase_MIGRATION_PHASE_MIGRATING
	unresolved         = droverv1.MigrationPhase_MIGRATION_PHASE_UNRESOLVED
	migrationSucceeded = droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED
	migrationFailed    = droverv1.MigrationPhase_MIGRATION_PHASE_FAILED
	migrationCancelled = droverv1.MigrationPhase_MIGRATION_PHASE_CANCELLED

	undecided = droverv1.Verdict_VERDICT_UNSPECIFIED
	stayed    = droverv1.Verdict_VERDICT_STAYED
	moved     = droverv1.Verdict_VERDICT_MOVED

	abortCancelled = droverv1.AbortReason_ABORT_REASON_CANCELLED
	abortDeadline  = droverv1.AbortReason_ABORT_REASON_DEADLINE
	abortNotReady  = droverv1.AbortReason_ABORT_REASON_HOST_NOT_READY
)

const (
	// tidyTime is how long after its verdict, or the guest's arrival, a migration waits for a host that only has to tidy up.
	tidyTime = 5 * time.Second

	untidy = " has yet to remove its stale copy, which stays paused"
)

// abort tells both hosts to give up. Which of them has the guest is still for them to say.
func abort(m *droverv1.Migration, why droverv1.AbortReason) {
	if status := m.GetStatus(); status.GetVerdict() == undecided && status.GetAbort() == 0 {
		status.Abort = why
	}
}

// observeHandover takes in how far one end of a migration has come.
func (d *draft) observeHandover(stored *droverv1.Migration, host string, seen *nodev1.HandoverStatus) {
	m := copyOf(d, stored)
	status := m.GetStatus()
	problem := ""
	if seen.GetError() != "" {
		problem = "on " + host + ": " + clip(seen.GetError())
	}
	source, target := host == status.GetSource() && status.GetSourceOpen(), host == status.GetTarget() && status.GetTargetOpen()
	if source && seen.GetProgress() != nil {
		status.Progress = seen.GetProgress()
	}
	if warning := clip(seen.GetWarning()); target && !strings.Contains(status.GetWarning(), warning) {
		status.Warning = also(warning, status.GetWarning())
	}
	switch stage := seen.GetStage(); {
	case source && (stage == nodev1.Stage_STAGE_SWITCHING || stage == nodev1.Stage_STAGE_FEEDING), target && stage == nodev1.Stage_STAGE_BOUND:
		status.HandedOver = status.GetHandedOver() || stage == nodev1.Stage_STAGE_FEEDING
		if status.PostCopy = true; source && status.GetPhase() == migrating {
			status.Message = problem
		}
	case target && stage == nodev1.Stage_STAGE_PULLING:
		status.PostCopy = true
		d.recordVerdict(m, moved)
	case source && stage == nodev1.Stage_STAGE_FINISH_ASKED && (problem != "" || status.GetTargetCannotTell()) && status.GetVerdict() == undecided:
		status.HandedOver = true
	case source && stage == nodev1.Stage_STAGE_KEPT:
		d.recordVerdict(m, stayed)
		status.SourceOpen, status.Message = false, also(status.GetMessage(), problem)
	case source && stage == nodev1.Stage_STAGE_RELEASED:
		d.recordVerdict(m, moved)
		status.SourceOpen, status.Downtime = false, seen.GetDowntime()
		status.Warning = also(strings.TrimSuffix(strings.TrimSuffix(status.GetWarning(), status.GetSource()+untidy), "; "), problem)
	case source && stage == nodev1.Stage_STAGE_WRITTEN_OFF:
		status.SourceOpen = false
		d.writeOff(m, "nothing more could be learnt from "+status.GetTarget())
	case target && seen.GetCannotTell():
		status.TargetCannotTell = true
	case target && stage == nodev1.Stage_STAGE_REFUSED:
		d.recordVerdict(m, stayed)
		status.TargetOpen, status.Message = false, also(status.GetMessage(), problem)
	case target && stage == nodev1.Stage_STAGE_MAY_HAVE_RUN:
		d.recordVerdict(m, moved)
	case target && stage == nodev1.Stage_STAGE_ARRIVED:
		d.recordVerdict(m, moved)
		if status.TargetOpen, status.ArrivalTime = false, d.timestamp(); problem != "" && !object.Ended(m) {
			status.Message = problem + "; it is paused there, and virsh resume tries again"
			d.end(m, migrationFailed)
		}
	case target && stage == nodev1.Stage_STAGE_LOST:
		status.TargetOpen = false
		d.recordVerdict(m, moved)
		d.lose(m, also("the guest was lost after the switch-over", problem))
	}
	d.advance(m)
}

func also(message, more string) string {
	if message == "" || more == "" {
		return message + more
	}
	return message + "; " + more
}

// recordVerdict is where a VM changes hands. Its reservation and the migration's trade places in
// the same command.
func (d *draft) recordVerdict(m *droverv1.Migration, verdict droverv1.Verdict) {
	status := m.GetStatus()
	if status.GetVerdict() != undecided {
		return
	}
	status.Verdict, status.VerdictTime, status.Phase, status.Message = verdict, d.timestamp(), migrating, ""
	if verdict != moved {
		return
	}
	vm := d.vmOf(m)
	for _, copied := range status.GetCopiedPools() {
		vm.Status.Pools = append(slices.DeleteFunc(vm.Status.Pools, func(p *droverv1.Pool) bool { return p.GetName() == copied.GetName() }), copied)
	}
	if !status.GetCold() {
		d.arrive(vm, status.GetTarget())
	}
}

// arrive gives a running VM to another host.
func (d *draft) arrive(vm *droverv1.VirtualMachine, host string) {
	status := vm.GetStatus()
	status.Host, status.HostGeneration, status.ArrivalTime, status.Eviction = host, status.GetHostGeneration()+1, d.timestamp(), nil
	status.FailedTargets, status.FailedMigrations, status.HoldTime, status.Followed = nil, 0, nil, false
	if regainSight(vm); !d.ready(host) {
		loseSight(vm)
	}
}

// vmOf may be used until a migration has ended, as its VM is neither stopped nor removed before.
func (d *draft) vmOf(m *droverv1.Migration) *droverv1.VirtualMachine {
	return copyOf(d, d.state.VM(m.GetSpec().GetVm()))
}

func (d *draft) ready(host string) bool { return d.state.Host(host).Ready() }

// advance draws the conclusions from what is known of a migration, its hosts and the time.
func (d *draft) advance(m *droverv1.Migration) {
	if object.Ended(m) {
		return
	}
	status := m.GetStatus()
	source, target := status.GetSource(), status.GetTarget()
	tidy := !status.GetSourceOpen() && !status.GetTargetOpen() || d.now.Sub(cmp.Or(status.GetArrivalTime(), status.GetVerdictTime()).AsTime()) >= tidyTime

	switch verdict := status.GetVerdict(); {
	case verdict == undecided:
		d.awaitVerdict(m)
	case verdict == moved && status.GetTargetOpen() && d.state.Host(target).Fenced():
		d.lose(m, "the guest was lost after the switch-over, as "+target+" was fenced")
	case verdict == moved && status.GetTargetOpen() && !d.ready(target):
		d.markUnresolved(m, fmt.Sprintf("%s took the guest over and has not said that it runs; %s", target, untilBack(target)))
	case verdict == moved && !status.GetTargetOpen() && tidy:
		if status.Message = ""; status.GetSourceOpen() {
			status.Warning = also(status.GetWarning(), source+untidy)
		}
		d.end(m, migrationSucceeded)
	case verdict == stayed && tidy:
		d.endStayed(m)
	}
}

func (d *draft) endStayed(m *droverv1.Migration) {
	status := m.GetStatus()
	if status.GetSourceOpen() && !d.state.Host(status.GetSource()).Fenced() {
		status.Warning = status.GetSource() + " has not answered; if the guest is paused there, it resumes when that agent is back"
	}
	switch status.GetAbort() {
	case abortCancelled:
		status.Message = "cancelled"
		d.end(m, migrationCancelled)
		return
	case abortDeadline:
		status.Message = also("it did not finish by its deadline", status.GetMessage())
	case abortNotReady:
		status.Message = also("one of its hosts stopped being ready", status.GetMessage())
	default:
	}
	if status.GetMessage() == "" {
		status.Message = "the hosts gave it up"
	}
	if vm := d.vmOf(m).GetStatus(); d.ready(status.GetSource()) && !slices.Contains(vm.GetFailedTargets(), status.GetTarget()) {
		vm.FailedTargets = append(vm.FailedTargets, status.GetTarget())
	}
	if !status.GetCold() {
		d.holdAfterFailure(d.vmOf(m))
	}
	d.end(m, migrationFailed)
}

// lose ends a migration whose guest runs nowhere. The VM's host, or its fence, then gives the VM up.
func (d *draft) lose(m *droverv1.Migration, message string) {
	if !object.Ended(m) {
		m.Status.Message = message
		d.end(m, migrationFailed)
	}
}

func (d *draft) end(m *droverv1.Migration, phase droverv1.MigrationPhase) {
	if object.Ended(m) {
		return
	}
	status, vm := m.GetStatus(), d.vmOf(m)
	if status.Phase, status.EndTime, vm.Status.Migration = phase, d.timestamp(), ""; status.GetCold() {
		vm.Status.RunningSpec = nil
	}
	if vm.GetStatus().GetEviction().GetReason() == byPreemption {
		vm.Status.Eviction = nil // the VM that wanted its room plans again
	}
	route := fmt.Sprintf("from %s to %s", status.GetSource(), status.GetTarget())
	switch phase {
	case migrationSucceeded:
		if status.GetDowntime() != nil {
			route += fmt.Sprintf(", paused for %s", status.GetDowntime().AsDuration())
		}
		d.note(vm, "Migrated", "%s", strings.TrimSuffix("migrated "+route+"; "+status.GetWarning(), "; "))
	case migrationCancelled:
		d.note(vm, "MigrationCancelled", "the migration %s was cancelled", route)
	default:
		d.warn(vm, "MigrationFailed", "the migration %s failed: %s", route, status.GetMessage())
	}
	d.steer(vm)
}
