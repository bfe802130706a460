package control

import (
	"errors"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/backups"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/placement"
	"github.com/drover-kvm/drover/coordinator/control/rehearsal"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
)

const keptMigrations = 1000

// Tick acts on silent hosts, on deadlines and on tolerations that have run out, and forgets the oldest migrations.
// Settle has to follow it.
func Tick(t *txn.Turn) error {
	if t.State().Restoring() {
		return nil
	}
	err := errors.Join(restore.FinishRestore(t), hostctl.FenceSilent(t), placement.EvictTainted(t), vmctl.EndBackoffs(t), vmctl.CheckTimers(t))
	if err != nil {
		return err
	}
	for _, m := range slices.Collect(t.State().ActiveMigrations()) {
		if t.Full() {
			return nil
		}
		if err := t.Decide(func(d *txn.Draft) error { migration.Advance(d, txn.Edit(d, m)); return nil }); err != nil {
			return err
		}
	}
	if err := errors.Join(migration.ExpireWatches(t), hostctl.VacateFenced(t), rehearsal.Tick(t), backups.FailAbandoned(t)); err != nil {
		return err
	}
	backlog := t.Backlog()
	backlog.Jobs.Request()
	backlog.HotPlugs.Request()
	placement.Retry(t, backlog.Pending.AtTick)
	backlog.Pending.AtTick = txn.RetryNone
	return t.Decide(func(d *txn.Draft) error {
		history, n := d.State().History()
		for m := range history {
			n--
			if n < keptMigrations {
				break
			}
			if m.GetStatus().GetSurvival().GetOutcome() != migration.Watching {
				d.Remove(txn.Edit(d, m))
			}
		}
		return nil
	})
}
