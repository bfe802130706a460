package api

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The moves of a VM with a longest pause are judged by a reading in its status, so that every caller gets the same verdict. Its guest is
// read at readingInterval, and few of those readings reach the log: one must differ much from the stored one, and that must be
// soonestFlip old if the verdict changes, and soonestChange old if it does not.
const (
	readingInterval = 15 * time.Second
	soonestFlip     = 30 * time.Second
	soonestChange   = 10 * time.Minute
)

func wantsReading(vm *droverv1.VirtualMachine) bool {
	return forecast.LimitsPause(vm) && vm.GetStatus().GetPhase() == vmctl.Running && vm.GetStatus().GetMigration() == ""
}

// keepReadings reads the guests of the VMs with a longest pause until ctx ends. unread says that one has yet to have a reading.
func (f *forecaster) keepReadings(ctx context.Context, term *leader.Term, unread <-chan struct{}) {
	ticker := time.NewTicker(readingInterval)
	defer ticker.Stop()
	for all := true; ; {
		s, byHost := f.router.replica.State(), map[string][]*droverv1.VirtualMachine{}
		for vm := range s.VMs() {
			if wantsReading(vm) && (all || vm.GetStatus().GetReading() == nil) && !s.Restoring() {
				byHost[vm.GetStatus().GetHost()] = append(byHost[vm.GetStatus().GetHost()], vm)
			}
		}
		if len(byHost) > 0 {
			history := forecast.Learn(s)
			for uid, reading := range f.readHosts(ctx, s, byHost, longestWatch) {
				if vm := s.VMWithUID(uid); worthStoring(s, history, vm, reading) {
					f.store(ctx, term, func(turn *txn.Turn) error { return migration.StoreReading(turn, vm, reading) })
				}
			}
		}
		select {
		case <-ticker.C:
			all = true
		case <-unread:
			all = false
		case <-ctx.Done():
			return
		}
	}
}

func worthStoring(s *state.State, history *forecast.History, vm *droverv1.VirtualMachine, reading *droverv1.Reading) bool {
	stored := vm.GetStatus().GetReading()
	if reading.GetWritten() == nil || !forecast.Differ(stored, reading) {
		return false
	}
	age := time.Since(stored.GetTime().AsTime())
	return stored == nil || age >= soonestChange || age >= soonestFlip && history.Flips(s, vm, reading)
}

// readAfresh watches a guest for a user's request. If the VM's moves are judged by a reading that no longer holds, it replaces that at
// once, and reports that it did.
func (f *forecaster) readAfresh(ctx context.Context, name, host string) (reading *droverv1.Reading, replaced bool) {
	s := f.router.replica.State()
	vm := s.VM(name)
	if vm == nil {
		return nil, false
	}
	reading = f.router.readGuests(ctx, s, host, longestWatch, vm)[vm.GetMetadata().GetUid()]
	if !wantsReading(vm) || reading.GetWritten() == nil || !forecast.Differ(vm.GetStatus().GetReading(), reading) {
		return reading, false
	}
	f.store(ctx, termOf(ctx), func(turn *txn.Turn) error { return migration.StoreReading(turn, vm, reading) })
	return reading, true
}
