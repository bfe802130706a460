package diskwork

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/drover-kvm/drover/agent/backupfiles"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Moves, clones and restores make volumes. Each first leaves a proof in their pools, once it has seen that their names are free.
// So whichever host settles the work knows that the volumes of those names are the work's own.

// claim returns an error unless the work's new volumes have free names, and their pools have room for some bytes each.
func (w *Work) claim(ctx context.Context, space func(i int) quantity.Bytes) error {
	needed := map[string]quantity.Bytes{}
	for i, volume := range w.order.GetResults() {
		layers, errLayers := w.store.Layers(volume)
		switch _, err := w.store.DiskSize(ctx, volume); {
		case err == nil || layers.Layered():
			return fmt.Errorf("pool %s already has a volume %s, which Drover will not overwrite; delete it if it is stale",
				volume.GetPool(), volume.GetVolume())
		case !errors.Is(err, fs.ErrNotExist) || errLayers != nil:
			return cmp.Or(errLayers, err)
		}
		needed[volume.GetPool()] += space(i)
		if err := w.store.CheckRoom(volume.GetPool(), needed[volume.GetPool()]); err != nil {
			return err
		}
	}
	return w.store.EachPool(w.order.GetResults(), func(pool storage.Pool, _ *droverv1.Disk) error { return pool.LeaveProof(ctx, w.tag) })
}

// hasProof reports whether the work has left its proof in a pool.
func (w *Work) hasProof(ctx context.Context, pool storage.Pool) (bool, error) {
	err := pool.CheckProof(ctx, w.tag)
	if errors.Is(err, storage.ErrNoProof) {
		return false, nil
	}
	return err == nil, err
}

// release gives up the claim. Unless keep is set, it first removes the volumes that the work has made. It never fails, because
// what is left behind does no harm, and must not keep the VM from booting.
func (w *Work) release(ctx context.Context, keep bool) {
	for _, name := range poolsOf(w.order.GetResults()) {
		if err := w.releasePool(ctx, name, keep); err != nil && w.record.GetTries() > 0 {
			w.note("pool %s may have a partial copy left: %v", name, err)
		}
	}
}

func (w *Work) releasePool(ctx context.Context, name string, keep bool) error {
	if !w.reaches(name) {
		return errors.New("it cannot be reached")
	}
	pool, _ := w.store.Pool(name) // reaches has found it
	claimed, err := w.hasProof(ctx, pool)
	if !claimed {
		return err
	}
	for _, volume := range w.order.GetResults() {
		if volume.GetPool() == name && !keep {
			err = errors.Join(err, pool.Remove(ctx, volume.GetVolume()), pool.Purge(ctx, volume.GetVolume()))
		}
	}
	if dir := pool.Traits().Directory; dir != nil {
		err = errors.Join(err, dir.RemoveDrafts(w.tag))
	}
	if err != nil {
		return err
	}
	return pool.RemoveProof(ctx, w.tag)
}

// fill makes a new volume.
func (w *Work) fill(ctx context.Context, volume *droverv1.Disk, content storage.Content) error {
	pool, err := w.store.Pool(volume.GetPool())
	if err != nil {
		return err
	}
	content.Format, content.Tag = volume.GetFormat(), w.tag
	return pool.Provide(ctx, volume.GetVolume(), func() (storage.Content, error) { return content, nil })
}

// copyDisk fills a new volume from a snapshot of a disk or, given "", from a disk that no guest has open.
func (w *Work) copyDisk(ctx context.Context, disk, volume *droverv1.Disk, snapshot string) error {
	pool, err := w.store.Pool(disk.GetPool())
	if err != nil {
		return err
	}
	from, err := pool.Origin(ctx, disk.GetVolume(), disk.GetFormat(), snapshot)
	if err != nil {
		return err
	}
	size, _ := w.sizeOf(ctx, disk) // it only scales the progress
	return w.fill(ctx, volume, storage.Content{From: from, Pace: w.pace("copying "+storage.Name(disk), size)})
}

