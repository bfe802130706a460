package host

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// CheckUndefined returns an error if this host's libvirt has a definition of an adopted VM, and so could start it by itself.
func (h *Host) CheckUndefined(ctx context.Context, vm *nodev1.Assignment) error {
	if vm.GetAdoption() == nil {
		return nil
	}
	foreign, err := h.hypervisor.Foreign(ctx)
	for _, d := range foreign {
		if d.UUID == vm.GetUid() {
			return fmt.Errorf("its libvirt has a definition of the domain, and could start it a second time; run virsh undefine %s there", d.Name)
		}
	}
	return err
}

// RemoveVolumes deletes the volumes of some disks, except those that a foreign domain, another guest or an overlay needs.
// It returns a sentence about each that it has kept.
func (h *Host) RemoveVolumes(ctx context.Context, disks []*droverv1.Disk) (kept []string, err error) {
	if len(disks) == 0 {
		return nil, nil
	}
	// In a pool that is not mounted, every volume would seem to be gone already.
	if err := h.store.CheckPools(ctx, disks); err != nil {
		return nil, err
	}
	foreign, err := h.hypervisor.Foreign(ctx)
	if err != nil {
		return nil, err
	}
	files := map[string][]string{}
	for _, d := range foreign {
		definition, err := h.hypervisor.Definition(ctx, d.UUID)
		if err != nil && !errors.Is(err, hypervisor.ErrNoDomain) {
			return nil, err
		}
		files[d.UUID] = domain.Files(definition)
	}
	err = h.store.EachPool(disks, func(pool storage.Pool, disk *droverv1.Disk) error {
		path, _ := h.store.Path(disk) // a volume in Ceph has no path, and Ceph itself refuses to remove one that is open
		for _, d := range foreign {
			if slices.ContainsFunc(files[d.UUID], func(used string) bool { return storage.SameFile(used, path) }) {
				kept = append(kept, fmt.Sprintf("the domain %s uses %s, so %v", d.Name, disk.GetVolume(), storage.ErrInUse))
				return nil
			}
		}
		err := pool.Remove(ctx, disk.GetVolume())
		if errors.Is(err, storage.ErrInUse) {
			kept = append(kept, err.Error())
			return nil
		}
		return err
	})
	return kept, err
}
