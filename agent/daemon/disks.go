package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// provideDisks makes the disks that are not there, and that the spec says how to make.
func (w *worker) provideDisks(ctx context.Context, attempt *bootAttempt) error {
	vm := attempt.vm
	return w.eachPool(vm.GetSpec().GetDisks(), func(pool storage.Pool, disk *droverv1.Disk) error {
		if disk.GetSize() == "" && disk.GetImage() == "" || changeOf(vm, disk) != nil {
			return nil
		}
		absent := false
		err := pool.Provide(ctx, disk.GetVolume(), func() (storage.Content, error) {
			absent = true
			return w.contentOf(ctx, vm, disk)
		})
		if absent && err == nil {
			attempt.noteMade(nameOf(disk))
		}
		return err
	})
}

func (a *agent) contentOf(ctx context.Context, vm *nodev1.Assignment, disk *droverv1.Disk) (content storage.Content, err error) {
	if slices.Contains(vm.GetVolumes(), nameOf(disk)) {
		return content, fmt.Errorf("the volume %s, which it has run with, is missing; put it back or, to begin afresh, give the disk another volume", nameOf(disk))
	}
	content.Format = disk.GetFormat()
	content.Size, _ = quantity.ParseBytes(disk.GetSize()) // none is the image's
	if disk.GetImage() != "" {
		image := vm.GetImages()[disk.GetImage()]
		content.ImageFormat = image.GetSpec().GetFormat()
		if content.Image, err = a.fetchImage(ctx, image); err != nil {
			return content, passing{err}
		}
	}
	return content, nil
}

// checkAlone refuses a qcow2 disk that names another file. A guest can write such a header to a raw
// disk, and a manifest then call that qcow2, which would give it any file of the host's. What an admin
// has adopted may have backing files.
func (a *agent) checkAlone(vm *nodev1.Assignment) error {
	for _, disk := range vm.GetSpec().GetDisks() {
		if disk.GetFormat() != diskimage.QCOW2 || vm.GetAdoption() != nil || changeOf(vm, disk) != nil {
			continue
		}
		if _, isCeph := a.config.Pools[disk.GetPool()].(storage.RBD); isCeph {
			return fmt.Errorf("pool %s is Ceph's, whose volumes are raw; leave out the disk's format", disk.GetPool())
		}
		dir, _ := a.directory(disk.GetPool()) // file says what is wrong
		path, err := a.file(disk)
		if err == nil {
			err = dir.CheckAlone(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // site says that in its own words
			return fmt.Errorf("the volume %s is refused: %w", disk.GetVolume(), err)
		}
	}
	return nil
}

func (a *agent) eachPool(disks []*droverv1.Disk, visit func(storage.Pool, *droverv1.Disk) error) error {
	for _, disk := range disks {
		pool, err := a.pool(disk.GetPool())
		if err == nil {
			err = visit(pool, disk)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// poolSizes returns the space that a VM's files take in each pool.
func (a *agent) poolSizes(spec *droverv1.VirtualMachineSpec) map[string]uint64 {
	sizes := map[string]uint64{}
	for _, disk := range object.Written(spec) {
		if dir, ok := a.config.Pools[disk.GetPool()].(storage.Directory); ok && dir.Local {
			path, _ := dir.File(disk.GetVolume())
			_, space, _ := storage.Measure(path) // what cannot be measured counts for nothing
			sizes[disk.GetPool()] += space
		}
	}
	return sizes
}

// removeVolumes says which it has kept because something else needs them.
func (a *agent) removeVolumes(ctx context.Context, disks []*droverv1.Disk) (kept []string, err error) {
	if len(disks) == 0 {
		return nil, nil
	}
	// In a pool that is not mounted, every volume would seem to be gone already.
	if err := a.checkPools(ctx, disks); err != nil {
		return nil, err
	}
	foreigners, err := a.hypervisor.Foreign(ctx)
	if err != nil {
		return nil, err
	}
	files := map[string][]string{}
	for _, other := range foreigners {
		definition, err := a.hypervisor.Definition(ctx, other.UUID)
		if err != nil && !errors.Is(err, hypervisor.ErrNoDomain) {
			return nil, err
		}
		files[other.UUID] = domain.Files(definition)
	}
	err = a.eachPool(disks, func(pool storage.Pool, disk *droverv1.Disk) error {
		path, _ := a.file(disk) // Ceph's have none
		for _, other := range foreigners {
			if slices.ContainsFunc(files[other.UUID], func(its string) bool { return storage.SameFile(its, path) }) {
				kept = append(kept, fmt.Sprintf("the domain %s uses %s, so %v", other.Name, disk.GetVolume(), storage.ErrInUse))
				return nil
			}
		}
		err := pool.Remove(ctx, disk.GetVolume())
		if errors.Is(err, storage.ErrInUse) {
			kept, err = append(kept, err.Error()), nil
		}
		return err
	})
	return kept, err
}