// settleCopies is for work that is done once all of its new volumes are whole.
func (w *Work) settleCopies(ctx context.Context) (bool, error) {
	w.release(ctx, w.record.GetCommitted())
	return w.record.GetCommitted(), nil
}

// blankTPM stands for a TPM that has yet to be made. A VM whose volume for it is missing does not boot.
var blankTPM = storage.Content{Size: quantity.KiB}

// clone copies a running guest from a snapshot of its own, which settleClone deletes again.
func (w *Work) clone(ctx context.Context) error {
	disks, snapshot := w.order.GetDisks(), w.order.GetSnapshot()
	if err := w.claim(ctx, func(i int) quantity.Bytes { return w.spaceOf(ctx, disks[min(i, len(disks)-1)]) }); err != nil {
		return err
	}
	if snapshot == "" && w.live != nil {
		snapshot = w.id()
		if err := w.takeSnapshot(ctx); err != nil {
			return err
		}
	}
	for i, volume := range w.order.GetResults() {
		var err error
		if disk := w.originalOf(i, snapshot); disk != nil {
			err = w.copyDisk(ctx, disk, volume, snapshot)
		} else if strings.HasSuffix(volume.GetVolume(), string(object.TPMState)) {
			err = w.fill(ctx, volume, blankTPM)
		}
		if err != nil {
			return err
		}
	}
	return w.commit()
}

// originalOf returns the volume that one of a clone's is copied from, or nil for a state file that the VM has yet to boot with.
// The names of a clone's state files end as their kinds do.
func (w *Work) originalOf(i int, snapshot string) *droverv1.Disk {
	disks := w.order.GetDisks()
	if i < len(disks) && !w.isStateFile(disks[i]) {
		return disks[i]
	}
	for _, disk := range disks {
		file := object.StateFileIn(w.vm.GetSpec(), disk)
		if file != "" && strings.HasSuffix(w.order.GetResults()[i].GetVolume(), string(file)) && w.hasStateFile(disk, snapshot) {
			return disk
		}
	}
	return nil
}

func (w *Work) settleClone(ctx context.Context) (bool, error) {
	done, _ := w.settleCopies(ctx)
	return done, w.undoSnapshot(ctx)
}

func (w *Work) restore(ctx context.Context) error {
	backup := w.order.GetBackup()
	shelf, err := backupfiles.Open(ctx, w.store, backup.GetSpec().GetPool(), backup.GetStatus().GetStorage().GetId())
	if err != nil {
		return err
	}
	files := w.filesToRestore()
	if err := w.claim(ctx, func(i int) quantity.Bytes { return quantity.Bytes(min(files[i].GetBytes(), files[i].GetSize())) }); err != nil {
		return err
	}
	if err := shelf.Verify(ctx, backup, w.meter.counter("checking the backup")); err != nil {
		return err
	}
	for i, file := range files {
		var err error
		if volume := w.order.GetResults()[i]; file != nil {
			from, pace := shelf.Origin(backup.GetMetadata().GetName(), file), w.pace("restoring "+file.GetFile(), file.GetSize())
			err = w.fill(ctx, volume, storage.Content{From: from, Pace: pace})
		} else if object.StateFileIn(w.vm.GetSpec(), volume) == object.TPMState {
			err = w.fill(ctx, volume, blankTPM)
		}
		if err != nil {
			return err
		}
	}
	return w.commit()
}

// filesToRestore returns the backup's file for each of the VM's volumes, or nil for a state file that the backup lacks.
func (w *Work) filesToRestore() []*droverv1.BackupFile {
	stored, files := w.order.GetBackup().GetStatus().GetFiles(), make([]*droverv1.BackupFile, len(w.order.GetResults()))
	for i, volume := range w.order.GetResults() {
		kind := object.StateFileIn(w.vm.GetSpec(), volume)
		for j, file := range stored {
			if kind == "" && j == i || kind != "" && file.GetFile() == backupfiles.NameOf(kind) {
				files[i] = file
			}
		}
	}
	return files
}
