package storage

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/pkg/diskimage"
)

// ErrInUse marks a volume that was not removed because something else needs it.
var ErrInUse = errors.New("it is kept")

// checkUnused refuses a file that a QEMU has open, on any host that the file system's locks reach, or
// that an overlay in the pool is based on.
func (d Directory) checkUnused(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return nil // to remove it will say what is wrong
	}
	defer func() { _ = f.Close() }() // it was not written
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
		return fmt.Errorf("a guest has %s open, so %w", filepath.Base(path), ErrInUse)
	}
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		if entry.Type().IsRegular() && SameFile(backingFile(filepath.Join(d.Path, entry.Name())), path) {
			return fmt.Errorf("%s is based on %s, so %w", entry.Name(), filepath.Base(path), ErrInUse)
		}
	}
	return err
}

// backingFile returns the path that a file names as its base if it looks like qcow2, or "".
func backingFile(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()                   // it was only read
	header, _ := io.ReadAll(io.LimitReader(f, 64<<10)) // what cannot be read names nothing
	name := diskimage.BackingFile(header)
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(path), name)
}

// SameFile reports whether two paths lead to one file.
func SameFile(a, b string) bool {
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(x, y)
}
