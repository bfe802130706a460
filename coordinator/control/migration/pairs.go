package migration

import (
	"fmt"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const resetMemory = time.Hour

// closePairIfFatal acts on the outcome of a watch. One reset may be the guest's own reboot. A second in a row, of another guest
// between the same stacks and within resetMemory, is taken for a crash.
func closePairIfFatal(d *txn.Draft, m *droverv1.Migration) {
	switch survival := m.GetStatus().GetSurvival(); survival.GetOutcome() {
	case Died:
		closePair(d, m, survival.GetMessage())
	case WasReset:
		last := lastWatched(d.State(), PairOf(m))
		recent := d.Now().Sub(last.GetStatus().GetVerdictTime().AsTime()) < resetMemory
		if recent && last.GetStatus().GetSurvival().GetOutcome() == WasReset && last.GetStatus().GetVmUid() != m.GetStatus().GetVmUid() {
			closePair(d, m, "it was reset, as "+last.GetSpec().GetVm()+" was after the migration before it")
		}
	default:
	}
}

// lastWatched returns the latest migration between a pair of stacks whose guest was seen to survive or not, or nil.
func lastWatched(s *state.State, pair string) (last *droverv1.Migration) {
	for m := range state.All[*droverv1.Migration](s) {
		outcome := m.GetStatus().GetSurvival().GetOutcome()
		conclusive := outcome == Survived || outcome == WasReset || outcome == Died
		if conclusive && PairOf(m) == pair && m.GetStatus().GetVerdictTime().AsTime().After(last.GetStatus().GetVerdictTime().AsTime()) {
			last = m
		}
	}
	return last
}

// closePair bars migrations between the stacks of one whose guest did not survive, and aborts those under way. what says what
// became of the guest.
func closePair(d *txn.Draft, m *droverv1.Migration, what string) {
	status := m.GetStatus()
	name := PairOf(m)
	if status.GetSourceStack() == nil || d.Find(state.KindClosedPair, name) != nil {
		return
	}
	pair := &droverv1.ClosedPair{Metadata: d.NewMeta(name), Spec: &droverv1.ClosedPairSpec{
		SourceStack: status.GetSourceStack(), TargetStack: status.GetTargetStack(), Migration: m.GetMetadata().GetName(),
		Message: txn.Clip(fmt.Sprintf("%s did not survive its migration from %s to %s: %s",
			m.GetSpec().GetVm(), status.GetSource(), status.GetTarget(), what)),
	}}
	d.Create(pair)
	for other := range d.State().ActiveMigrations() {
		if PairOf(other) == name && !other.GetStatus().GetCold() {
			vmctl.AbortMigration(txn.Edit(d, other), AbortCasualty)
		}
	}
	d.Warn(pair, "PairClosed", "no guest migrates from the stack of %s to that of %s until drover reopen %s, as %s",
		status.GetSource(), status.GetTarget(), name, pair.GetSpec().GetMessage())
}

// PairOf names the pair of stacks of a migration.
func PairOf(m *droverv1.Migration) string {
	return state.PairName(state.StackID(m.GetStatus().GetSourceStack().GetId()), state.StackID(m.GetStatus().GetTargetStack().GetId()))
}

// Reopen lets guests migrate between a closed pair of stacks again.
func Reopen(t *txn.Turn, request *droverv1.ReopenRequest) (*droverv1.ReopenResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		pair, err := txn.EditNamed[*droverv1.ClosedPair](d, request.GetPair())
		if err == nil {
			d.Note(pair, "PairReopened", "guests may migrate between its stacks again")
			d.Remove(pair)
		}
		return err
	})
	return new(droverv1.ReopenResponse), err
}
