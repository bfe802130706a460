package control

import (
	"errors"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/hotplug"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/placement"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Settle draws the consequences of the turn so far: it takes evictions, jobs and hot-plugs further, and seeks hosts for the
// pending VMs that a change may have helped. With everything set, as for a new leader, it looks at all of them.
//
// It reports unfinished if work is left in the turn's backlog. The next turn should then follow at once.
func Settle(t *txn.Turn, everything bool) (unfinished bool, err error) {
	if t.State().Restoring() {
		return false, nil
	}
	backlog := t.Backlog()
	if everything {
		requestPasses(backlog)
		placement.Retry(t, txn.RetryAll)
	}
	// One decision can open the way for another, as the first VM of a set does for the rest.
	takeChanges(t)
	for {
		if err := errors.Join(placement.AdvanceEvictions(t), jobctl.Advance(t), hotplug.Advance(t), placement.PlacePending(t)); err != nil {
			return false, err
		}
		if !takeChanges(t) || t.Full() {
			return backlog.Unfinished(), nil
		}
	}
}

func requestPasses(backlog *txn.Backlog) {
	backlog.Evictions.Request()
	backlog.Jobs.Request()
	backlog.HotPlugs.Request()
	backlog.ReviewDue = true
}

// takeChanges adds to the backlog whatever the turn's latest changes call for. It reports whether any of them mattered.
func takeChanges(t *txn.Turn) bool {
	changes := slices.DeleteFunc(slices.Clone(t.TakeChanges()), func(c state.Change) bool { return !c.AffectsPlacement() })
	if slices.ContainsFunc(changes, func(c state.Change) bool { return affectsMoves(t.State(), c) }) {
		requestPasses(t.Backlog())
	}
	placement.NoteChanges(t, changes)
	return len(changes) > 0
}

// affectsMoves reports whether a change could matter to an eviction or a job. A VM that is on no host and is not being
// moved matters only to the disruption budgets that count it.
func affectsMoves(s *state.State, change state.Change) bool {
	if change.Kind != state.KindVM || s.HasBudgets() {
		return true
	}
	return slices.ContainsFunc([]object.Typed{change.Before, change.After}, func(typed object.Typed) bool {
		vm, _ := typed.(*droverv1.VirtualMachine)
		status := vm.GetStatus()
		return status.GetHost() != "" || status.GetNominatedHost() != "" || status.GetEviction() != nil || status.GetRollCall() != 0
	})
}
