package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Directory is a Pool of files.
type Directory struct {
	Name, Path string
	// Local is set if no other host is meant to see it.
	Local bool
	// QEMU is the account that the agent uses on a server that squashes root. It may be nil.
	QEMU *QEMUUser
}

func (d Directory) wrap(err error) error {
	if err != nil {
		return fmt.Errorf("pool %s: %w", d.Name, err)
	}
	return nil
}

// Traits implements Pool.
func (d Directory) Traits() Traits {
	return Traits{Type: droverv1.PoolType_POOL_TYPE_DIRECTORY, Place: d.Path, Local: d.Local, Directory: &d}
}

// ID implements Pool.
func (d Directory) ID(ctx context.Context) (string, error) {
	if id, err := d.ReadID(ctx); id != "" || err != nil {
		return id, err
	}
	write := writeString(uuid.NewString() + "\n")
	if err := d.Use(func(*hypervisor.User) error { return publish(filepath.Join(d.Path, idName), 0o644, write) }); err != nil {
		return "", d.wrap(err)
	}
	return d.ReadID(ctx)
}

// ReadID implements Pool.
func (d Directory) ReadID(context.Context) (string, error) {
	path := filepath.Join(d.Path, idName)
	data, err := d.readFresh(idName)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(d.Path)
		return "", d.wrap(err)
	} else if err != nil {
		return "", d.wrap(err)
	}
	id, err := uuid.Parse(strings.TrimSpace(string(data)))
	if err != nil {
		return "", fmt.Errorf("pool %s: %s does not hold a UUID; put back the one that it had", d.Name, path)
	}
	return id.String(), nil
}

// readFresh reads a small file of the pool. It first opens the directory, which makes an NFS client drop the names that it has
// cached, or has cached as missing, if another host has changed any.
func (d Directory) readFresh(name string) ([]byte, error) {
	return withAccess(d, func() ([]byte, error) {
		if dir, err := os.Open(d.Path); err == nil {
			_ = dir.Close() // it was not read
		}
		return os.ReadFile(filepath.Join(d.Path, name))
	})
}

// Size implements Pool.
func (d Directory) Size(_ context.Context, volume string, format droverv1.DiskFormat) (uint64, error) {
	layers, err := d.Layers(volume)
	if err == nil {
		_, err = d.Stat(volume) // a retired volume keeps its layers for a moment
	}
	if err != nil {
		return 0, err
	}
	return d.diskSize(layers.Path(layers.Head()), layers.Format(layers.Head(), format))
}

func (d Directory) diskSize(path string, format droverv1.DiskFormat) (uint64, error) {
	if format != diskimage.QCOW2 {
		size, _, err := Measure(path)
		return size, err
	}
	header, err := withAccess(d, func() ([]byte, error) { return readHeader(path) })
	_, size, _ := diskimage.Inspect(header) // a bad header is reported at the boot
	return size, err
}

// File returns the path of a volume, which need not exist.
func (d Directory) File(volume string) (string, error) {
	return filepath.Join(d.Path, volume), checkName(volume)
}

// Locate implements Pool.
func (d Directory) Locate(_ context.Context, volume string) (domain.Source, error) {
	first, err := d.locateFile(volume)
	if err != nil {
		return first, err
	}
	layers, err := d.Layers(volume)
	if err != nil {
		return domain.Source{}, err
	} else if layers.Head() == volume {
		return first, nil
	}
	return layers.Source(layers.Head())
}

// locateFile is Locate for a volume's first file alone.
func (d Directory) locateFile(volume string) (domain.Source, error) {
	path, err := d.File(volume)
	if err != nil {
		return domain.Source{}, err
	}
	switch info, err := d.Stat(volume); {
	case errors.Is(err, fs.ErrNotExist):
		return domain.Source{}, fmt.Errorf("pool %s has no volume %s", d.Name, volume)
	case err != nil:
		return domain.Source{}, d.wrap(err)
	case !info.Mode().IsRegular():
		return domain.Source{}, fmt.Errorf("volume %s of pool %s is not a regular file", volume, d.Name)
	}
	return domain.Source{Path: path, Direct: d.allowsDirectIO(path)}, nil
}

func (d Directory) allowsDirectIO(path string) bool {
	f, err := withAccess(d, func() (*os.File, error) { return os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECT, 0) })
	return err == nil && f.Close() == nil
}

// Origin implements Pool.
func (d Directory) Origin(_ context.Context, volume string, format droverv1.DiskFormat, snapshot string) (Origin, error) {
	layers, err := d.Layers(volume)
	if err != nil {
		return Origin{}, err
	}
	file := layers.Head()
	if snapshot != "" {
		file = layers.Snapshot(snapshot)
	}
	if file == "" {
		return Origin{}, fmt.Errorf("the volume %s/%s does not have the snapshot; was it merged through libvirt, or replaced?", d.Name, volume)
	}
	chain, err := layers.Chain(file)
	origin := Origin{Address: layers.Path(file), Reader: d.Reader(layers.Path(file)), Format: layers.Format(file, format)}
	origin.Whole = len(chain) == 1 && (origin.Format != diskimage.QCOW2 || d.CheckSelfContained(origin.Address) == nil)
	return origin, err
}

// Grow implements Pool.
func (d Directory) Grow(ctx context.Context, volume string, format droverv1.DiskFormat, size uint64) error {
	head, err := d.Origin(ctx, volume, format, "")
	if err != nil {
		return err
	}
	return d.wrap(d.Use(func(as *hypervisor.User) error {
		return cmp.Or(Content{Format: head.Format, Size: quantity.Bytes(size)}.resize(ctx, as, head.Address), Sync(head.Address))
	}))
}

