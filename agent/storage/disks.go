package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// ProvideDisks creates those disks of a VM that are missing and have a size or an image. It calls created with the name of each.
func (s *Store) ProvideDisks(ctx context.Context, vm *nodev1.Assignment, created func(volume string)) error {
	return s.EachPool(vm.GetSpec().GetDisks(), func(pool Pool, disk *droverv1.Disk) error {
		if disk.GetSize() == "" && disk.GetImage() == "" || changeOf(vm, disk) != nil {
			return nil
		}
		missing := false
		err := pool.Provide(ctx, disk.GetVolume(), func() (Content, error) {
			missing = true
			return s.contentOf(ctx, vm, disk)
		})
		if missing && err == nil {
			created(Name(disk))
		}
		return err
	})
}

func (s *Store) contentOf(ctx context.Context, vm *nodev1.Assignment, disk *droverv1.Disk) (content Content, err error) {
	if slices.Contains(vm.GetVolumes(), Name(disk)) {
		return content, fmt.Errorf("the volume %s, which it has run with, is missing; "+
			"put it back or, to begin afresh, give the disk another volume", Name(disk))
	}
	content.Format = disk.GetFormat()
	size, _ := quantity.ParseBytes(disk.GetSize()) // a disk with no size gets its image's
	content.Size = quantity.Bytes(size.WholeMiB()) * quantity.MiB
	if disk.GetImage() != "" {
		image := vm.GetImages()[disk.GetImage()]
		content.From = Origin{Format: image.GetSpec().GetFormat(), Whole: true, Image: image.GetSpec().GetSha256()}
		content.From.Address, err = s.FetchImage(ctx, image)
	}
	return content, err
}

// RefuseBackingFiles returns an error if a qcow2 disk of a VM refers to another file. A guest can write such a header to a
// raw disk. If a manifest then called that disk qcow2, the guest could read any file of the host's.
// Adopted VMs are exempt, because only an admin can adopt.
func (s *Store) RefuseBackingFiles(vm *nodev1.Assignment) error {
	for _, disk := range vm.GetSpec().GetDisks() {
		if disk.GetFormat() != diskimage.QCOW2 || vm.GetAdoption() != nil || changeOf(vm, disk) != nil {
			continue
		}
		if pool, ok := s.config.Pools[disk.GetPool()]; ok && pool.Traits().Directory == nil {
			return fmt.Errorf("pool %s is not a directory, so its volumes are raw; leave out the disk's format", disk.GetPool())
		}
		// Locate reports a missing volume later, with a better message.
		if err := s.CheckSelfContained(disk); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the volume %s is refused: %w", disk.GetVolume(), err)
		}
	}
	return nil
}

// CheckSelfContained returns an error if a qcow2 volume keeps part of its disk in another file.
func (s *Store) CheckSelfContained(volume Volume) error {
	dir, path, err := s.fileOf(volume)
	if err != nil {
		return err
	}
	return dir.CheckSelfContained(path)
}

// Extras returns what a qcow2 volume holds besides its disk.
func (s *Store) Extras(volume Volume) (Extras, error) {
	dir, path, err := s.fileOf(volume)
	if err != nil {
		return Extras{}, err
	}
	return dir.ReadExtras(path)
}

func (s *Store) fileOf(volume Volume) (dir Directory, path string, err error) {
	dir, err = s.directoryPool(volume.GetPool())
	if err == nil {
		path, err = dir.File(volume.GetVolume())
	}
	return dir, path, err
}

// LocalSizes returns the space that a VM's files take in each local pool.
func (s *Store) LocalSizes(spec *droverv1.VirtualMachineSpec) map[string]uint64 {
	sizes := map[string]uint64{}
	for _, disk := range object.Written(spec) {
		if s.IsLocal(disk.GetPool()) {
			space, _ := s.Space(disk) // a file that cannot be measured counts as empty
			sizes[disk.GetPool()] += space
		}
	}
	return sizes
}

// Space returns the space that a volume of a directory takes, with its snapshots.
func (s *Store) Space(volume Volume) (uint64, error) {
	dir, err := s.directoryPool(volume.GetPool())
	if err != nil {
		return 0, err
	}
	layers, err := dir.Layers(volume.GetVolume())
	if err != nil {
		return 0, err
	}
	return layers.Space()
}

// PoolsOf lists the pools that a VM writes to, each with the space that its files take there.
func (s *Store) PoolsOf(spec *droverv1.VirtualMachineSpec) (pools []*droverv1.Pool) {
	sizes := s.LocalSizes(spec)
	for _, disk := range object.Written(spec) {
		if PoolNamed(pools, disk.GetPool()) == nil {
			pools = append(pools, &droverv1.Pool{Name: disk.GetPool(), Size: quantity.Bytes(sizes[disk.GetPool()]).String()})
		}
	}
	return pools
}

