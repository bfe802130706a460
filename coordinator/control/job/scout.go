package job

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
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

// findScout returns a migration that the rest of a job waits for, or nil. The first guest that any job sends between two stacks goes
// alone and is watched, so that if the move kills it, no second guest has gone.
func findScout(d *txn.Draft, job object.Job) *droverv1.Migration {
	steps := job.GetStatus().GetSteps()
	if !slices.ContainsFunc(steps, func(step *droverv1.Step) bool { return step.GetPhase() == waiting }) {
		return nil
	}
	scouts := map[string]*droverv1.Migration{} // by the pairs that the job uses, and that are not known to be proven
	for _, step := range steps {
		source, target := d.State().Host(step.GetSource()), d.State().Host(step.GetTarget())
		if step.GetAction() == migrate && !isOver(step) && source != nil && target != nil {
			scouts[state.PairName(source.StackID, target.StackID)] = nil
		}
	}
	own := slices.Collect(migrationsOf(d, job))
	for _, m := range own {
		scouts[migration.PairOf(m)] = nil
	}
	for m := range evidence(d, job, own) {
		pair := migration.PairOf(m)
		if scout, used := scouts[pair]; proves(m) {
			delete(scouts, pair)
		} else if used && scout == nil && awaitsWatch(d.State(), m) {
			scouts[pair] = m
		}
		if len(scouts) == 0 {
			break
		}
	}
	for _, pair := range slices.Sorted(maps.Keys(scouts)) {
		if scouts[pair] != nil {
			return scouts[pair]
		}
	}
	return nil
}

// evidence yields the migrations that may tell a job whether guests survive: its own, those of the other jobs, and any whose watch has
// overlapped with it. A job ends before the watch of its last guest does, so the jobs alone would not have them all.
func evidence(d *txn.Draft, job object.Job, own []*droverv1.Migration) iter.Seq[*droverv1.Migration] {
	return func(yield func(*droverv1.Migration) bool) {
		sources := []iter.Seq[*droverv1.Migration]{slices.Values(own), d.State().Watches(), watchedDuring(d, job)}
		for other := range d.State().ActiveJobs() {
			sources = append(sources, migrationsOf(d, other))
		}
		for _, migrations := range sources {
			for m := range migrations {
				d.Spend(scanWork)
				if !yield(m) {
					return
				}
			}
		}
	}
}

// watchedDuring yields the migrations that are over, and whose watch has ended since a job began.
func watchedDuring(d *txn.Draft, job object.Job) iter.Seq[*droverv1.Migration] {
	began := job.GetMetadata().GetCreationTimestamp().AsTime()
	return func(yield func(*droverv1.Migration) bool) {
		past, count := d.State().History()
		d.Spend(count)
		for m := range past {
			status := m.GetStatus()
			if status.GetArrivalTime().AsTime().Add(status.GetSurvival().GetWatched().AsDuration()).After(began) && !yield(m) {
				return
			}
		}
	}
}

// scanWork is what it costs to look at one migration for a scout. See txn.Turn.Spend.
const scanWork = 5

func awaitsWatch(s *state.State, m *droverv1.Migration) bool {
	status := m.GetStatus()
	return status.GetSurvival().GetOutcome() == migration.Watching || status.GetPhase() == migration.Migrating && migration.IsWatched(s, m)
}

// quietWatch is how long a guest must have run without a mishap, if it gave no sign of life, for others to follow it.
const quietWatch = 10 * time.Second

// proves reports whether other guests may follow a migration's. One that stayed paused, or whose watch was lost, has shown nothing.
func proves(m *droverv1.Migration) bool {
	survival := m.GetStatus().GetSurvival()
	return survival.GetOutcome() == migration.Survived ||
		survival.GetOutcome() == migration.SurvivalUnknown && survival.GetWatched().AsDuration() >= quietWatch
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
