package vm

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// PauseWait is how long the cluster waits for someone else's pause to end. A backup tool pauses a guest for seconds.
	PauseWait = time.Minute
	// The wait after a failed migration doubles, so that a passing fault does not use up every attempt.
	firstRetryWait = 5 * time.Second
	lastRetryWait  = time.Minute
)

// OnHold reports whether the cluster has to wait before it migrates a VM unasked, after a pause or a failed migration.
func OnHold(t *txn.Turn, vm *droverv1.VirtualMachine) bool {
	until := vm.GetStatus().GetHoldTime()
	return until != nil && t.Now().Before(until.AsTime())
}

func pausedByOthers(vm *droverv1.VirtualMachine) bool {
	return object.Condition(vm, Paused) != nil && !vm.GetStatus().GetPauseOrdered()
}

// AwaitsResume reports whether someone else has just paused a VM and may be about to resume it. Until then, the cluster
// neither migrates nor stops it.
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

// HoldAfterFailure makes a VM wait before its next automatic migration.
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
