package vm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// buttonInterval is how often the power button is pressed again, because a guest that is still booting ignores it.
	buttonInterval = 2 * time.Second
	// qemuTimeout is how long QEMU may take over a simple command.
	qemuTimeout = 15 * time.Second
)

// awaitsHost reports whether an assignment has a request that has not ended.
func awaitsHost(vm *nodev1.Assignment) bool {
	return vm.GetPowerRequest() != nil && !vm.GetPowerRequest().GetEnded()
}

// serveRequest carries out a request at most once: it is journalled as of unknown outcome before it is begun.
func (w *worker) serveRequest(ctx context.Context, vm *nodev1.Assignment, mayRun bool) error {
	request := vm.GetPowerRequest()
	if !awaitsHost(vm) || !mayRun || w.current.record.GetPowerRequest().GetId() == request.GetId() {
		return nil
	}
	record := func(failure string) error {
		return w.remember(func(r *storev1.GuestRecord) {
			r.PowerRequest = &droverv1.PowerRequest{Id: request.GetId(), Error: failure}
		})
	}
	if err := record("the agent was interrupted, so it may or may not have been done"); err != nil {
		return err
	}
	w.logger.Info("carrying out a request", "action", spelling.Of(request.GetAction()))
	switch err := w.carryOut(ctx, request.GetAction()); {
	case errors.Is(err, hypervisor.ErrUnavailable):
		return record(err.Error() + "; it may yet be done")
	case err != nil:
		return record(err.Error())
	default:
		return record("")
	}
}

func (w *worker) carryOut(ctx context.Context, action droverv1.PowerAction) error {
	ctx, cancel := context.WithTimeout(ctx, qemuTimeout)
	defer cancel()
	switch state, err := w.hypervisor.State(ctx, w.uid); {
	case err != nil:
		return err
	case state.Hung:
		return errors.New("its QEMU does not answer")
	case action == droverv1.PowerAction_POWER_ACTION_REBOOT && state.Paused:
		return errors.New("the guest is paused, and would not hear the button; resume it first")
	case action == droverv1.PowerAction_POWER_ACTION_REBOOT, action == droverv1.PowerAction_POWER_ACTION_RESET:
		return w.hypervisor.Reboot(ctx, w.uid, action == droverv1.PowerAction_POWER_ACTION_RESET)
	case action == droverv1.PowerAction_POWER_ACTION_PAUSE:
		return w.hypervisor.Pause(ctx, w.uid)
	case action != droverv1.PowerAction_POWER_ACTION_RESUME:
		return fmt.Errorf("this agent does not know the action %d; upgrade it", action)
	case state.Condition == suspended:
		return w.hypervisor.Wake(ctx, w.uid)
	case state.PostCopy:
		return errors.New("it is half of a post-copy")
	default:
		return w.hypervisor.Resume(ctx, w.uid)
	}
}

// stop shuts a guest down, and cuts its power after its grace period. A guest that is paused or hung gets that time too, because
// it may recover.
func (w *worker) stop(ctx context.Context, vm *nodev1.Assignment, mayRun bool) (finding, error) {
	if err := w.cancelBoot(ctx); err != nil {
		return retrying("its boot cannot be called off", err), nil
	}
	state, err := w.hypervisor.State(ctx, w.uid)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return w.gone(ctx, vm)
	} else if err != nil {
		return finding{}, err
	}
	if w.current.stopBegan.IsZero() {
		w.current.stopBegan = time.Now()
		w.logger.Info("shutting down")
	}

	// Look at the drives once more, so that the next boot uses the files that the guest last wrote to.
	reviewing, cancel := context.WithTimeout(ctx, 2*storage.AnswerTimeout)
	defer cancel()
	conditions, err := w.review(reviewing, vm, state)
	if err != nil {
		w.logger.Warn("cannot look at the guest before it stops", "error", err)
	}
	left := object.GracePeriod(vm.GetSpec()) - time.Since(w.current.stopBegan)
	if left > 0 && state.Condition != crashed {
		f := found(domainRunning, "")
		f.seen.Conditions, f.wait = conditions, min(left, buttonInterval)
		if err := w.askToShutDown(ctx, vm, state, mayRun); err != nil {
			w.logger.Debug("the power button failed", "error", err)
		}
		return f, nil
	}

	w.logger.Info("cutting the power")
	if err := hypervisor.EnsureGone(ctx, w.hypervisor, w.uid); err != nil {
		return retrying("its power cannot be cut", err), nil
	}
	w.current.powerCut = true
	return w.gone(ctx, vm)
}

// askToShutDown presses the power button, or first gets the guest running. It ends a pause only if Drover ordered it, because any
// other pause may belong to a backup.
func (w *worker) askToShutDown(ctx context.Context, vm *nodev1.Assignment, state hypervisor.State, mayRun bool) error {
	ctx, cancel := context.WithTimeout(ctx, buttonInterval)
	defer cancel()
	ownPause := state.Condition == paused && object.OrdersPause(vm.GetPowerRequest())
	switch {
	case state.Hung:
		return nil
	case ownPause && mayRun:
		return w.hypervisor.Resume(ctx, w.uid)
	case state.Condition == suspended:
		return w.hypervisor.Wake(ctx, w.uid)
	case state.Paused:
		return nil
	default:
		return w.hypervisor.Shutdown(ctx, w.uid)
	}
}
