package storage

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Listing is a pool's volumes and its space. Capacity and Free are 0 if the storage does not say.
type Listing struct {
	Capacity, Free uint64
	// Volumes is in the order of their names. A volume has a message if something is known to need it.
	Volumes []*droverv1.VolumeInfo
}

// List implements Pool.
func (d Directory) List(context.Context) (Listing, error) {
	entries, err := d.list()
	if err != nil {
		return Listing{}, d.wrap(err)
	}
	found, neededBy := map[string]*droverv1.VolumeInfo{}, map[string]string{}
	for _, entry := range entries {
		file, name := entry.Name(), volumeOf(entry.Name())
		path := filepath.Join(d.Path, file)
		if copied, isCopy := incomingFile(file); isCopy {
			neededBy[volumeOf(copied)] = "a move is copying it, or has not been settled"
		}
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || !object.IsPlainName(name) {
			continue
		}
		if found[name] == nil {
			found[name] = d.describe(name)
		}
		_, space, _ := Measure(path) // a file that has just gone takes none
		found[name].Used += space
		if target, err := filepath.EvalSymlinks(path); err == nil && entry.Type() == fs.ModeSymlink && SameFile(filepath.Dir(target), d.Path) {
			neededBy[volumeOf(filepath.Base(target))] = file + " is a link to it"
		}
	}
	free, total, err := d.Space()
	listing := Listing{Capacity: uint64(total), Free: uint64(free)}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		found[name].Message = cmp.Or(neededBy[name], found[name].GetMessage())
		listing.Volumes = append(listing.Volumes, found[name])
	}
	return listing, err
}

// describe goes by a volume's header, which is only a hint: a guest can write any header to a raw disk.
func (d Directory) describe(volume string) *droverv1.VolumeInfo {
	info := &droverv1.VolumeInfo{Name: volume, Format: diskimage.Raw}
	layers, err := d.Layers(volume)
	if err != nil {
		info.Message = err.Error()
		return info
	}
	if d.LooksQCOW2(volume) {
		info.Format = diskimage.QCOW2
	}
	info.Snapshots = uint32(len(layers.Snapshots()))
	info.Size, _ = d.diskSize(layers.Path(layers.Head()), layers.Format(layers.Head(), info.GetFormat())) // what cannot be read has no size
	if d.isOpen(layers.Path(layers.Head())) {
		info.Message = "a guest has it open"
	}
	return info
}

// LooksQCOW2 reports whether a volume's first file begins as a qcow2 file does.
func (d Directory) LooksQCOW2(volume string) bool {
	path, err := d.File(volume)
	return err == nil && d.startsAsQCOW2(path)
}

func (d Directory) startsAsQCOW2(path string) bool {
	header, _ := withAccess(d, func() ([]byte, error) { return readHeader(path) }) // what cannot be read looks like nothing
	format, _, _ := diskimage.Inspect(header)
	return format == diskimage.QCOW2
}

// LooksQCOW2 is Directory.LooksQCOW2 for a volume of any pool.
func (s *Store) LooksQCOW2(volume Volume) bool {
	dir, err := s.directoryPool(volume.GetPool())
	return err == nil && dir.LooksQCOW2(volume.GetVolume())
}

// Misread returns the raw disks among some that look like qcow2 files, as POOL/VOLUME.
func (s *Store) Misread(disks []*droverv1.Disk) (volumes []string) {
	for _, disk := range disks {
		if disk.GetFormat() != diskimage.QCOW2 && s.LooksQCOW2(disk) {
			volumes = append(volumes, Name(disk))
		}
	}
	return volumes
}

// BackingFiles maps each volume that is the base of an overlay in any of the host's directories to that overlay.
// A volume's own layers do not count, and neither does a pool that cannot be read.
func (s *Store) BackingFiles(ctx context.Context, pool string) map[string]string {
	overlays := map[string]string{}
	for _, name := range s.poolNames() {
		dir := s.config.Pools[name].Traits().Directory
		if _, err := s.Probe(ctx, name); dir == nil || err != nil {
			continue
		}
		entries, _ := dir.list()
		for _, entry := range entries {
			if !entry.Type().IsRegular() || !object.IsPlainName(entry.Name()) {
				continue
			}
			base, _ := dir.base(filepath.Join(dir.Path, entry.Name()))
			if volume := s.HolderIn(pool, domain.Source{Path: base}); base != "" && volume != "" {
				overlays[volume] = name + "/" + entry.Name()
			}
		}
	}
	return overlays
}

// HolderIn returns the volume of a pool that a source is, or is a layer of. It returns "" if there is none.
func (s *Store) HolderIn(poolName string, source domain.Source) string {
	if pool, ok := s.config.Pools[poolName]; ok {
		if name, holds := pool.VolumeAt(source); holds {
			return volumeOf(name)
		}
	}
	return ""
}
