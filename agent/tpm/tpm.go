// Package tpm carries the state of emulated TPMs between a host and the pools.
//
// swtpm keeps its state in a directory of libvirt's, which before libvirt 10.10 cannot be anywhere else, and which AppArmor and a server
// that squashes root would keep it from having in a pool. So the volume in the pool is a copy: it fills that directory before a boot,
// and is replaced whenever swtpm has written.
//
// The volume is a tar archive of the one file that matters. Unlike the file itself, that survives the padding which qemu-img adds
// when it copies a volume. A volume of only zeros stands for a TPM that has yet to be made.
package tpm

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fsnotify/fsnotify"
	"github.com/google/renameio/v2"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// stateName is the file with a TPM's seeds, keys and NV memory. swtpm replaces it by a rename but does not sync it, so a host that has
// lost power may have only a part.
const stateName = "tpm2-00.permall"

// ErrNoState is returned for a domain of whose TPM this host has nothing, or only a part.
var ErrNoState = errors.New("libvirt has no whole state of its TPM")

// Dir is the directory in which libvirt keeps the state of every TPM on a host, by the UUID of its domain.
type Dir string

// LibvirtDir is where that is.
const LibvirtDir Dir = "/var/lib/libvirt/swtpm"

func (d Dir) of(uid string) string { return filepath.Join(string(d), uid, "tpm2") }

// Pack returns the state of a domain's TPM as a volume holds it.
func (d Dir) Pack(uid string) ([]byte, error) {
	state, err := os.ReadFile(filepath.Join(d.of(uid), stateName))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !isWhole(state) {
		return nil, ErrNoState
	} else if err != nil {
		return nil, err
	}
	var volume bytes.Buffer
	archive := tar.NewWriter(&volume)
	err = archive.WriteHeader(&tar.Header{Name: stateName, Mode: 0o600, Size: int64(len(state))})
	if err == nil {
		_, err = archive.Write(state)
	}
	err = errors.Join(err, archive.Close())
	return volume.Bytes(), err
}

// isWhole checks a state as swtpm does before it reads one: its header ends with the length of the file.
func isWhole(state []byte) bool {
	const lengthAt, headerSize = 6, 10
	return len(state) >= headerSize && int(binary.BigEndian.Uint32(state[lengthAt:])) == len(state)
}

// Unpack replaces whatever this host has of a domain's TPM with the content of a volume. libvirt gives the file to swtpm's user.
func (d Dir) Unpack(uid string, volume []byte) error {
	if len(bytes.Trim(volume, "\x00")) == 0 {
		return d.Remove(uid)
	}
	archive := tar.NewReader(bytes.NewReader(volume))
	header, err := archive.Next()
	if err != nil || header.Name != stateName {
		return errors.New("it is not a tar archive of " + stateName)
	}
	state, err := io.ReadAll(archive)
	if err != nil {
		return fmt.Errorf("its archive is cut short: %w", err)
	}
	if err := d.Remove(uid); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(d.of(uid)), 0o711), os.Mkdir(d.of(uid), 0o700)); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(d.of(uid), stateName), state, 0o600, renameio.WithTempDir(d.of(uid)))
}

// Remove deletes this host's copy. It refuses if hosts share the directory, where that would be the running guest's only one.
func (d Dir) Remove(uid string) error {
	if err := uuid.Validate(uid); err != nil {
		return err
	}
	var stat unix.Statfs_t
	if unix.Statfs(string(d), &stat) == nil && slices.Contains(sharedFileSystems, uint32(stat.Type)) {
		return fmt.Errorf("%s is on shared storage, and has to be each host's own; Drover copies a TPM's state to its pool", d)
	}
	return os.RemoveAll(filepath.Join(string(d), uid))
}

var sharedFileSystems = []uint32{unix.NFS_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.OCFS2_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}

// Watch calls changed whenever a domain's TPM may have a new state, until ctx ends. It returns once it is watching.
func (d Dir) Watch(ctx context.Context, uid string, changed func()) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	if err := watcher.Add(d.of(uid)); err != nil {
		return errors.Join(err, watcher.Close())
	}
	go func() {
		defer func() { _ = watcher.Close() }() // nothing was written
		for {
			select {
			case <-ctx.Done():
				return
			case <-watcher.Errors: //nolint:errcheck // events were lost
				changed()
			case event := <-watcher.Events:
				if filepath.Base(event.Name) == stateName {
					changed()
				}
			}
		}
	}()
	return nil
}
