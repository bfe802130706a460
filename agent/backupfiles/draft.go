package backupfiles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/storage/tool"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/manifest"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Draft is a backup that is being written. It is as deep in the pool as a finished one, so its files find their bases.
type Draft struct {
	shelf Shelf
	dir   string
}

// Draft returns the draft of one piece of work. It need not exist.
func (s Shelf) Draft(tag uuid.UUID) Draft { return Draft{s, draftPrefix + tag.String()} }

// Path returns the path of one of its files.
func (d Draft) Path(file string) string { return d.shelf.path(d.dir, file) }

// Begin makes the directory, which QEMU has to be able to enter. It fails if the pool has a backup of the name.
func (d Draft) Begin(name string) error {
	if _, err := os.Lstat(d.shelf.path(name)); err == nil {
		return fmt.Errorf("pool %s has a backup %s already; drover backup scan lists it", d.shelf.pool.Name, name)
	}
	return d.shelf.use(func() error {
		err := os.MkdirAll(d.Path(""), 0o755)
		return cmp.Or(err, os.Chmod(d.shelf.path(), 0o755), os.Chmod(d.Path(""), 0o755)) // whatever the umask
	})
}

// Put writes a small file. Only its owner can read it, like the disks, because a manifest holds the VM's cloud-init files.
func (d Draft) Put(file string, content []byte) error {
	return d.shelf.use(func() error { return cmp.Or(os.WriteFile(d.Path(file), content, 0o600), storage.Sync(d.Path(file))) })
}

// Write makes the file of a disk: a blank one for QEMU to fill, or a full copy.
func (d Draft) Write(ctx context.Context, file string, content storage.Content) error {
	content.Format = diskimage.QCOW2
	if err := d.Put(file, nil); err != nil {
		return err
	}
	return d.shelf.pool.Use(func(as *hypervisor.User) error { return content.Write(ctx, as, d.Path(file)) })
}

// WriteChanges makes the file of a disk that no guest has open, with only what differs from a base.
// It begins as an empty overlay of the disk, and qemu-img fills in whatever it would lose by being put on the base.
func (d Draft) WriteChanges(ctx context.Context, file string, from storage.Origin, base string, advanced func(fraction float64)) error {
	if err := d.Put(file, nil); err != nil {
		return err
	}
	return d.shelf.pool.Use(func(as *hypervisor.User) error {
		path, as := d.Path(file), cmp.Or(as, from.Reader)
		if err := tool.QEMUImg(ctx, as, nil, "create", "-q", "-f", "qcow2", "-b", from.Address, "-F", "qcow2", path); err != nil {
			return err
		}
		return tool.QEMUImg(ctx, as, advanced, "rebase", "-f", "qcow2", "-b", backingName(base, file), "-F", "qcow2", path)
	})
}

// Finish completes a manifest with the sizes and the checksums of its files, and gives the backup its name.
func (d Draft) Finish(ctx context.Context, m *storev1.BackupManifest, advanced func(done, total uint64)) error {
	status := m.GetBackup().GetStatus()
	status.Bytes = 0
	for _, file := range status.GetFiles() {
		if err := d.link(ctx, file, status.GetBase()); err != nil {
			return err
		}
		status.Bytes += file.GetBytes()
	}
	// A file is read for its checksum while the last of it is still on its way to the disk.
	var done uint64
	var syncs errgroup.Group
	for _, file := range status.GetFiles() {
		path := d.Path(file.GetFile())
		syncs.Go(func() error { return d.shelf.use(func() error { return storage.Sync(path) }) })
		sum, err := d.shelf.checksum(ctx, path, func(n int) {
			done += uint64(n)
			advanced(done, status.GetBytes())
		})
		if err != nil {
			return errors.Join(err, syncs.Wait())
		}
		file.Xxh64 = sum
	}
	status.EndTime = timestamppb.Now()
	if err := errors.Join(d.putManifests(ctx, m), syncs.Wait()); err != nil {
		return err
	}
	return d.shelf.use(func() error {
		if err := storage.Sync(d.Path("")); err != nil {
			return err
		}
		err := os.Rename(d.Path(""), d.shelf.path(m.GetBackup().GetMetadata().GetName()))
		return cmp.Or(err, storage.Sync(d.shelf.path()), storage.Sync(d.shelf.pool.Path))
	})
}

// link gives an incremental file its backing file, and measures any.
func (d Draft) link(ctx context.Context, file *droverv1.BackupFile, base string) error {
	path := d.Path(file.GetFile())
	return d.shelf.pool.Use(func(as *hypervisor.User) (err error) {
		if file.GetIncremental() {
			err = tool.QEMUImg(ctx, as, nil, "rebase", "-u", "-f", "qcow2", "-b", backingName(base, file.GetFile()), "-F", "qcow2", path)
		}
		if err == nil {
			file.Bytes, _, err = storage.Measure(path)
		}
		return err
	})
}

func (d Draft) putManifests(ctx context.Context, m *storev1.BackupManifest) error {
	m.FormatVersion = FormatVersion
	whole, errWhole := protojson.MarshalOptions{Multiline: true}.Marshal(m)
	meta := m.GetVm().GetMetadata()
	vm, errVM := manifest.YAML(&droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: meta.GetName(), Labels: meta.GetLabels(), Annotations: meta.GetAnnotations()},
		Spec:     m.GetVm().GetSpec(),
	})
	if err := cmp.Or(errWhole, errVM, d.Put(manifestName, append(whole, '\n')), d.Put(vmName, vm)); err != nil {
		return err
	}
	sums, err := d.shelf.sums(ctx, d.dir, m)
	if err != nil {
		return err
	}
	return d.Put(sumsName, []byte(sums))
}

// Discard removes the draft and, if that has already been given its name, the backup.
func (d Draft) Discard(backup *droverv1.Backup) error {
	if err := d.shelf.use(func() error { return os.RemoveAll(d.Path("")) }); err != nil {
		return err
	}
	if m, _ := d.shelf.Read(backup.GetMetadata().GetName()); m.GetBackup().GetMetadata().GetUid() != backup.GetMetadata().GetUid() {
		return nil
	}
	return d.shelf.Remove(backup)
}
