package vm

import (
	"context"
	"errors"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// buttonInterval is how often the power button is pressed again, because a guest that is still booting ignores it.
const buttonInterval = 2 * time.Second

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
	if err := w.followTPM(reviewing, vm); err != nil {
		w.logger.Warn("cannot save the state of its TPM before it stops", "error", err)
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
	ownPause := state.Condition == paused && vm.GetPauseOrdered()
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
