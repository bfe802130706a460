package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// A draft is a file that is still being written. Whoever creates one with this prefix locks it at once, and holds the lock until
// the draft is removed.
const lockedDraftPrefix = draftPrefix + "locked-"

// An unlocked draft counts as abandoned once it has not been written to for this long. Drafts without the prefix above get longer:
// an agent of the first release does not lock them, except while qemu-img runs.
const (
	lockedDraftPatience = 2 * time.Second
	draftPatience       = 10 * time.Minute
)

// publish creates a file that no one sees half written, unless the file exists already. It uses a link because a rename could
// replace what another host has just created.
func publish(path string, mode fs.FileMode, fill func(*os.File) error) error {
	return publishAs(uuid.Nil, path, mode, fill)
}

// publishAs is publish with a tag in the name of the draft.
func publishAs(tag uuid.UUID, path string, mode fs.FileMode, fill func(*os.File) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), lockedDraftPrefix+tag.String())
	if err != nil {
		return err
	}
	// QEMU locks bytes from 100 on. On storage without locks, Sweep removes nothing.
	_ = unix.FcntlFlock(draft.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1})
	err = errors.Join(fill(draft), draft.Chmod(mode), draft.Sync())
	if err == nil {
		err = os.Link(draft.Name(), path)
		if errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	return errors.Join(err, draft.Close(), remove(draft.Name()), Sync(filepath.Dir(path)))
}

// replace gives a file new content, and never leaves it with a part of that.
func (d Directory) replace(path string, mode fs.FileMode, content []byte) error {
	return d.wrap(d.Use(func(*hypervisor.User) error {
		next := filepath.Join(d.Path, draftPrefix+uuid.NewString())
		if err := publish(next, mode, writeString(string(content))); err != nil {
			return err
		}
		return errors.Join(os.Rename(next, path), remove(next), Sync(d.Path))
	}))
}

// writeString returns a function that fills a file with text, for publish.
func writeString(text string) func(*os.File) error {
	return func(f *os.File) error {
		_, err := f.WriteString(text)
		return err
	}
}

// Sweep removes the drafts that a crash of any host has left in the pool.
func (d Directory) Sweep() error { return d.removeDrafts(draftPrefix, d.abandoned) }

// RemoveDrafts removes at once the drafts of some work that has ended, which may be large.
func (d Directory) RemoveDrafts(tag uuid.UUID) error {
	return d.removeDrafts(lockedDraftPrefix+tag.String(), func(string) bool { return true })
}

func (d Directory) removeDrafts(prefix string, unwanted func(path string) bool) error {
	entries, err := d.list()
	err = d.wrap(err)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) && unwanted(filepath.Join(d.Path, entry.Name())) {
			err = errors.Join(err, d.removeFile(entry.Name()))
		}
	}
	return err
}

func (d Directory) abandoned(draft string) bool {
	f, err := withAccess(d, func() (*os.File, error) { return os.Open(draft) })
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }() // it was not written
	patience := draftPatience
	if strings.HasPrefix(filepath.Base(draft), lockedDraftPrefix) {
		patience = lockedDraftPatience
	}
	info, err := f.Stat()
	if err != nil || time.Since(info.ModTime()) <= patience {
		return false
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type == unix.F_UNLCK
}
