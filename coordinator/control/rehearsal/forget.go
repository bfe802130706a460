package rehearsal

import (
	"slices"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// hostFaultTime is how long a fault of particular hosts is held against them. Drover cannot see it being mended, as it can an upgrade.
	hostFaultTime = time.Hour
	// keptRehearsals bounds the state. The oldest verdicts go first.
	keptRehearsals = 5000
)

// hasLapsed reports whether a rehearsal that has ended says nothing any more. What it has shown of two stacks never lapses: it
// applies again if a host returns to one of them.
func hasLapsed(t *txn.Turn, r *droverv1.Rehearsal) bool {
	status := r.GetStatus()
	if status.GetPhase() == passed || status.GetFault() == droverv1.Fault_FAULT_STACKS {
		return false
	}
	ended := status.GetEndTime().AsTime()
	if t.Now().Sub(ended) >= hostFaultTime {
		return true
	}
	rebooted := func(host string) bool { return t.State().Host(host).Status().GetRebootTime().AsTime().After(ended) }
	return status.GetPhase() == failed &&
		(!hasSameStacks(t.State(), r) || rebooted(r.GetSpec().GetSource()) || rebooted(r.GetSpec().GetTarget()))
}

// forgetOutdated removes the earlier rehearsals that a new verdict has replaced.
func forgetOutdated(d *txn.Draft, latest *droverv1.Rehearsal) {
	var kept []*droverv1.Rehearsal
	for r := range state.All[*droverv1.Rehearsal](d.State()) {
		switch {
		case !object.RehearsalEnded(r):
		case replaces(latest, r):
			d.Remove(txn.Edit(d, r))
		default:
			kept = append(kept, r)
		}
	}
	if len(kept) >= keptRehearsals {
		d.Remove(txn.Edit(d, slices.MinFunc(kept, func(a, b *droverv1.Rehearsal) int {
			return a.GetStatus().GetEndTime().AsTime().Compare(b.GetStatus().GetEndTime().AsTime())
		})))
	}
}

// replaces reports whether a rehearsal has tried again what an earlier one between the same hosts gave a verdict on.
// One that fails early has not reached the later steps, and leaves the verdicts on those as they are.
func replaces(latest, earlier *droverv1.Rehearsal) bool {
	now, then := latest.GetStatus(), earlier.GetStatus()
	sameHosts := latest.GetSpec().GetSource() == earlier.GetSpec().GetSource() && latest.GetSpec().GetTarget() == earlier.GetSpec().GetTarget()
	sameStacks := now.GetSourceStack().GetId() == then.GetSourceStack().GetId() &&
		now.GetTargetStack().GetId() == then.GetTargetStack().GetId()
	if !sameHosts || !sameStacks || !state.HasVerdict(earlier) {
		return false
	}
	crossed := now.GetPhase() == passed || now.GetFault() == droverv1.Fault_FAULT_STACKS
	switch sameHardware := now.GetHardware() == then.GetHardware(); then.GetFault() {
	case droverv1.Fault_FAULT_GUEST:
		return !latest.GetSpec().GetCanaryOnly() && now.GetVmUid() == then.GetVmUid()
	case droverv1.Fault_FAULT_LINK:
		return crossed || now.GetFault() == droverv1.Fault_FAULT_LINK
	case droverv1.Fault_FAULT_HOSTS:
		return sameHardware && (crossed || now.GetFault() == droverv1.Fault_FAULT_HOSTS)
	default:
		return sameHardware && crossed
	}
}
