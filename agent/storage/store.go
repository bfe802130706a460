// Package storage holds a host's pools of volumes, its images, and the other files that guests read.
//
// The rest of the agent goes through a Store, and never needs to know which kind of pool it is dealing with.
//
// Two hosts are known to share a pool from its contents, never from its path. Each pool holds a random ID, which the
// scheduler compares. A copy of a pool has the same ID, so before each migration the source also leaves a new proof in
// the pool, which the target must find.
//
// Storage can hang for ever. Whatever must not hang with it asks through Ask or WithTimeout.
package storage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Config is what a Store is made from.
type Config struct {
	Pools map[string]Pool
	Media Media
	Known KnownIDs
	// QEMU is the account that the pools were given. It may be nil.
	QEMU *QEMUUser
	// DialHost connects to another host's agent, to fetch an image.
	DialHost func(name, address string) (*grpc.ClientConn, error)
	// ImagesChanged is called when an image has been added or removed.
	ImagesChanged func()
	// FilesChanged is called when there is more to say about files that have not changed: a checksum, or a pool's new ID.
	FilesChanged func()
	Logger       hclog.Logger
}

// Store is all the storage of one host. It is safe for concurrent use.
type Store struct {
	config             Config
	questions, fetches singleflight.Group
	digests            Digests
}

// Open makes the directory for images if it is missing, and returns the Store.
func Open(config Config) (*Store, error) {
	if err := config.Media.Open(); err != nil {
		return nil, fmt.Errorf("open the directory for images: %w", err)
	}
	return &Store{config: config, digests: Digests{Done: config.FilesChanged}}, nil
}

// Media returns the directory of images and cloud-init seeds.
func (s *Store) Media() Media { return s.config.Media }

// QEMU returns the holder of the account that guests run as.
func (s *Store) QEMU() *QEMUUser { return s.config.QEMU }

// Volume is a disk, a CD-ROM or anything else that names a volume of a pool.
type Volume interface {
	GetPool() string
	GetVolume() string
}

// Name returns POOL/VOLUME, or "" if volume names none.
func Name(volume Volume) string {
	if volume.GetPool() == "" {
		return ""
	}
	return volume.GetPool() + "/" + volume.GetVolume()
}

// Pool returns the pool with a name.
func (s *Store) Pool(name string) (Pool, error) {
	pool, ok := s.config.Pools[name]
	if !ok {
		return nil, fmt.Errorf("the agent's configuration has no pool %s", name)
	}
	return pool, nil
}

func (s *Store) poolNames() []string { return slices.Sorted(maps.Keys(s.config.Pools)) }

// IsLocal reports whether the named pool exists and is seen by this host alone.
func (s *Store) IsLocal(name string) bool {
	pool, ok := s.config.Pools[name]
	return ok && pool.Traits().Local
}

// directoryPool returns the named pool, or an error if it is not a directory. Kernels and UEFI variables must be files.
func (s *Store) directoryPool(name string) (Directory, error) {
	pool, err := s.Pool(name)
	if err != nil {
		return Directory{}, err
	}
	if dir := pool.Traits().Directory; dir != nil {
		return *dir, nil
	}
	return Directory{}, fmt.Errorf("pool %s is not a directory, as kernels, UEFI variables and the state of a TPM need; name another", name)
}

// EachPool calls visit with each disk and its pool, and stops at the first error.
func (s *Store) EachPool(disks []*droverv1.Disk, visit func(Pool, *droverv1.Disk) error) error {
	for _, disk := range disks {
		pool, err := s.Pool(disk.GetPool())
		if err != nil {
			return err
		}
		if err := visit(pool, disk); err != nil {
			return err
		}
	}
	return nil
}

// Locate returns where QEMU finds a volume, which must exist.
func (s *Store) Locate(ctx context.Context, volume Volume) (domain.Source, error) {
	pool, err := s.Pool(volume.GetPool())
	if err != nil {
		return domain.Source{}, err
	}
	return pool.Locate(ctx, volume.GetVolume())
}

// Path returns the path of a volume that must be a file, and need not exist. It returns "" if volume names none.
func (s *Store) Path(volume Volume) (string, error) {
	if volume.GetPool() == "" {
		return "", nil
	}
	dir, err := s.directoryPool(volume.GetPool())
	if err != nil {
		return "", err
	}
	return dir.File(volume.GetVolume())
}