// DescribeStorage is PoolsOf for some disks, with the storage that each pool is. It leaves out a pool that does not answer.
func (s *Store) DescribeStorage(ctx context.Context, disks []*droverv1.Disk) (pools []*droverv1.Pool) {
	for _, pool := range s.PoolsOf(&droverv1.VirtualMachineSpec{Disks: disks}) {
		if here, err := s.Probe(ctx, pool.GetName()); err == nil {
			pool.Id, pool.Local = here.GetId(), here.GetLocal()
			pools = append(pools, pool)
		}
	}
	return pools
}

// PoolNamed returns the pool with a name from a list, or nil.
func PoolNamed(pools []*droverv1.Pool, name string) *droverv1.Pool {
	if i := slices.IndexFunc(pools, func(pool *droverv1.Pool) bool { return pool.GetName() == name }); i >= 0 {
		return pools[i]
	}
	return nil
}

// DriveSource returns where QEMU finds the data of a drive, and has grant make sure that QEMU can open it.
// It fetches the image of a CD-ROM, and writes the cloud-init seed.
func (s *Store) DriveSource(
	ctx context.Context, vm *nodev1.Assignment, drive domain.Drive, grant Granter,
) (source domain.Source, err error) {
	access := os.O_RDWR
	switch change := changeOf(vm, drive.Disk); {
	case change != nil:
		return s.ChangedSource(ctx, change, drive.Disk.GetPool())
	case drive.Disk != nil:
		source, err = s.Locate(ctx, drive.Disk)
		if err == nil && vm.GetAdoption() != nil && drive.Disk.GetFormat() == diskimage.QCOW2 {
			err = s.grantBackingFiles(drive.Disk, source.Path, grant)
		}
	case drive.CDROM == nil:
		source.Path, err = s.config.Media.PutSeed(vm.GetUid(), vm.GetVm(), vm.GetSpec().GetCloudInit())
		grant = s.Grant // the seed is this host's own
	case drive.CDROM.GetEmpty():
		return source, nil
	case drive.CDROM.GetImage() != "":
		source.Path, err = s.FetchImage(ctx, vm.GetImages()[drive.CDROM.GetImage()])
		return source, err
	default:
		access = os.O_RDONLY
		source, err = s.Locate(ctx, drive.CDROM)
	}
	if err != nil {
		return source, err
	}
	return source, grant(source, access)
}

// grantBackingFiles lets QEMU's user read the files that an adopted overlay is based on.
func (s *Store) grantBackingFiles(disk *droverv1.Disk, path string, grant Granter) error {
	dir, err := s.directoryPool(disk.GetPool())
	if err != nil {
		return nil // only files have backing files
	}
	bases, err := dir.Bases(path)
	if err != nil {
		return fmt.Errorf("the volume %s: %w", disk.GetVolume(), err)
	}
	for _, base := range bases {
		if err := grant(domain.Source{Path: base}, os.O_RDONLY); err != nil {
			return err
		}
	}
	return nil
}

// changeOf returns the record of where a disk was last written to, or nil if that was the volume that the spec names.
func changeOf(vm *nodev1.Assignment, disk *droverv1.Disk) *droverv1.DriveChange {
	for _, change := range vm.GetDriveChanges() {
		if disk != nil && change.GetVolume() == Name(disk) {
			return change
		}
	}
	return nil
}

// ChangedSource finds on this host the chain of files that a changed drive was last written to.
func (s *Store) ChangedSource(ctx context.Context, change *droverv1.DriveChange, pool string) (domain.Source, error) {
	refuse := func(why error) error {
		expected := change.GetVolume()
		if expected == "" {
			expected = "that of its definition"
		}
		return fmt.Errorf("its drive %s was last not %s, and %w; once that holds all of the data, run drover start --recorded-drives",
			change.GetDrive(), expected, why)
	}
	var chain *domain.Source
	for _, layer := range slices.Backward(change.GetLayers()) {
		source := domain.Source{Path: layer.GetPath()}
		_, err := os.Stat(source.Path)
		if layer.GetVolume() != "" {
			source, err = s.locateFile(ctx, &droverv1.Volume{Pool: pool, Volume: layer.GetVolume()})
		}
		if err != nil {
			return domain.Source{}, refuse(fmt.Errorf("a file of it is missing (%w)", err))
		}
		if err := s.Grant(source, os.O_RDWR); err != nil {
			// This is not fatal, as QEMU only has to read the lower layers.
			s.config.Logger.Warn("a layer of a drive may be closed to QEMU", "error", err)
		}
		source.Format, source.Base = domain.FormatName(layer.GetFormat()), chain
		chain = &source
	}
	if chain == nil {
		return domain.Source{}, refuse(errors.New("is not made of raw and qcow2 files"))
	}
	return *chain, nil
}

// locateFile is Locate for a layer of a changed drive, which is one file whatever snapshots its volume has.
func (s *Store) locateFile(ctx context.Context, volume Volume) (domain.Source, error) {
	if dir, err := s.directoryPool(volume.GetPool()); err == nil {
		return dir.locateFile(volume.GetVolume())
	}
	return s.Locate(ctx, volume)
}
