package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/tpm"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// largestTPMState is many times what swtpm writes. It keeps a disk that was named by mistake from being read into memory.
const largestTPMState = 16 << 20

// TPMs returns where this host's libvirt keeps the state of TPMs.
func (h *Host) TPMs() tpm.Dir { return h.config.TPMs }

// ProvideTPM gives libvirt the state of a VM's TPM, if it has one, before it boots.
func (h *Host) ProvideTPM(vm *nodev1.Assignment) error {
	volume := object.TPMState.Of(vm.GetSpec())
	if volume == nil {
		return nil
	}
	if found, err := h.store.Stat(volume); err == nil && found.Size() > largestTPMState {
		return fmt.Errorf("%s is too large to be the state of a TPM; name another volume under tpmState", storage.Name(volume))
	}
	content, err := h.store.ReadSmall(volume)
	isNew := errors.Is(err, fs.ErrNotExist)
	switch {
	case isNew && slices.Contains(vm.GetVolumes(), storage.Name(volume)):
		return fmt.Errorf("the state of its TPM, %s, is missing; put it back or, to begin with a new TPM that can unseal nothing, "+
			"name another volume under tpmState", storage.Name(volume))
	case err != nil && !isNew:
		return err
	}
	if err := h.TPMs().Unpack(vm.GetUid(), content); err != nil {
		return fmt.Errorf("the state of its TPM, %s: %w", storage.Name(volume), err)
	}
	return nil
}

// SaveTPM writes what Dir.Pack has returned to a VM's volume.
func (h *Host) SaveTPM(ctx context.Context, vm *nodev1.Assignment, content []byte) error {
	volume := object.TPMState.Of(vm.GetSpec())
	if _, err := h.store.Probe(ctx, volume.GetPool()); err != nil {
		return err
	}
	return h.store.WriteSmall(volume, content)
}

// ForgetTPM removes this host's copy of a VM's TPM, if it has one. Call it only when no guest here has that.
func (h *Host) ForgetTPM(vm *nodev1.Assignment) error {
	if !vm.GetSpec().GetTpm() {
		return nil
	}
	return h.TPMs().Remove(vm.GetUid())
}
