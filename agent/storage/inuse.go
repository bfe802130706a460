package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrInUse marks a volume that was not removed because something else needs it.
var ErrInUse = errors.New("it is kept")

// checkUnused fails with ErrInUse if an overlay in the pool is based on a file, or if a QEMU has the file open. That includes a
// QEMU on another host, if the file system shares its locks.
func (d Directory) checkUnused(volume, path string) error {
	f, err := d.Open(volume)
	if err != nil {
		return nil // the removal will report the problem
	}
	defer func() { _ = f.Close() }() // it was not written
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
		return fmt.Errorf("a guest has %s open, so %w", filepath.Base(path), ErrInUse)
	}
	entries, err := d.list()
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			continue
		}
		if base, _ := d.base(filepath.Join(d.Path, entry.Name())); SameFile(base, path) {
			return fmt.Errorf("%s is based on %s, so %w", entry.Name(), filepath.Base(path), ErrInUse)
		}
	}
	return err
}

func (d Directory) list() ([]os.DirEntry, error) {
	return withAccess(d, func() ([]os.DirEntry, error) { return os.ReadDir(d.Path) })
}
