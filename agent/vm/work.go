package vm

import (
	"cmp"
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/diskwork"
	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// beginWork starts the work on a VM's disks. Unlike the press of a button it is begun again after a restart, because it first
// finds out how far it has come.
func (w *worker) beginWork(ctx context.Context, vm *nodev1.Assignment) {
	operation, config := vm.GetOperation(), w.set.work
	config.Logger = w.logger
	w.logger.Info("working on its disks", "action", object.ActionVerb(operation.GetAction()), "id", operation.GetId())
	wanted, cancel := context.WithCancelCause(ctx)
	running := &runningOperation{id: operation.GetId(), cancel: cancel, done: make(chan struct{}), work: diskwork.New(config, vm)}
	running.follow(operation, w.logger)
	w.setOperation(running)
	// Workers.Wait does not wait for this goroutine, because the agent must be able to stop while storage hangs.
	go func() {
		defer w.poke()
		defer close(running.done)
		defer cancel(nil)
		running.result, running.workResult = running.work.Run(ctx, wanted)
	}()
}

// follow calls the work off if the leader has.
func (r *runningOperation) follow(operation *droverv1.Operation, logger hclog.Logger) {
	if reason := operation.GetWork().GetCancelReason(); reason != "" && !r.calledOff {
		logger.Info("calling off the work on its disks", "reason", reason)
		r.calledOff = true
		r.cancel(errors.New(reason))
	}
}

// reviewDuringWork is review for a guest whose drives are being worked on, and so differ from its spec for the moment.
func (w *worker) reviewDuringWork(state hypervisor.State) []*droverv1.Condition {
	if state.Condition == paused && w.operation != nil && w.operation.work != nil && w.operation.work.OwnsPause() {
		state.Condition, state.NeedsResume = 0, false
	}
	return examineState(state).conditions
}

// followMerges corrects the index of each volume that someone has merged through libvirt, and returns the snapshots that this has
// destroyed. If it was the head, the next boot must not put that stale file back on top of the guest's data.
func (w *worker) followMerges(ctx context.Context, vm *nodev1.Assignment, live string) []string {
	lost, err := storage.Ask(ctx, w.store, "merges of "+w.uid, func() (lost []string, err error) {
		devices, err := domain.ReadDevices(live)
		for _, drive := range domain.Drives(vm) {
			chain := devices.LayersAt(drive.Target)
			if layers, _ := w.store.Layers(drive.Disk); layers != nil && len(chain) > 0 {
				ids, errFollow := layers.Follow(chain[0].Path)
				lost, err = append(lost, ids...), cmp.Or(err, errFollow)
			}
		}
		return lost, err
	})
	if len(lost) > 0 || err != nil {
		w.logger.Warn("following a merge that was made through libvirt", "snapshots_lost", lost, "error", err)
	}
	return lost
}

// Progress returns how far the work on disks has come, by the UID of the VM.
func (ws *Workers) Progress() map[string]*droverv1.OperationProgress {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	var progress map[string]*droverv1.OperationProgress
	for uid, w := range ws.workers {
		if w.operation == nil || w.operation.work == nil || w.operation.work.Progress() == nil {
			continue
		}
		if progress == nil {
			progress = map[string]*droverv1.OperationProgress{}
		}
		progress[uid] = w.operation.work.Progress()
	}
	return progress
}
