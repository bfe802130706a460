package diskwork

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/backupfiles"
	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// backedUp is one disk of a backup that is being written.
type backedUp struct {
	disk   *droverv1.Disk
	target string
	file   *droverv1.BackupFile
	// records is set if the disk can keep a bitmap of its changes.
	records bool
}

// checkpoint names the bitmaps that this backup begins.
func (w *Work) checkpoint() string { return "drover-" + w.id() }

func (w *Work) openShelf(ctx context.Context) (backupfiles.Shelf, error) {
	return backupfiles.Open(ctx, w.store, w.plan.GetPool(), w.plan.GetPoolId())
}

func (w *Work) backUp(ctx context.Context) error {
	shelf, err := w.openShelf(ctx)
	if err != nil {
		return err
	}
	backup := proto.CloneOf(w.order.GetBackup())
	disks, err := w.planBackup(ctx, shelf, backup)
	if err != nil {
		return err
	}
	draft := shelf.Draft(w.tag)
	if err := draft.Begin(backup.GetMetadata().GetName()); err != nil {
		return err
	}
	w.reach("planned")
	write := w.backUpStopped
	if w.live != nil {
		write = w.backUpRunning
	}
	state, err := write(ctx, draft, disks)
	if err != nil {
		return err
	}
	status := backup.GetStatus()
	for _, file := range object.StateFiles() {
		content, has := state[file]
		if !has {
			continue
		}
		if err := draft.Put(backupfiles.NameOf(file), content); err != nil {
			return err
		}
		status.Files = append(status.Files, &droverv1.BackupFile{
			File: backupfiles.NameOf(file), Volume: storage.Name(file.Of(w.vm.GetSpec())), Size: uint64(len(content)),
		})
	}
	status.Frozen = w.record.GetFrozen()
	status.Phase = droverv1.BackupPhase_BACKUP_PHASE_SUCCEEDED
	manifest := &storev1.BackupManifest{Backup: backup, Vm: w.order.GetManifest()}
	if err := draft.Finish(ctx, manifest, w.meter.counter("computing checksums")); err != nil {
		return err
	}
	w.reach("commit")
	defer w.reach("committed")
	return w.remember(func(r *storev1.WorkRecord) { r.Committed, r.Backup = true, status })
}

// planBackup decides for each disk whether its changes are enough, and fills in the backup's files, its base and its reasons.
func (w *Work) planBackup(ctx context.Context, shelf backupfiles.Shelf, backup *droverv1.Backup) (disks []backedUp, err error) {
	status := backup.GetStatus()
	var reasons []string
	var space quantity.Bytes
	for _, disk := range slices.DeleteFunc(slices.Clone(w.order.GetDisks()), w.isStateFile) {
		b := backedUp{disk: disk, target: w.driveOf(disk)}
		b.file = &droverv1.BackupFile{File: b.target + ".qcow2", Volume: storage.Name(disk)}
		b.file.Size, err = w.sizeOf(ctx, disk)
		if err != nil {
			return nil, err
		}
		if disk.GetFormat() == diskimage.QCOW2 {
			extras, _ := w.store.Extras(disk) // what cannot be read records nothing
			b.records = extras.MayHaveBitmaps
		}
		why := w.whyFull(ctx, shelf, b)
		if errors.Is(why, hypervisor.ErrUnavailable) {
			return nil, why
		}
		b.file.Incremental = why == nil
		if why != nil {
			space += w.spaceOf(ctx, disk)
			reasons = append(reasons, fmt.Sprintf("%s is copied in full, as %v", b.target, why))
		}
		if b.records {
			status.Checkpoint = w.checkpoint()
		}
		disks, status.Files = append(disks, b), append(status.Files, b.file)
	}
	if len(reasons) == len(disks) {
		status.Base, status.BaseUid = "", ""
	}
	status.Message = strings.Join(reasons, "; ")
	return disks, w.store.CheckRoom(w.plan.GetPool(), space)
}

