package control

import (
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/rehearsal"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Report applies everything that a host's agent has reported. catalog defines the CPU models that the report refers to.
// Applying a report twice changes nothing, so if it is unfinished because the turn became full, the caller gives the
// same report to the next turn.
func Report(t *txn.Turn, host string, report *nodev1.Report, catalog *droverv1.CPUCatalog) (unfinished bool, err error) {
	before := t.State().Host(host)
	report = state.AtLevel(report, t.State().Level())
	if before != nil && before.Status().GetJournalId() != report.GetHost().GetJournalId() {
		if err := vmctl.GiveUpForgottenOperations(t, host); err != nil {
			return false, err
		}
	}
	if err := t.Decide(func(d *txn.Draft) error { hostctl.UpdateFromReport(d, host, report, catalog); return nil }); err != nil {
		return false, err
	}
	ready := report.GetHost().GetPhase() == hostctl.Ready
	if !ready {
		unfinished, err = t.EachStep(hostctl.MarkVMsUnknown(t, host))
		if err != nil {
			return false, err
		}
	}

	// Hand-overs come first, because they decide which host owns a VM. The agent reads them from its journal, so they
	// are valid even while its libvirt is down.
	var steps []func(*txn.Draft)
	for m := range t.State().MigrationsOn(host) {
		for _, seen := range report.GetHandovers() {
			if name := m.GetMetadata().GetName(); seen.GetId() == m.GetMetadata().GetUid() {
				steps = append(steps, func(d *txn.Draft) { migration.ObserveHandover(d, d.State().Migration(name), host, seen) })
			}
		}
	}
	steps = append(steps, migration.ObserveWatches(t.State(), host, report.GetWatches())...)
	if left, err := t.EachStep(steps); err != nil || left || !ready {
		return unfinished || left, err
	}

	if left, err := rehearsal.Observe(t, host, report.GetRehearsals()); err != nil || left {
		return left, err
	}

	if t.State().Host(host).Status().GetSurvey() != nil {
		return restore.TakeInventory(t, host, report.GetInventory())
	}

	observations := map[string]*nodev1.Observation{}
	for _, seen := range report.GetVms() {
		observations[seen.GetUid()] = seen
	}
	steps = nil
	for vm := range t.State().VMsOn(host) {
		if seen := observations[vm.GetMetadata().GetUid()]; seen != nil {
			steps = append(steps, func(d *txn.Draft) { vmctl.Observe(d, vm, seen) })
		}
	}
	for vm := range t.State().WorkingOn(host) {
		if seen := observations[vm.GetMetadata().GetUid()]; seen != nil {
			steps = append(steps, func(d *txn.Draft) { vmctl.ObserveWork(d, vm, seen) })
		}
	}
	return t.EachStep(append(steps, restore.JudgeStrays(t, host, before, report)...))
}
