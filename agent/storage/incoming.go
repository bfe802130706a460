package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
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

// File returns the copy of another file of the same volume.
func (in Incoming) File(name string) (Incoming, error) {
	volume := filepath.Base(in.path)
	if !(&Layers{volume: volume}).Owns(name) {
		return Incoming{}, fmt.Errorf("%q is not a file of the volume %s", name, volume)
	}
	return Incoming{in.pool, filepath.Join(in.pool.Path, name), strings.TrimSuffix(in.hidden, volume) + name}, nil
}

// incomingFile returns the file whose hidden name this is, if it is one.
func incomingFile(hidden string) (file string, ok bool) {
	rest, ok := strings.CutPrefix(hidden, incomingPrefix)
	return rest[min(len(uuid.Nil.String())+1, len(rest)):], ok
}

// files returns this copy, and those of the volume's other files that the migration has begun.
func (in Incoming) files() (files []Incoming, err error) {
	entries, err := in.pool.list()
	for _, entry := range entries {
		if name, _ := incomingFile(entry.Name()); strings.HasPrefix(entry.Name(), filepath.Base(in.hidden)+layerMark) {
			files = append(files, Incoming{in.pool, filepath.Join(in.pool.Path, name), filepath.Join(in.pool.Path, entry.Name())})
		}
	}
	return append(files, in), err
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
	_, errIndex := os.Lstat(in.path + indexSuffix)
	return err == nil || errIndex == nil
}

// FreeSpace returns the space that is left in the volume's pool.
func (in Incoming) FreeSpace() (quantity.Bytes, error) {
	free, _, err := in.pool.Space()
	return free, err
}

// Make creates the file, blank. It fails if one of that name exists.
func (in Incoming) Make(ctx context.Context, format droverv1.DiskFormat, size uint64) error {
	return in.make(func(as *hypervisor.User, f *os.File) error {
		return Content{Format: format, Size: quantity.Bytes(size)}.fill(ctx, as, f)
	})
}

// MakeLayer is Make for an empty layer on top of another file.
func (in Incoming) MakeLayer(ctx context.Context, parent string, first droverv1.DiskFormat, size uint64) error {
	layers := &Layers{volume: volumeOf(filepath.Base(in.path))}
	if !layers.Owns(parent) {
		return fmt.Errorf("%q is not a file of the volume %s", parent, layers.volume)
	}
	return in.make(func(as *hypervisor.User, f *os.File) error {
		return createOverlay(ctx, as, f.Name(), parent, layers.Format(parent, first), size)
	})
}

func (in Incoming) make(fill func(*hypervisor.User, *os.File) error) error {
	return in.pool.Use(func(as *hypervisor.User) error { return in.makeAs(as, fill) })
}

func (in Incoming) makeAs(as *hypervisor.User, fill func(*hypervisor.User, *os.File) error) error {
	f, err := os.OpenFile(in.hidden, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(as, f), f.Sync(), f.Close()); err != nil {
		return err
	}
	return errors.Join(os.Link(in.hidden, in.path), Sync(filepath.Dir(in.path)))
}

// Open opens the file for reading and writing. That works only after Make, and before Keep or Discard.
func (in Incoming) Open() (*os.File, error) {
	return withAccess(in.pool, func() (*os.File, error) { return os.OpenFile(in.hidden, os.O_RDWR, 0) })
}

// Keep removes the hidden names, after which this is an ordinary volume.
func (in Incoming) Keep() error {
	files, err := in.files()
	for _, file := range files {
		err = errors.Join(err, in.remove(file.hidden))
	}
	return err
}

func (in Incoming) remove(path string) error {
	return in.pool.Use(func(*hypervisor.User) error { return remove(path) })
}

// Discard removes the volume if this migration created it, and leaves any other of the same name.
func (in Incoming) Discard() error {
	files, err := in.files()
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the pool is gone, and the copies with it
	}
	for _, file := range slices.Backward(files) {
		err = errors.Join(err, file.discardFile())
	}
	return err
}

func (in Incoming) discardFile() error {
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
	return in.remove(in.hidden)
}