// Stat describes a volume that must be a file.
func (s *Store) Stat(volume Volume) (os.FileInfo, error) {
	dir, err := s.directoryPool(volume.GetPool())
	if err != nil {
		return nil, err
	}
	return dir.Stat(volume.GetVolume())
}

// OpenVolume opens a volume that must be a file, for reading.
func (s *Store) OpenVolume(volume Volume) (*os.File, error) {
	dir, err := s.directoryPool(volume.GetPool())
	if err != nil {
		return nil, err
	}
	return dir.Open(volume.GetVolume())
}

// IsVolume reports whether a source of a domain is the given volume, by whichever path it is reached.
func (s *Store) IsVolume(source domain.Source, volume Volume) bool {
	pool, ok := s.config.Pools[volume.GetPool()]
	return ok && pool.IsVolume(source, volume.GetVolume())
}

// CheckRoom returns an error unless a pool has room for some bytes, beside its reserve. Only a directory can tell.
func (s *Store) CheckRoom(pool string, needed quantity.Bytes) error {
	dir, err := s.directoryPool(pool)
	if err != nil {
		return nil
	}
	free, total, err := dir.Space()
	if reserve := Reserve(total); err == nil && free < needed+reserve {
		err = fmt.Errorf("pool %s is too full: it has %d MiB free, and this needs %d MiB and leaves %d MiB for guests",
			pool, free/quantity.MiB, needed.WholeMiB(), reserve.WholeMiB())
	}
	return err
}

// Reserve is the space that copies leave free in a file system of some size, so that its guests can go on writing.
func Reserve(total quantity.Bytes) quantity.Bytes {
	return min(max(total/100, quantity.MiB), 512*quantity.MiB)
}

// IsMedia reports whether a path is that of an image or a seed.
func (s *Store) IsMedia(path string) bool {
	return SameFile(filepath.Dir(path), string(s.config.Media))
}

// NameIn returns the name that a source has in the given pool, or "" if it is not a volume of that pool.
func (s *Store) NameIn(poolName string, source domain.Source) string {
	if pool, ok := s.config.Pools[poolName]; ok {
		if name, holds := pool.VolumeAt(source); holds && object.IsPlainName(name) {
			return name
		}
	}
	return ""
}

// VolumeAt returns the volume that a source leads to, after following links, or nil if it is in no pool.
func (s *Store) VolumeAt(source domain.Source) *droverv1.Volume {
	return s.findVolume(source, Pool.VolumeAt)
}

func (s *Store) findVolume(source domain.Source, nameIn func(Pool, domain.Source) (string, bool)) *droverv1.Volume {
	for _, pool := range s.poolNames() {
		if name, holds := nameIn(s.config.Pools[pool], source); holds && object.IsPlainName(name) {
			return &droverv1.Volume{Pool: pool, Volume: name}
		}
	}
	return nil
}

// Grant lets QEMU's user open a source with os.O_RDONLY or os.O_RDWR. A source that is not a file needs nothing.
func (s *Store) Grant(source domain.Source, access int) error {
	for _, path := range source.Files() {
		if err := Grant(path, s.config.QEMU.Get(), access); err != nil {
			return err
		}
	}
	return nil
}

// Granter is Store.Grant or Store.CheckGranted.
type Granter func(source domain.Source, access int) error

// ErrNotGranted is CheckGranted's error.
var ErrNotGranted = errors.New("a migration would change its owner, and a rehearsal does not")

// CheckGranted is Grant for a rehearsal. It changes nothing, and returns ErrNotGranted if QEMU's user cannot open the source as it is.
func (s *Store) CheckGranted(source domain.Source, access int) error {
	for _, path := range source.Files() {
		if !mayOpen(path, s.config.QEMU.Get(), access) {
			return fmt.Errorf("QEMU's user cannot open %s; %w", path, ErrNotGranted)
		}
	}
	return nil
}

// RemoveSeed removes the cloud-init seed of a guest that is no longer here, because it can hold secrets.
func (s *Store) RemoveSeed(uid string) {
	if err := s.config.Media.RemoveSeed(uid); err != nil {
		s.config.Logger.Warn("cannot remove a cloud-init seed", "error", err)
	}
}

// temporaryError wraps a failure that may go away by itself.
type temporaryError struct{ error }

func (e temporaryError) Unwrap() error { return e.error }

// IsTemporary reports whether an error may go away by itself, like that of an image or a pool that cannot be reached.
func IsTemporary(err error) bool { return errors.As(err, new(temporaryError)) }