// whyFull returns nil if a disk's bitmap is known to have every change since the base.
func (w *Work) whyFull(ctx context.Context, shelf backupfiles.Shelf, b backedUp) error {
	status, since := w.order.GetBackup().GetStatus(), w.order.GetOldCheckpoint()
	switch {
	case b.disk.GetFormat() != diskimage.QCOW2:
		return errors.New("a raw disk keeps no record of its changes")
	case !b.records:
		return errors.New("version 2 of qcow2 keeps no record of its changes; upgrade it with qemu-img amend -o compat=1.1")
	case status.GetBase() == "":
		return errors.New(status.GetMessage()) // the leader's reason
	}
	base, err := shelf.Read(status.GetBase())
	if err == nil && base.GetBackup().GetMetadata().GetUid() != status.GetBaseUid() {
		err = fmt.Errorf("backup %s has been replaced", status.GetBase())
	}
	if err == nil {
		err = shelf.CheckBase(base.GetBackup(), b.file.GetFile(), b.file.GetVolume())
	}
	if err != nil {
		return err
	}
	doubt := errors.New("its record of changes is missing or in doubt, as after a crash")
	if w.live == nil {
		if layers, _ := w.store.Layers(b.disk); layers == nil || !layers.HasSoundBitmap(ctx, since) {
			return doubt
		}
		return nil
	}
	err = w.defineCheckpoint(since, true, b.target)
	if err == nil {
		return w.drives.ForgetCheckpoint(w.alive, w.uid, since, false)
	} else if errors.Is(err, hypervisor.ErrUnavailable) {
		return err
	}
	return doubt
}

// defineCheckpoint tells libvirt of bitmaps that some drives have. libvirt forgets a checkpoint whenever its domain stops or moves,
// while the bitmaps stay in the files. So Drover keeps the name, and libvirt has a record only during a backup.
func (w *Work) defineCheckpoint(name string, check bool, targets ...string) error {
	checkpoint, err := domain.Checkpoint(name, targets...)
	if err != nil {
		return err
	}
	return w.drives.DefineCheckpoint(w.alive, w.uid, checkpoint, check)
}

// backUpRunning has QEMU copy the disks as they are at one instant. It returns the state files of that instant.
func (w *Work) backUpRunning(ctx context.Context, draft backupfiles.Draft, disks []backedUp) (machineState, error) {
	var drives []domain.BackedUp
	var incremental, recording []string
	for _, b := range disks {
		drive := domain.BackedUp{Target: b.target, Path: draft.Path(b.file.GetFile())}
		if err := draft.Write(ctx, b.file.GetFile(), storage.Content{Size: quantity.Bytes(b.file.GetSize())}); err != nil {
			return nil, err
		}
		if err := w.store.Grant(domain.Source{Path: drive.Path}, os.O_RDWR); err != nil {
			return nil, err
		}
		if b.file.GetIncremental() {
			drive.Since, incremental = w.order.GetOldCheckpoint(), append(incremental, b.target)
		}
		if b.records {
			recording = append(recording, b.target)
		}
		drives = append(drives, drive)
	}
	backup, err := domain.Backup(drives)
	if err == nil && len(incremental) > 0 {
		err = w.defineCheckpoint(w.order.GetOldCheckpoint(), true, incremental...)
	}
	checkpoint := ""
	if err == nil && len(recording) > 0 {
		checkpoint, err = domain.Checkpoint(w.checkpoint(), recording...)
	}
	if err != nil {
		return nil, err
	}
	state, err := w.atInstant(func() error { return w.drives.BeginBackup(w.alive, w.uid, backup, checkpoint) })
	if err != nil {
		return nil, err
	}
	return state, w.awaitBackup(ctx, disks)
}

