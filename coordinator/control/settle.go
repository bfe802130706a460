package control

import (
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/placement"
	"github.com/drover-kvm/drover/coordinator/control/txn"
)

// Settle draws the consequences of the turn so far: it takes evictions and jobs further, and seeks
// hosts for the pending VMs that something has changed for, or for all of them if everything is
// set. It reports whether the turn filled up first, in which case the next should ask for everything.
func Settle(t *txn.Turn, everything bool) (unfinished bool, err error) {
	if t.State().Restoring() {
		return false, nil
	}
	// One decision can open the way for another, as the first VM of a set does for the rest.
	for ; everything || t.Considered < len(t.Changes()); everything = false {
		news := t.Changes()[t.Considered:]
		t.Considered = len(t.Changes())
		if unfinished, err := placement.AdvanceEvictions(t); unfinished || err != nil {
			return unfinished, err
		}
		if unfinished, err := jobctl.Advance(t); unfinished || err != nil {
			return unfinished, err
		}
		var steps []func(*txn.Draft)
		for _, vm := range placement.PendingToRetry(t, news, everything) {
			steps = append(steps, func(d *txn.Draft) { placement.Place(d, vm) })
		}
		if unfinished, err := t.EachStep(steps); unfinished || err != nil {
			return unfinished, err
		}
	}
	return false, nil
}
