package vm

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/tpm"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
)

// The pool has a copy of a TPM's state, from which the VM's next boot begins on any host. Only the worker of the VM's own host writes
// it, and only for a guest that it has seen run.

// keepNewTPM saves a TPM that libvirt has just made, so that no guest runs with one that the pool lacks.
func (w *worker) keepNewTPM(ctx context.Context, attempt *bootAttempt) error {
	volume := object.TPMState.Of(attempt.vm.GetSpec())
	if volume == nil {
		return nil
	}
	if _, err := w.store.Stat(volume); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	content, err := w.host.TPMs().Pack(w.uid)
	if err == nil {
		err = w.host.SaveTPM(ctx, attempt.vm, content)
	}
	if err == nil {
		attempt.noteCreated(storage.Name(volume))
	}
	return err
}

// followTPM keeps the copy current while a guest exists.
func (w *worker) followTPM(ctx context.Context, vm *nodev1.Assignment) error {
	if !vm.GetSpec().GetTpm() || vm.GetContested() {
		return nil
	}
	if err := w.remember(func(r *storev1.GuestRecord) { r.HasTpm = true }); err != nil {
		return err
	}
	if w.current.stopWatchingTPM == nil {
		watching, cancel := context.WithCancel(w.alive)
		if err := w.host.TPMs().Watch(watching, w.uid, w.poke); err != nil {
			cancel()
			return errors.Join(err, w.saveTPM(ctx, vm))
		}
		w.current.stopWatchingTPM = cancel
	}
	return w.saveTPM(ctx, vm)
}

// saveTPM writes the copy if the state has changed since it was last written.
func (w *worker) saveTPM(ctx context.Context, vm *nodev1.Assignment) error {
	content, err := w.host.TPMs().Pack(w.uid)
	sum := sha256.Sum256(content)
	if err != nil || bytes.Equal(sum[:], w.current.record.GetSavedTpm()) {
		return err
	}
	// A write that has hung is waited for, and not overtaken, so that an older state never replaces a newer one.
	written, err := storage.Ask(ctx, w.store, "TPM of "+w.uid, func() ([sha256.Size]byte, error) {
		return sum, w.host.SaveTPM(w.alive, vm, content)
	})
	if err == nil && written != sum {
		return w.saveTPM(ctx, vm)
	} else if err != nil {
		return errors.Join(err, w.remember(func(r *storev1.GuestRecord) { r.SavedTpm = nil }))
	}
	return w.remember(func(r *storev1.GuestRecord) { r.SavedTpm = sum[:] })
}

// retireTPM saves the last state of a guest that has ended, and removes it from the host.
func (w *worker) retireTPM(ctx context.Context, vm *nodev1.Assignment) error {
	w.current.endTPMWatch()
	record := w.current.record
	if !vm.GetSpec().GetTpm() || record.GetDeparture() != nil || vm.GetContested() {
		return nil
	}
	// A guest that has migrated here may have ended before this worker saw it. The leader has a platform only for one that has run.
	if record.GetHasTpm() || vm.GetPlatform().GetLibvirtVersion() != "" {
		if err := w.saveTPM(ctx, vm); err != nil && !errors.Is(err, tpm.ErrNoState) {
			return err
		}
	}
	if err := w.host.ForgetTPM(vm); err != nil {
		w.logger.Warn("cannot remove this host's copy of its TPM", "error", err)
	}
	return nil
}

func (g *generation) endTPMWatch() {
	if g.stopWatchingTPM != nil {
		g.stopWatchingTPM()
		g.stopWatchingTPM = nil
	}
}