func (w *Work) awaitBackup(ctx context.Context, disks []backedUp) error {
	if limit := w.plan.GetBandwidth(); limit > 0 {
		for _, b := range disks {
			_ = w.drives.LimitJob(w.alive, w.uid, b.target, max(limit/uint64(len(disks)), 1)) // it fails if the disk is done already
		}
	}
	w.reach("copying")
	count := w.meter.counter("copying its disks")
	err := poll(ctx, func() (bool, error) {
		job, err := w.drives.Backup(w.alive, w.uid)
		count(job.Done, job.Total)
		return !job.Running, err
	})
	if err != nil {
		return cmp.Or(w.store.CheckRoom(w.plan.GetPool(), 0), err)
	}
	return nil
}

// backUpStopped has qemu-img copy the disks. It finds a disk's changes by comparing it with the base, so it reads all of both.
func (w *Work) backUpStopped(ctx context.Context, draft backupfiles.Draft, disks []backedUp) (machineState, error) {
	for _, b := range disks {
		pool, _ := w.store.Pool(b.disk.GetPool()) // checkDisks has found it
		from, err := pool.Origin(ctx, b.disk.GetVolume(), b.disk.GetFormat(), "")
		switch pace := w.pace("copying "+b.target, b.file.GetSize()); {
		case err != nil:
		case b.file.GetIncremental():
			err = draft.WriteChanges(ctx, b.file.GetFile(), from, w.order.GetBackup().GetStatus().GetBase(), pace.Advanced)
		default:
			err = draft.Write(ctx, b.file.GetFile(), storage.Content{From: from, Pace: pace})
		}
		if err != nil {
			return nil, err
		}
		if layers, _ := w.store.Layers(b.disk); b.records && layers != nil {
			if err := layers.AddBitmap(w.alive, w.checkpoint()); err != nil {
				w.note("the next backup of %s will be a full one: %v", b.target, err)
			}
		}
	}
	return w.atInstant(func() error { return nil })
}

// settleBackup leaves the disks with one checkpoint for the pool: the new one if the backup is whole, and otherwise the old.
func (w *Work) settleBackup(ctx context.Context) (bool, error) {
	done, unneeded := w.record.GetCommitted(), w.checkpoint()
	if done {
		unneeded = w.order.GetOldCheckpoint()
	}
	if w.record.GetTries() > 0 {
		if err := w.dropCheckpoint(ctx, unneeded); err != nil {
			return false, err
		}
	}
	if done {
		return true, nil
	}
	shelf, err := w.openShelf(ctx)
	if err == nil {
		err = shelf.Draft(w.tag).Discard(w.order.GetBackup())
	}
	if err != nil && w.record.GetTries() > 0 {
		w.note("pool %s may have a part of the backup left: %v", w.plan.GetPool(), err)
	}
	return false, nil
}

// dropCheckpoint ends the backup's job, removes libvirt's records of both checkpoints, and removes the bitmaps of one.
func (w *Work) dropCheckpoint(ctx context.Context, name string) error {
	if w.live != nil && w.drives != nil {
		err := cmp.Or(w.awaitLibvirt(), w.drives.AbortBackup(ctx, w.uid, w.tag.String()))
		for _, known := range []string{w.checkpoint(), w.order.GetOldCheckpoint()} {
			if err == nil && known != "" {
				err = w.drives.ForgetCheckpoint(ctx, w.uid, known, false)
			}
		}
		if err != nil {
			return err
		}
	}
	// A bitmap that stays behind costs a little memory, and a disk need not have this one at all.
	for _, disk := range w.order.GetDisks() {
		layers, _ := w.store.Layers(disk)
		switch {
		case name == "" || disk.GetFormat() != diskimage.QCOW2 || layers == nil:
		case w.live == nil:
			_ = layers.RemoveBitmap(ctx, name)
		case w.drives != nil && w.defineCheckpoint(name, false, w.driveOf(disk)) == nil:
			if err := w.drives.ForgetCheckpoint(ctx, w.uid, name, true); err != nil {
				return err
			}
		}
	}
	return nil
}
