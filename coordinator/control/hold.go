package control

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/pkg/object"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// pauseWait is how long the end of someone else's pause is waited for. A backup's is over in seconds.
	pauseWait = time.Minute
	// The wait after a failed migration doubles, so that a passing fault does not use up every attempt.
	firstRetryWait = 5 * time.Second
	lastRetryWait  = time.Minute
)

// held reports whether the cluster should not yet begin to migrate a VM of its own accord.
func (t *Turn) held(vm *droverv1.VirtualMachine) bool {
	until := vm.GetStatus().GetHoldTime()
	return until != nil && t.now.Before(until.AsTime())
}

func pausedByOthers(vm *droverv1.VirtualMachine) bool {
	return object.Condition(vm, paused) != nil && !object.OrdersPause(vm.GetStatus().GetPowerRequest())
}

// awaitsResume reports whether a VM should be neither migrated nor stopped yet, as whoever has paused it may be about to resume it.
func (t *Turn) awaitsResume(vm *droverv1.VirtualMachine) bool {
	return pausedByOthers(vm) && t.held(vm)
}

func (d *draft) holdForPause(vm *droverv1.VirtualMachine, wasPaused bool) {
	switch status := vm.GetStatus(); {
	case pausedByOthers(vm) == wasPaused:
	case !wasPaused:
		status.HoldTime = timestamppb.New(d.now.Add(pauseWait))
	case status.GetFailedMigrations() == 0:
		status.HoldTime = nil
	default:
		status.HoldTime = timestamppb.New(d.now.Add(retryWait(status.GetFailedMigrations())))
	}
}

func (d *draft) holdAfterFailure(vm *droverv1.VirtualMachine) {
	status := vm.GetStatus()
	status.FailedMigrations++
	if until := d.now.Add(retryWait(status.GetFailedMigrations())); until.After(status.GetHoldTime().AsTime()) {
		status.HoldTime = timestamppb.New(until)
	}
}

func retryWait(failures uint32) time.Duration {
	return min(firstRetryWait<<min(failures-1, 8), lastRetryWait)
}
