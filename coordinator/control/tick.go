package control

import (
	"errors"
	"slices"
)

const keptMigrations = 1000

// Tick acts on silent hosts, on deadlines and on tolerations that have run out, and forgets the oldest migrations.
func (t *Turn) Tick() error {
	if t.state.Restoring() {
		return nil
	}
	if err := errors.Join(t.finishRestore(), t.fenceSilent(), t.evictTainted(), t.endBackoffs(), t.watch()); err != nil {
		return err
	}
	for _, m := range slices.Collect(t.state.ActiveMigrations()) {
		if t.Full() {
			return nil
		}
		if err := t.decide(func(d *draft) error { d.advance(copyOf(d, m)); return nil }); err != nil {
			return err
		}
	}
	if err := t.vacateFenced(); err != nil {
		return err
	}
	if _, err := t.advanceJobs(); err != nil {
		return err
	}
	return t.decide(func(d *draft) error {
		history, n := d.state.History()
		for m := range history {
			if n--; n < keptMigrations {
				break
			}
			d.remove(copyOf(d, m))
		}
		return nil
	})
}
