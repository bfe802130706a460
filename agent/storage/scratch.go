package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

const scratchPrefix = "rehearsal-"

// Scratch is the directory of one rehearsal's throw-away files. QEMU's user owns the files.
type Scratch struct {
	Dir  string
	qemu *hypervisor.User
}

// Scratch returns that of a rehearsal. It need not exist.
func (s *Store) Scratch(rehearsal uuid.UUID) Scratch {
	return Scratch{filepath.Join(string(s.config.Media), scratchPrefix+rehearsal.String()), s.config.QEMU.Get()}
}

// Scratches returns the rehearsals that have a directory.
func (s *Store) Scratches() (rehearsals []uuid.UUID, err error) {
	entries, err := os.ReadDir(string(s.config.Media))
	for _, entry := range entries {
		name, found := strings.CutPrefix(entry.Name(), scratchPrefix)
		if id, err := uuid.Parse(name); found && err == nil {
			rehearsals = append(rehearsals, id)
		}
	}
	return rehearsals, err
}

// Write creates a file of the directory that begins with content, and is filled up with zeros to at least a size.
func (s Scratch) Write(path string, content io.Reader, size int64) error {
	if err := os.MkdirAll(s.Dir, 0o711); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	written, err := io.Copy(f, content)
	return errors.Join(err, f.Truncate(max(written, size)), f.Close(), Grant(path, s.qemu, os.O_RDWR))
}

// Copy copies a file into the directory, and returns the path of the copy.
func (s Scratch) Copy(path string) (string, error) {
	original, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) { // its server may squash root
		err = As(s.qemu, func() (err error) { original, err = os.Open(path); return err })
	}
	if err != nil {
		return "", err
	}
	defer func() { _ = original.Close() }() // it was only read
	copied := filepath.Join(s.Dir, uuid.NewString())
	return copied, s.Write(copied, original, 0)
}

// Remove succeeds if the directory is gone already.
func (s Scratch) Remove() error { return os.RemoveAll(s.Dir) }
