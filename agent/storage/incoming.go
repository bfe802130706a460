package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/diskimage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Incoming is a volume that one migration makes. Until it is kept it has a second, hidden name with
// the migration's UID. That link is the proof, even after a crash, that the volume is this attempt's to remove.
type Incoming struct {
	pool         Directory
	path, hidden string
}

// Incoming returns a volume of a migration, which need not have been made.
func (d Directory) Incoming(migration uuid.UUID, volume string) (Incoming, error) {
	path, err := d.File(volume)
	return Incoming{d, path, filepath.Join(d.Path, incomingPrefix+migration.String()+"-"+volume)}, err
}

// Path returns where it is.
func (in Incoming) Path() string { return in.path }

// Make makes it blank, and fails if there is a volume of that name.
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
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return errors.Join(os.Link(in.hidden, in.path), syncDir(filepath.Dir(in.path)))
}

// Open opens it for writing, if it has been made and neither kept nor discarded.
func (in Incoming) Open() (*os.File, error) {
	return within(in.pool, func() (*os.File, error) { return os.OpenFile(in.hidden, os.O_WRONLY, 0) })
}

// Keep makes it a volume like any other.
func (in Incoming) Keep() error { return in.remove(in.hidden) }

func (in Incoming) remove(path string) error {
	return in.pool.use(func(*hypervisor.User) error { return remove(path) })
}

// Discard removes it, and never another volume of its name.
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
