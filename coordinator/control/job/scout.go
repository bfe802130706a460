package job

import (
	"fmt"
	"iter"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// migrationsOf yields the latest migration of each step, but not those that a drain has kept from the one before it.
func migrationsOf(d *txn.Draft, job object.Job) iter.Seq[*droverv1.Migration] {
	began := job.GetMetadata().GetCreationTimestamp().AsTime()
	return func(yield func(*droverv1.Migration) bool) {
		for _, step := range job.GetStatus().GetSteps() {
			m := d.State().Migration(step.GetMigration())
			if m != nil && !m.GetMetadata().GetCreationTimestamp().AsTime().Before(began) && !yield(m) {
				return
			}
		}
	}
}

// findScout returns a migration that the rest of a job waits for, or nil. The first guest that a job sends between two stacks goes
// alone and is watched, so that if the move kills it, no second guest has gone.
func findScout(d *txn.Draft, job object.Job) *droverv1.Migration {
	var open []*droverv1.Migration
	proven := map[string]bool{}
	for m := range migrationsOf(d, job) {
		switch status := m.GetStatus(); {
		case status.GetSurvival().GetOutcome() == migration.Watching,
			status.GetPhase() == migration.Migrating && migration.IsWatched(d.State(), m):
			open = append(open, m)
		case status.GetSurvival() != nil:
			proven[migration.PairOf(m)] = true
		}
	}
	for _, m := range open {
		if !proven[migration.PairOf(m)] {
			return m
		}
	}
	return nil
}

// findCasualty says which guest of a job died or was reset just after its migration, or returns "".
func findCasualty(d *txn.Draft, job object.Job) string {
	for m := range migrationsOf(d, job) {
		status := m.GetStatus()
		switch survival := status.GetSurvival(); survival.GetOutcome() {
		case migration.Died:
			return fmt.Sprintf("it was halted, as %s did not survive its migration to %s: %s",
				m.GetSpec().GetVm(), status.GetTarget(), survival.GetMessage())
		case migration.WasReset:
			return fmt.Sprintf("it was halted, as %s was reset just after its migration to %s; if the guest only rebooted, ask again",
				m.GetSpec().GetVm(), status.GetTarget())
		default:
		}
	}
	return ""
}
