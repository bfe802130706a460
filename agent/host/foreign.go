package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
	foreign, err := h.foreignSources(ctx, false)
	if err != nil {
		return nil, err
	}
	err = h.store.EachPool(disks, func(pool storage.Pool, disk *droverv1.Disk) error {
		if user := h.userOf(disk, foreign); user != "" {
			kept = append(kept, fmt.Sprintf("the domain %s uses %s, so %v", user, disk.GetVolume(), storage.ErrInUse))
			return nil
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

// foreignSources returns the drives, kernels and UEFI variables of each domain that is not Drover's, by its name.
// With marked set it adds Drover's own domains, some of which the cluster may not know.
func (h *Host) foreignSources(ctx context.Context, marked bool) (map[string][]domain.Source, error) {
	foreign, err := h.hypervisor.Foreign(ctx)
	if err == nil && marked {
		var own []hypervisor.MarkedDomain
		own, err = h.hypervisor.Marked(ctx)
		for _, d := range own {
			foreign = append(foreign, hypervisor.ForeignDomain{Name: d.Name, UUID: d.UUID})
		}
	}
	if err != nil {
		return nil, err
	}
	sources := map[string][]domain.Source{}
	for _, d := range foreign {
		definition, err := h.hypervisor.Definition(ctx, d.UUID)
		if err != nil && !errors.Is(err, hypervisor.ErrNoDomain) {
			return nil, err
		}
		sources[d.Name] = domain.Sources(definition)
	}
	return sources, nil
}

// userOf returns a domain that uses a volume, even under another name, or "".
func (h *Host) userOf(volume storage.Volume, sources map[string][]domain.Source) string {
	path, _ := h.store.Path(volume) // only a file has one
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		if slices.ContainsFunc(sources[name], func(source domain.Source) bool {
			return storage.SameFile(source.Path, path) || h.store.HolderIn(volume.GetPool(), source) == volume.GetVolume()
		}) {
			return name
		}
	}
	return ""
}

// ListPool describes a pool. A volume has a message if a domain of this host, or an overlay in one of its pools, needs it.
func (h *Host) ListPool(ctx context.Context, name string) (storage.Listing, error) {
	if _, err := h.store.Probe(ctx, name); err != nil {
		return storage.Listing{}, err
	}
	pool, _ := h.store.Pool(name) // Probe has found it
	listing, errList := pool.List(ctx)
	sources, err := h.foreignSources(ctx, true)
	if err := cmp.Or(errList, err); err != nil {
		return listing, err
	}
	needs := map[string]string{}
	for volume, overlay := range h.store.BackingFiles(ctx, name) {
		needs[volume] = overlay + " is based on it"
	}
	for _, user := range slices.Sorted(maps.Keys(sources)) {
		for _, source := range sources[user] {
			needs[h.store.HolderIn(name, source)] = fmt.Sprintf("the domain %s on %s uses it", user, h.config.Name)
		}
	}
	for _, volume := range listing.Volumes {
		volume.Message = cmp.Or(needs[volume.GetName()], volume.GetMessage())
	}
	return listing, nil
}
