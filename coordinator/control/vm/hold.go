package vm

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// PauseWait is how long the end of someone else's pause is waited for. A backup's is over in seconds.
	PauseWait = time.Minute
	// The wait after a failed migration doubles, so that a passing fault does not use up every attempt.
	firstRetryWait = 5 * time.Second
	lastRetryWait  = time.Minute
)

// OnHold reports whether the cluster should not yet begin to migrate a VM of its own accord.
func OnHold(t *txn.Turn, vm *droverv1.VirtualMachine) bool {
	until := vm.GetStatus().GetHoldTime()
	return until != nil && t.Now().Before(until.AsTime())
}

func pausedByOthers(vm *droverv1.VirtualMachine) bool {
	return object.Condition(vm, Paused) != nil && !vm.GetStatus().GetPauseOrdered()
}

// AwaitsResume reports whether a VM should be neither migrated nor stopped yet, as whoever has paused it may be about to resume it.
func AwaitsResume(t *txn.Turn, vm *droverv1.VirtualMachine) bool {
	return pausedByOthers(vm) && OnHold(t, vm)
}

func holdForPause(d *txn.Draft, vm *droverv1.VirtualMachine, wasPaused bool) {
	switch status := vm.GetStatus(); {
	case pausedByOthers(vm) == wasPaused:
	case !wasPaused:
		status.HoldTime = timestamppb.New(d.Now().Add(PauseWait))
	case status.GetFailedMigrations() == 0:
		status.HoldTime = nil
	default:
		status.HoldTime = timestamppb.New(d.Now().Add(retryWait(status.GetFailedMigrations())))
	}
}

func HoldAfterFailure(d *txn.Draft, vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	status.FailedMigrations++
	if until := d.Now().Add(retryWait(status.GetFailedMigrations())); until.After(status.GetHoldTime().AsTime()) {
		status.HoldTime = timestamppb.New(until)
	}
}

func retryWait(failures uint32) time.Duration {
	return min(firstRetryWait<<min(failures-1, 8), lastRetryWait)
}