// Stat describes the file of a volume.
func (d Directory) Stat(volume string) (fs.FileInfo, error) {
	path, err := d.File(volume)
	if err != nil {
		return nil, err
	}
	return withAccess(d, func() (fs.FileInfo, error) { return os.Stat(path) })
}

// Open opens a volume for reading.
func (d Directory) Open(volume string) (*os.File, error) {
	path, err := d.File(volume)
	if err != nil {
		return nil, err
	}
	return withAccess(d, func() (*os.File, error) { return os.Open(path) })
}

// Try implements Pool. It makes the volume as Provide would.
func (d Directory) Try(_ context.Context, qemu *hypervisor.User) error {
	draft, err := withAccess(d, func() (*os.File, error) { return os.CreateTemp(d.Path, draftPrefix) })
	if err != nil {
		return d.wrap(err)
	}
	err = errors.Join(draft.Close(), Grant(draft.Name(), qemu, os.O_RDWR))
	if err == nil {
		err = As(qemu, func() error { return os.WriteFile(draft.Name(), []byte{0}, 0) })
	}
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("QEMU's user cannot write to a new file: %w", err)
	} else if _, errStat := os.Stat(draft.Name()); err == nil && errStat != nil {
		err = fmt.Errorf("libvirt, as root, cannot look at a new file: %w", errStat)
	}
	return d.wrap(errors.Join(err, d.Use(func(*hypervisor.User) error { return remove(draft.Name()) })))
}

// Provide implements Pool.
func (d Directory) Provide(ctx context.Context, volume string, content func() (Content, error)) error {
	path, err := d.File(volume)
	if _, missing := os.Lstat(path); err != nil || missing == nil {
		return err
	}
	// A new first file under an old volume's layers would be corrupt from the start.
	if _, missing := os.Lstat(path + indexSuffix); missing == nil {
		return fmt.Errorf("pool %s has the snapshots of a volume %s, but not its first file; put that back, or delete the volume", d.Name, volume)
	}
	c, err := content()
	if err == nil {
		err = d.create(ctx, path, c)
	}
	if err != nil {
		return fmt.Errorf("make volume %s in pool %s: %w", volume, d.Name, err)
	}
	return nil
}

// Remove implements Pool.
func (d Directory) Remove(ctx context.Context, volume string) error {
	path, err := d.File(volume)
	if err == nil {
		err = d.wrap(d.checkUnused(volume, path))
	}
	if err == nil {
		err = d.removeFile(volume)
	}
	if err != nil {
		return err
	}
	return d.Purge(ctx, volume)
}

// Retire implements Pool.
func (d Directory) Retire(_ context.Context, volume string) error {
	path, err := d.File(volume)
	if err != nil {
		return err
	}
	return d.wrap(d.Use(func(*hypervisor.User) error {
		return cmp.Or(os.Rename(path, filepath.Join(d.Path, retiredPrefix+volume)), Sync(d.Path))
	}))
}

// Purge implements Pool. The index goes last, because it keeps a new volume of that name from being made under old layers.
func (d Directory) Purge(_ context.Context, volume string) error {
	if _, err := d.Stat(volume); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, d.removeFile(retiredPrefix+volume))
	}
	files, err := (&Layers{dir: d, volume: volume}).Files()
	for _, file := range append(files, retiredPrefix+volume, volume+indexSuffix) {
		if err == nil {
			err = d.removeFile(file)
		}
	}
	return err
}

func (d Directory) removeFile(name string) error {
	return d.wrap(d.Use(func(*hypervisor.User) error { return remove(filepath.Join(d.Path, name)) }))
}

// Space returns how much is left for volumes, and the size of the file system.
func (d Directory) Space() (free, total quantity.Bytes, err error) {
	var stat syscall.Statfs_t
	err = syscall.Statfs(d.Path, &stat)
	block := quantity.Bytes(stat.Bsize)
	return quantity.Bytes(stat.Bavail) * block, quantity.Bytes(stat.Blocks) * block, d.wrap(err)
}

// VolumeAt implements Pool. The path may also reach the pool through another mount.
func (d Directory) VolumeAt(source domain.Source) (volume string, ok bool) {
	path, err := filepath.EvalSymlinks(source.Path)
	if err != nil {
		return "", false
	}
	source.Path = path
	return d.VolumeNamed(source)
}

// VolumeNamed implements Pool.
func (d Directory) VolumeNamed(source domain.Source) (volume string, ok bool) {
	folder, name := filepath.Split(source.Path)
	return name, source.Ceph == nil && SameFile(folder, d.Path)
}

// IsVolume implements Pool.
func (d Directory) IsVolume(source domain.Source, volume string) bool {
	layers, err := d.Layers(volume)
	return err == nil && (layers.Path(layers.Head()) == source.Path || SameFile(layers.Path(layers.Head()), source.Path))
}

func (d Directory) proofPath(proof uuid.UUID) string {
	return filepath.Join(d.Path, proofPrefix+proof.String())
}

// LeaveProof implements Pool.
func (d Directory) LeaveProof(_ context.Context, proof uuid.UUID) error {
	return d.wrap(d.Use(func(*hypervisor.User) error {
		return cmp.Or(os.WriteFile(d.proofPath(proof), nil, 0o644), Sync(d.Path))
	}))
}

// CheckProof implements Pool.
func (d Directory) CheckProof(_ context.Context, proof uuid.UUID) error {
	_, err := os.Stat(d.proofPath(proof))
	if errors.Is(err, fs.ErrNotExist) {
		return notShared(d.Name)
	}
	return d.wrap(err)
}

// RemoveProof implements Pool.
func (d Directory) RemoveProof(_ context.Context, proof uuid.UUID) error {
	return d.wrap(d.Use(func(*hypervisor.User) error { return remove(d.proofPath(proof)) }))
}
