package migration

import (
	"cmp"
	"fmt"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// awaitVerdict deals with a migration that neither host has decided.
func awaitVerdict(d *txn.Draft, m *droverv1.Migration) {
	status, name := m.GetStatus(), m.GetMetadata().GetName()
	source, target := status.GetSource(), status.GetTarget()
	if !d.HostReady(source) || !d.HostReady(target) {
		vmctl.AbortMigration(m, abortNotReady)
	} else if !status.GetPostCopy() && d.Now().After(status.GetDeadline().AsTime()) {
		vmctl.AbortMigration(m, AbortDeadline)
	}
	switch targetFenced := d.State().Host(target).Fenced(); {
	case needsOperator(d.State(), m) && targetFenced:
		markUnresolved(d, m, fmt.Sprintf("%s was fenced before it said whether the guest ran there, so either host may have the current disks. "+
			"Power %[1]s on, and this settles by itself. "+
			"To start from the disks on %s, without what the guest may have written since, run drover resolve %s --on %[2]s",
			target, source, name))
	case needsOperator(d.State(), m):
		markUnresolved(d, m, fmt.Sprintf(
			"%s has lost its journal and has no copy, so it cannot tell whether the guest ran there. Look in its /var/log/libvirt/qemu/%s.log. "+
				"If the guest cannot have run, drover resolve %s --on %s resumes it. "+
				"If it may have, drover resolve %[3]s --on %[1]s discards its memory",
			target, m.GetSpec().GetVm(), name, source))
	case d.State().Host(source).Fenced() && (targetFenced || status.GetTargetCannotTell()):
		writeOff(d, m, source+" was fenced, and "+target+" does not have it")
	case TargetWrittenOff(d.State(), m) && (status.GetHandedOver() || !d.HostReady(source)):
		markUnresolved(d, m, fmt.Sprintf("%s has yet to say what became of its copy; %s", source, untilBack(source)))
	case !d.HostReady(source) && !d.HostReady(target):
		markUnresolved(d,
			m, fmt.Sprintf("neither %s nor %s is ready; it settles when either agent is back, or both hosts are fenced", source, target))
	case status.GetHandedOver() && (!status.GetPostCopy() || !d.HostReady(target)):
		markUnresolved(d, m, fmt.Sprintf("the guest is paused on %s until %s says whether it took over; %s", source, target, untilBack(target)))
	}
}

func untilBack(host string) string {
	return "it settles when that agent is back, or after drover fence " + host
}

func markUnresolved(d *txn.Draft, m *droverv1.Migration, message string) {
	if status := m.GetStatus(); status.GetPhase() != Unresolved || status.GetMessage() != message {
		status.Phase, status.Message = Unresolved, message
		d.Warn(vmOf(d, m), "MigrationUnresolved", "%s is unresolved: %s", object.Describe(m), message)
	}
}

// needsOperator reports whether no host will ever give a verdict although one is needed: to know which disks are
// current, or whether the guest may be resumed.
func needsOperator(s *state.State, m *droverv1.Migration) bool {
	status := m.GetStatus()
	sourceFenced, targetFenced := s.Host(status.GetSource()).Fenced(), s.Host(status.GetTarget()).Fenced()
	switch {
	case status.GetVerdict() != Undecided || status.GetResolution() != Undecided || !status.GetHandedOver() && !sourceFenced:
		return false
	case len(status.GetCopiedPools()) > 0:
		return targetFenced || status.GetTargetCannotTell()
	default:
		return status.GetTargetCannotTell() && !sourceFenced && !targetFenced
	}
}

// TargetWrittenOff reports whether the source should stop waiting for the target. The leader does not give the verdict
// itself, because the source may have heard a refusal that the leader has not, and may be running the guest.
func TargetWrittenOff(s *state.State, m *droverv1.Migration) bool {
	switch status := m.GetStatus(); status.GetVerdict() {
	case Undecided:
		return status.GetResolution() != Undecided || s.Host(status.GetTarget()).Fenced() && len(status.GetCopiedPools()) == 0
	default:
		return status.GetVerdict() == Moved && (s.Host(status.GetTarget()).Fenced() || !status.GetTargetOpen())
	}
}

// writeOff ends a migration after which neither host has a copy of the guest that could run.
func writeOff(d *txn.Draft, m *droverv1.Migration, why string) {
	status := m.GetStatus()
	recordVerdict(d, m, cmp.Or(status.GetResolution(), Moved))
	if len(status.GetCopiedPools()) > 0 {
		stale := map[droverv1.Verdict]string{Moved: status.GetSource(), Stayed: status.GetTarget()}[status.GetVerdict()]
		status.Warning = "copies of its disks may be left on " + stale + "; remove them once you have no use for them"
	}
	endAsLost(d, m, "the guest was lost: "+why)
}

// Resolve accepts an operator's verdict on a migration that no host can decide.
func Resolve(t *txn.Turn, request *droverv1.ResolveRequest) (*droverv1.ResolveResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		m, err := txn.EditNamed[*droverv1.Migration](d, request.GetMigration())
		if err != nil {
			return err
		}
		status := m.GetStatus()
		verdict := map[string]droverv1.Verdict{status.GetSource(): Stayed, status.GetTarget(): Moved}[request.GetHost()]
		targetFenced := d.State().Host(status.GetTarget()).Fenced()
		switch {
		case verdict == Undecided:
			return apierror.New(apierror.Invalid, "%s is from %s to %s; name one of those",
				object.Describe(m), status.GetSource(), status.GetTarget())
		case !needsOperator(d.State(), m):
			return apierror.New(apierror.WrongPhase, "%s needs no operator's word: %s",
				object.Describe(m), txn.Join("it is "+spelling.Of(status.GetPhase()), status.GetMessage()))
		case verdict == Moved && targetFenced:
			return apierror.New(apierror.WrongPhase, "cannot settle %s on %s: that is fenced; power it on, and its journal settles this",
				object.Describe(m), request.GetHost())
		}
		d.Warn(vmOf(d, m), "MigrationResolved", "%s is settled on %s, on an operator's word", object.Describe(m), request.GetHost())
		// A guest resumes only if its target is there to say that it has no copy, and it has all of its memory.
		status.Resolution = verdict
		if verdict == Stayed && !targetFenced && !status.GetPostCopy() {
			recordVerdict(d, m, Stayed)
		}
		Advance(d, m)
		return nil
	})
	return &droverv1.ResolveResponse{Migration: t.State().Migration(request.GetMigration())}, err
}
