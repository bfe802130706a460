// Package backupfiles is the format of backups in a pool.
//
// Each backup is a directory under drover-backups, which needs nothing of Drover's to be restored:
//
//	vda.qcow2, ...  a file for each disk. An incremental one has ../BASE/vda.qcow2 as its backing file.
//	variables.raw   the UEFI variables, if the VM has any
//	tpm.tar         the state of the TPM, if it has one
//	vm.yaml         the VM's manifest
//	manifest.json   that VM, and the Backup with the size and the checksum of each disk
//	XXH64SUMS       the checksums of all of these, for xxhsum -c
//
// A backup is written under a hidden name, and gets its own only once all of it is on disk.
package backupfiles

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// FormatVersion is the format of manifest.json that this release writes.
const FormatVersion = 1

const (
	shelfName     = "drover-backups"
	manifestName  = "manifest.json"
	vmName        = "vm.yaml"
	sumsName      = "XXH64SUMS"
	draftPrefix   = ".new-"
	removedPrefix = ".removed-"
	variablesName = "variables.raw"
	tpmName       = "tpm.tar"
)

// NameOf returns the name that a state file has in a backup.
func NameOf(file object.StateFile) string {
	if file == object.TPMState {
		return tpmName
	}
	return variablesName
}

// Shelf is the backups of one pool.
type Shelf struct{ pool storage.Directory }

// Open returns the backups of a pool, if that is the storage that the host knows. id, unless it is "", is the ID that it must have.
func Open(ctx context.Context, store *storage.Store, pool, id string) (Shelf, error) {
	health, err := store.Probe(ctx, pool)
	if err != nil {
		return Shelf{}, err
	}
	found, _ := store.Pool(pool) // Probe has found it
	switch dir := found.Traits().Directory; {
	case dir == nil:
		return Shelf{}, fmt.Errorf("pool %s is not a directory, and cannot hold backups", pool)
	case id != "" && id != health.GetId():
		return Shelf{}, fmt.Errorf("pool %s is not the storage that holds the backup", pool)
	default:
		return Shelf{*dir}, nil
	}
}

func (s Shelf) path(elements ...string) string {
	return filepath.Join(s.pool.Path, shelfName, filepath.Join(elements...))
}

func (s Shelf) use(work func() error) error {
	return s.pool.Use(func(*hypervisor.User) error { return work() })
}

// Names lists the backups.
func (s Shelf) Names() (names []string, err error) {
	var entries []os.DirEntry
	err = s.use(func() (err error) {
		entries, err = os.ReadDir(s.path())
		return err
	})
	for _, entry := range entries {
		if entry.IsDir() && object.IsPlainName(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

func (s Shelf) readFile(backup, file string) (data []byte, err error) {
	err = s.use(func() (err error) {
		data, err = os.ReadFile(s.path(backup, file))
		return err
	})
	return data, err
}

// Damage is the error for a backup of which something is missing or has changed. Any other error leaves that unknown.
type Damage struct{ Backup, What string }

func (d *Damage) Error() string { return "backup " + d.Backup + " is damaged: " + d.What }

// asDamage turns the error for a file that is missing into Damage, and returns any other as it is.
func asDamage(backup, file string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return &Damage{backup, file + " is missing"}
	}
	return err
}

// Read returns a backup's manifest.
func (s Shelf) Read(name string) (*storev1.BackupManifest, error) {
	if !object.IsPlainName(name) {
		return nil, fmt.Errorf("%q is not the name of a backup", name)
	}
	data, err := s.readFile(name, manifestName)
	if err != nil {
		return nil, asDamage(name, manifestName, err)
	}
	m := new(storev1.BackupManifest)
	err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, m)
	oddName := func(file *droverv1.BackupFile) bool { return !object.IsPlainName(file.GetFile()) }
	switch files := m.GetBackup().GetStatus().GetFiles(); {
	case m.GetFormatVersion() > FormatVersion:
		return nil, fmt.Errorf("backup %s has format %d, and this release reads formats up to %d; upgrade this drover-agent",
			name, m.GetFormatVersion(), FormatVersion)
	case err != nil || m.GetVm().GetSpec() == nil || len(files) == 0 || slices.ContainsFunc(files, oddName):
		return nil, &Damage{name, manifestName + " cannot be read"}
	case m.GetBackup().GetMetadata().GetName() != name:
		return nil, &Damage{name, "its directory has been renamed from " + m.GetBackup().GetMetadata().GetName()}
	default:
		return m, nil
	}
}

// Remove deletes a backup, unless another is based on it. It leaves alone one of the same name that has another UID.
func (s Shelf) Remove(backup *droverv1.Backup) error {
	name := backup.GetMetadata().GetName()
	names, err := s.Names()
	if err != nil {
		return err
	}
	m, err := s.Read(name)
	if _, damaged := errors.AsType[*Damage](err); err != nil && !damaged {
		return err
	}
	ours := slices.Contains(names, name) && (m == nil || m.GetBackup().GetMetadata().GetUid() == backup.GetMetadata().GetUid())
	for _, other := range names {
		if m, _ := s.Read(other); ours && m.GetBackup().GetStatus().GetBase() == name {
			return fmt.Errorf("backup %s in the same pool is based on it", other)
		}
	}
	// The rename keeps a backup that is half deleted from being taken for a whole one.
	return s.use(func() error {
		if ours {
			if err := errors.Join(os.RemoveAll(s.path(removedPrefix+name)), os.Rename(s.path(name), s.path(removedPrefix+name))); err != nil {
				return err
			}
		}
		return os.RemoveAll(s.path(removedPrefix + name))
	})
}

// formatOf returns the format of a backup's file.
func formatOf(file string) droverv1.DiskFormat {
	if file == variablesName || file == tpmName {
		return diskimage.Raw
	}
	return diskimage.QCOW2
}

// Origin returns what to restore a file from. Call Verify first, which also checks what the file refers to.
func (s Shelf) Origin(backup string, file *droverv1.BackupFile) storage.Origin {
	path := s.path(backup, file.GetFile())
	return storage.Origin{Address: path, Reader: s.pool.Reader(path), Format: formatOf(file.GetFile()), Whole: !file.GetIncremental()}
}
