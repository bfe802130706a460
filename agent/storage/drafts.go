package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// The maker of a draft with this prefix holds a lock on it from just after its making, until it is removed.
const lockedDraftPrefix = draftPrefix + "locked-"

// A draft without a lock is abandoned once it has not been written to for this long. An agent of the
// first release takes no lock, and only the qemu-img that it runs does.
const (
	lockedDraftPatience = 2 * time.Second
	draftPatience       = 10 * time.Minute
)

// publish makes a file appear whole, unless there is one already. A link, unlike a rename, never
// replaces what another host has just made.
func publish(path string, mode fs.FileMode, fill func(*os.File) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), lockedDraftPrefix)
	if err != nil {
		return err
	}
	// QEMU locks bytes from 100 on. On storage without locks, Sweep removes nothing.
	_ = unix.FcntlFlock(draft.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1})
	if err = errors.Join(fill(draft), draft.Chmod(mode), draft.Sync()); err == nil {
		if err = os.Link(draft.Name(), path); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	return errors.Join(err, draft.Close(), remove(draft.Name()), syncDir(filepath.Dir(path)))
}

// Sweep removes the drafts that a crash of any host has left in the pool.
func (d Directory) Sweep() error {
	entries, err := d.list()
	for _, entry := range entries {
		if path := filepath.Join(d.Path, entry.Name()); strings.HasPrefix(entry.Name(), draftPrefix) && d.abandoned(path) {
			err = errors.Join(err, d.use(func(*hypervisor.User) error { return remove(path) }))
		}
	}
	return d.wrap(err)
}

func (d Directory) abandoned(draft string) bool {
	f, err := within(d, func() (*os.File, error) { return os.Open(draft) })
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }() // it was not written
	patience := draftPatience
	if strings.HasPrefix(filepath.Base(draft), lockedDraftPrefix) {
		patience = lockedDraftPatience
	}
	info, err := f.Stat()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return err == nil && time.Since(info.ModTime()) > patience && unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type == unix.F_UNLCK
}
