package migration

import (
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// MoveOf returns a migration of a VM as a move to forecast. It reports false if one of its hosts is gone.
func MoveOf(s *state.State, vm *droverv1.VirtualMachine, m *droverv1.Migration) (forecast.Move, bool) {
	status := m.GetStatus()
	move := forecast.NewMove(s, vm, status.GetSource(), status.GetTarget(), status.GetCopiedPools())
	move.Settings = status.GetSettings()
	return move, vm != nil && move.Source != nil && move.Target != nil
}

// StoreEstimate replaces the forecast that a migration began with by one that had a reading of its guest. It does nothing once the
// outcome is known, as that would be no forecast.
func StoreEstimate(t *txn.Turn, m *droverv1.Migration, estimate *droverv1.Estimate) error {
	return t.Decide(func(d *txn.Draft) error {
		stored := d.State().Migration(m.GetMetadata().GetName())
		if stored.GetMetadata().GetUid() == m.GetMetadata().GetUid() && !object.Ended(stored) && stored.GetStatus().GetVerdict() == Undecided {
			txn.Edit(d, stored).Status.Estimate = estimate
		}
		return nil
	})
}

// StoreReading stores what the moves of a VM with a longest pause are judged by, unless its guest has moved or ended since it was read.
func StoreReading(t *txn.Turn, vm *droverv1.VirtualMachine, reading *droverv1.Reading) error {
	return t.Decide(func(d *txn.Draft) error {
		stored := d.State().VMWithUID(vm.GetMetadata().GetUid())
		if forecast.LimitsPause(stored) && stored.GetStatus().GetHostGeneration() == vm.GetStatus().GetHostGeneration() {
			txn.Edit(d, stored).Status.Reading = proto.CloneOf(reading)
		}
		return nil
	})
}
