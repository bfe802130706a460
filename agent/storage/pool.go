// Package storage is a host's storage pools: directories of volumes that manifests refer to by name.
//
// That two hosts share a pool is proved from its contents and never assumed from its path. Each
// pool holds a file with a random ID, which the scheduler goes by. A copy of the directory has the
// same ID, so before each migration the source also makes a new file that the target must see.
package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// These names cannot be volumes', which begin with a letter or digit.
const (
	idFile      = ".drover-pool-id"
	proofPrefix = ".drover-proof-"
	draftPrefix = ".drover-new-"
)

// Pool is a directory of volumes.
type Pool struct{ Name, Dir string }

// ID returns the identity of the pool's storage, which the first host to see it makes up.
func (p Pool) ID() (string, error) {
	path := filepath.Join(p.Dir, idFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = p.publish(idFile, 0o644, func(f *os.File) error { _, err := f.WriteString(uuid.NewString() + "\n"); return err }); err == nil {
			data, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return "", fmt.Errorf("pool %s: %w", p.Name, err)
	}
	id, err := uuid.Parse(strings.TrimSpace(string(data)))
	if err != nil {
		return "", fmt.Errorf("pool %s: %s does not hold a UUID", p.Name, path)
	}
	return id.String(), nil
}

// publish makes a file appear whole, unless there is one already. A link, unlike a rename, never
// replaces what another host has just made.
func (p Pool) publish(name string, mode fs.FileMode, fill func(*os.File) error) error {
	draft, err := os.CreateTemp(p.Dir, draftPrefix)
	if err != nil {
		return err
	}
	if err = errors.Join(fill(draft), draft.Chmod(mode), draft.Sync(), draft.Close()); err == nil {
		if err = os.Link(draft.Name(), filepath.Join(p.Dir, name)); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	return errors.Join(err, os.Remove(draft.Name()))
}

func (p Pool) path(volume string) (string, error) {
	if volume == "" || volume[0] == '.' || strings.ContainsRune(volume, '/') {
		return "", fmt.Errorf("%q is not a volume's name", volume)
	}
	return filepath.Join(p.Dir, volume), nil
}

// Find returns the path of a volume that exists.
func (p Pool) Find(volume string) (string, error) {
	path, err := p.path(volume)
	if err != nil {
		return "", err
	}
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("pool %s has no volume %s", p.Name, volume)
	case err != nil:
		return "", fmt.Errorf("pool %s: %w", p.Name, err)
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("volume %s of pool %s is not a regular file", volume, p.Name)
	}
	return path, nil
}

// Provide makes a blank, sparse volume if there is none of that name.
func (p Pool) Provide(volume string, size quantity.Bytes) error {
	path, err := p.path(volume)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	if err := p.publish(volume, 0o600, func(f *os.File) error { return f.Truncate(size.WholeMiB() * int64(quantity.MiB)) }); err != nil {
		return fmt.Errorf("make volume %s in pool %s: %w", volume, p.Name, err)
	}
	return nil
}

// Direct reports whether a file can be opened to bypass the page cache.
func Direct(path string) bool {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECT, 0)
	return err == nil && f.Close() == nil
}

func (p Pool) proofPath(proof uuid.UUID) string {
	return filepath.Join(p.Dir, proofPrefix+proof.String())
}

// LeaveProof makes the file that CheckProof looks for.
func (p Pool) LeaveProof(proof uuid.UUID) error {
	if err := os.WriteFile(p.proofPath(proof), nil, 0o644); err != nil {
		return fmt.Errorf("pool %s: %w", p.Name, err)
	}
	return nil
}

// CheckProof returns an error unless this is the storage in which another host left a proof.
func (p Pool) CheckProof(proof uuid.UUID) error {
	if _, err := os.Stat(p.proofPath(proof)); err != nil {
		return fmt.Errorf("its pool %s is not the source's storage: a file that the source has just made is not in it", p.Name)
	}
	return nil
}

// RemoveProof undoes LeaveProof, if that was done.
func (p Pool) RemoveProof(proof uuid.UUID) error {
	if err := os.Remove(p.proofPath(proof)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
