package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrInUse marks a volume that was not removed because something else needs it.
var ErrInUse = errors.New("it is kept")

// checkUnused fails with ErrInUse if an overlay in the pool is based on a file, or if a QEMU has the file open. That includes a
// QEMU on another host, if the file system shares its locks.
func (d Directory) checkUnused(volume, path string) error {
	if d.isOpen(path) {
		return fmt.Errorf("a guest has %s open, so %w", volume, ErrInUse)
	}
	entries, err := d.list()
	for _, entry := range entries {
		if !entry.Type().IsRegular() || volumeOf(entry.Name()) == volume {
			continue
		}
		if base, _ := d.base(filepath.Join(d.Path, entry.Name())); SameFile(base, path) || strings.HasPrefix(base, path+layerMark) {
			return fmt.Errorf("%s is based on %s, so %w", entry.Name(), filepath.Base(path), ErrInUse)
		}
	}
	return err
}

// isOpen goes by QEMU's locks. A file that cannot be opened has none.
func (d Directory) isOpen(path string) bool {
	f, err := withAccess(d, func() (*os.File, error) { return os.Open(path) })
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }() // it was not written
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// CheckClosed returns an error if a guest on any host is seen to have a volume open. Nothing can be seen of a LUN.
func (s *Store) CheckClosed(ctx context.Context, volume Volume) error {
	pool, err := s.Pool(volume.GetPool())
	if err != nil {
		return err
	}
	open := false
	if dir := pool.Traits().Directory; dir != nil {
		open = dir.isOpen(filepath.Join(dir.Path, volume.GetVolume())) // QEMU locks the whole chain
	} else if ceph := pool.Traits().Ceph; ceph != nil {
		open, err = ceph.IsOpen(ctx, volume.GetVolume())
	}
	if open {
		return fmt.Errorf("a guest has %s open, or had until a moment ago", Name(volume))
	}
	return err
}

func (d Directory) list() ([]os.DirEntry, error) {
	return withAccess(d, func() ([]os.DirEntry, error) { return os.ReadDir(d.Path) })
}
