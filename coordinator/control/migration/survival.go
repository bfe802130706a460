package migration

import (
	"cmp"
	"slices"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The outcomes of a watch, by shorter names.
const (
	Watching        = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_WATCHING
	Survived        = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_SURVIVED
	SurvivalUnknown = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_UNKNOWN
	WasReset        = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_RESET
	Died            = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_DIED
)

// watchTimeout is how long a leader waits for the result of a watch, which takes its target 15 s at most.
const watchTimeout = time.Minute

// IsWatched reports whether a migration's target will watch the guest once it has arrived.
func IsWatched(s *state.State, m *droverv1.Migration) bool {
	target := s.Host(m.GetStatus().GetTarget())
	return !m.GetStatus().GetCold() && s.Level() >= version.Operations && target != nil && target.Level() >= version.Operations
}

// beginWatch notes that a target has had a running guest, and so owes its word on whether that lived.
func beginWatch(d *txn.Draft, m *droverv1.Migration) {
	if IsWatched(d.State(), m) {
		m.Status.Survival = &droverv1.Survival{Outcome: Watching}
	}
}

// WatchOrders returns the watches whose results a host owes.
func WatchOrders(s *state.State, host string) (orders []*nodev1.WatchOrder) {
	for m := range s.WatchesOn(host) {
		orders = append(orders, &nodev1.WatchOrder{Id: m.GetMetadata().GetUid()})
	}
	return orders
}

// ObserveWatches returns the steps that record a host's results.
func ObserveWatches(s *state.State, host string, results []*nodev1.WatchResult) (steps []func(*txn.Draft)) {
	for m := range s.WatchesOn(host) {
		i := slices.IndexFunc(results, func(r *nodev1.WatchResult) bool { return r.GetId() == m.GetMetadata().GetUid() })
		if i < 0 {
			continue
		}
		seen := results[i].GetSurvival()
		survival := &droverv1.Survival{Outcome: seen.GetOutcome(), Message: txn.Clip(seen.GetMessage()), Watched: seen.GetWatched()}
		if !slices.Contains([]droverv1.SurvivalOutcome{Survived, WasReset, Died}, survival.GetOutcome()) {
			survival.Outcome = SurvivalUnknown
		}
		steps = append(steps, func(d *txn.Draft) {
			recordSurvival(d, txn.Edit(d, d.State().Migration(m.GetMetadata().GetName())), survival)
		})
	}
	return steps
}

// ExpireWatches ends the watches of which nothing more will be heard.
func ExpireWatches(t *txn.Turn) error {
	var steps []func(*txn.Draft)
	for m := range t.State().Watches() {
		if why := whyWatchIsLost(t, m); why != "" {
			survival := &droverv1.Survival{Outcome: SurvivalUnknown, Message: why}
			steps = append(steps, func(d *txn.Draft) {
				recordSurvival(d, txn.Edit(d, d.State().Migration(m.GetMetadata().GetName())), survival)
			})
		}
	}
	return t.UntilFull(steps)
}

func whyWatchIsLost(t *txn.Turn, m *droverv1.Migration) string {
	status := m.GetStatus()
	target := t.State().Host(status.GetTarget())
	began := cmp.Or(status.GetArrivalTime(), status.GetEndTime()).AsTime()
	// A new leader waits afresh, because the target may have had nobody to tell.
	waited := min(t.Now().Sub(began), t.Now().Sub(t.State().Term().GetStartTime().AsTime()))
	switch {
	case target == nil || target.Fenced():
		return status.GetTarget() + " was fenced or deleted during the watch"
	case waited >= watchTimeout:
		return status.GetTarget() + " did not say what it saw"
	default:
		return ""
	}
}

// recordSurvival stores the final outcome of a watch. m is the draft's copy. The VM may have moved on or been deleted by now.
func recordSurvival(d *txn.Draft, m *droverv1.Migration, s *droverv1.Survival) {
	status := m.GetStatus()
	status.Survival = s
	vm := d.State().VMWithUID(status.GetVmUid())
	if outcome := s.GetOutcome(); vm != nil && (outcome == Died || outcome == WasReset) {
		d.Warn(vm, spelling.Of(outcome)+"AfterMigration", "just after its migration from %s to %s, %s",
			status.GetSource(), status.GetTarget(), s.GetMessage())
	}
	closePairIfFatal(d, m)
}
