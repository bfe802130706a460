package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Incoming is a volume that one migration creates. Until it is kept, it has a second, hidden name that contains the migration's
// UID. That link proves, even after a crash, that this migration created the volume and may remove it.
type Incoming struct {
	pool         Directory
	path, hidden string
}

// Incoming returns the copy of a volume that a migration brings to this host. The copy need not exist yet.
func (s *Store) Incoming(migration uuid.UUID, volume Volume) (Incoming, error) {
	dir, err := s.directoryPool(volume.GetPool())
	if err != nil {
		return Incoming{}, err
	}
	return dir.Incoming(migration, volume.GetVolume())
}

// Incoming is like Store.Incoming, for a volume of this pool.
func (d Directory) Incoming(migration uuid.UUID, volume string) (Incoming, error) {
	path, err := d.File(volume)
	return Incoming{d, path, filepath.Join(d.Path, incomingPrefix+migration.String()+"-"+volume)}, err
}

// incomingSpace returns the space that unfinished copies take in the pool. A file that cannot be measured counts as empty.
func (d Directory) incomingSpace() (space quantity.Bytes) {
	entries, _ := d.list()
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), incomingPrefix) {
			_, used, _ := Measure(filepath.Join(d.Path, entry.Name()))
			space += quantity.Bytes(used)
		}
	}
	return space
}

// Exists reports whether the pool has a volume of this name, whoever created it.
func (in Incoming) Exists() bool {
	_, err := os.Lstat(in.path)
	return err == nil
}

// FreeSpace returns the space that is left in the volume's pool.
func (in Incoming) FreeSpace() (quantity.Bytes, error) {
	free, _, err := in.pool.Space()
	return free, err
}

// Make creates the volume, blank. It fails if a volume of that name exists.
func (in Incoming) Make(ctx context.Context, format droverv1.DiskFormat, size uint64) error {
	return in.pool.use(func(as *hypervisor.User) error { return in.make(ctx, as, format, size) })
}

func (in Incoming) make(ctx context.Context, as *hypervisor.User, format droverv1.DiskFormat, size uint64) error {
	f, err := os.OpenFile(in.hidden, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	if format == diskimage.QCOW2 {
		_, err = runAs(ctx, as, "qemu-img", "create", "-q", "-f", "qcow2", in.hidden, fmt.Sprint(size))
	} else {
		err = f.Truncate(int64(size))
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return errors.Join(os.Link(in.hidden, in.path), syncDir(filepath.Dir(in.path)))
}

// Open opens the volume for writing. That works only after Make, and before Keep or Discard.
func (in Incoming) Open() (*os.File, error) {
	return withAccess(in.pool, func() (*os.File, error) { return os.OpenFile(in.hidden, os.O_WRONLY, 0) })
}

// Keep removes the hidden name, after which this is an ordinary volume.
func (in Incoming) Keep() error { return in.remove(in.hidden) }

func (in Incoming) remove(path string) error {
	return in.pool.use(func(*hypervisor.User) error { return remove(path) })
}

// Discard removes the volume if this migration created it, and leaves any other of the same name.
func (in Incoming) Discard() error {
	ours, err := os.Lstat(in.hidden)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if there, err := os.Lstat(in.path); err == nil && os.SameFile(ours, there) {
		if err := in.remove(in.path); err != nil {
			return err
		}
	}
	return in.Keep()
}
