package diskwork

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
)

// move copies a disk to another pool. The move takes effect when the old volume loses its name, which any host can see,
// and the guest does not write to the new one before that.
func (w *Work) move(ctx context.Context) error {
	disk, moved := w.order.GetDisks()[0], w.order.GetResults()[0]
	from, _ := w.store.Pool(disk.GetPool()) // checkDisks has found it
	if !w.reaches(moved.GetPool()) {
		return fmt.Errorf("the host that has taken the move over does not have the storage that was meant by pool %s", moved.GetPool())
	}
	layers, err := w.store.Layers(disk)
	if err := cmp.Or(err, w.checkMove(ctx, layers)); err != nil {
		return err
	}
	// The old pool is next written to with the guest paused, when it is too late to give up.
	if err := cmp.Or(from.LeaveProof(ctx, w.tag), from.RemoveProof(w.alive, w.tag)); err != nil {
		return err
	}
	space := w.spaceOf(ctx, disk)
	if layers.Layered() {
		all, _ := layers.Space() // a file that cannot be measured fails the copy
		space = quantity.Bytes(all)
	}
	if err := w.claim(ctx, func(int) quantity.Bytes { return space }); err != nil {
		return err
	}
	retire := func() error { return from.Retire(w.alive, disk.GetVolume()) }
	if w.live == nil {
		if err := w.copyClosed(ctx, layers); err != nil {
			return err
		}
		w.reach("pivot")
		if err := retire(); err != nil {
			return err
		}
		return w.commit()
	}
	if err := w.mirror(ctx, layers); err != nil {
		return err
	}
	return w.pivot(w.driveOf(disk), func() error {
		if !w.writesTo(disk, moved) {
			return w.jobFailed(w.driveOf(disk), moved.GetPool())
		}
		return retire()
	})
}

// keepsFiles reports whether the move can copy the volume's files as they are, and so loses nothing that is in them.
func (w *Work) keepsFiles(layers *storage.Layers) bool {
	disk, moved := w.order.GetDisks()[0], w.order.GetResults()[0]
	sameFormat := domain.FormatName(disk.GetFormat()) == domain.FormatName(moved.GetFormat())
	return layers != nil && w.traits(moved.GetPool()).Directory != nil && sameFormat &&
		(disk.GetFormat() != diskimage.QCOW2 || w.store.CheckSelfContained(disk) == nil)
}

// checkMove refuses a move that would lose snapshots, whoever has made them.
func (w *Work) checkMove(ctx context.Context, layers *storage.Layers) error {
	disk := w.order.GetDisks()[0]
	if layers.Layered() && !w.keepsFiles(layers) {
		return fmt.Errorf("the snapshots of %s can move only to a directory, and in the same format; delete them first", storage.Name(disk))
	}
	if ceph := w.traits(disk.GetPool()).Ceph; ceph != nil {
		if ids, others, err := ceph.Snapshots(ctx, disk.GetVolume()); err != nil || len(ids) > 0 || others {
			return cmp.Or(err, fmt.Errorf("the snapshots of %s cannot leave Ceph; delete them first", storage.Name(disk)))
		}
	}
	if layers == nil {
		return nil
	}
	if overlay := w.store.BackingFiles(ctx, disk.GetPool())[disk.GetVolume()]; overlay != "" {
		return fmt.Errorf("%s is based on %s", overlay, storage.Name(disk))
	}
	if disk.GetFormat() != diskimage.QCOW2 || w.keepsFiles(layers) && (w.live == nil || layers.Head() != disk.GetVolume()) {
		return nil
	}
	extras, err := w.store.Extras(disk)
	if err == nil && extras.Snapshots > 0 {
		err = fmt.Errorf("%s has %s, which this copy would drop; stop the VM and move it in the same format, or delete them with qemu-img",
			storage.Name(disk), spelling.Count(extras.Snapshots, "internal snapshot"))
	}
	return err
}

func (w *Work) copyFiles(ctx context.Context, layers *storage.Layers, skipHead bool) error {
	to := w.traits(w.order.GetResults()[0].GetPool()).Directory
	return layers.CopyTo(ctx, *to, skipHead, func(file string) storage.Content {
		size, _, _ := storage.Measure(layers.Path(file)) // it only scales the progress
		return storage.Content{Tag: w.tag, Pace: w.pace("copying "+file, size)}
	})
}

// copyClosed copies a volume that no guest has open.
func (w *Work) copyClosed(ctx context.Context, layers *storage.Layers) error {
	if w.keepsFiles(layers) {
		return w.copyFiles(ctx, layers, false)
	}
	return w.copyDisk(ctx, w.order.GetDisks()[0], w.order.GetResults()[0], "")
}

// mirror copies a volume while the guest writes to it, and returns once the copy has caught up. The files below the head do not
// change, and are copied first.
func (w *Work) mirror(ctx context.Context, layers *storage.Layers) error {
	disk, moved := w.order.GetDisks()[0], w.order.GetResults()[0]
	size, err := w.sizeOf(ctx, disk)
	if err != nil {
		return err
	}
	shallow := layers.Layered() && layers.Head() != disk.GetVolume()
	if shallow {
		err = w.copyBelowHead(ctx, layers, size)
	} else {
		err = w.fill(ctx, moved, storage.Content{Size: quantity.Bytes(size)})
	}
	if err != nil {
		return err
	}
	source, err := w.store.Locate(ctx, moved)
	if err != nil {
		return err
	}
	source.Format = cmp.Or(source.Format, domain.FormatName(moved.GetFormat()))
	into, err := domain.CopyTarget(source)
	if err := cmp.Or(err, w.store.Grant(source, os.O_RDWR), w.expectJob()); err != nil {
		return err
	}
	target := w.driveOf(disk)
	if err := w.drives.Copy(w.alive, w.uid, target, into, shallow, w.plan.GetBandwidth()); err != nil {
		return err
	}
	ready, err := w.awaitJob(ctx, target, "copying "+target)
	if err == nil && !ready {
		err = w.jobFailed(target, moved.GetPool())
	}
	return err
}

func (w *Work) copyBelowHead(ctx context.Context, layers *storage.Layers, size uint64) error {
	chain, err := layers.Chain(layers.Head())
	if err == nil && len(chain) == 1 {
		return storage.PulledError(w.order.GetDisks()[0].GetVolume())
	}
	if err := cmp.Or(err, w.copyFiles(ctx, layers, true)); err != nil {
		return err
	}
	copied, err := w.store.Layers(w.order.GetResults()[0])
	if err != nil {
		return err
	}
	return copied.AddLayer(ctx, chain[0], chain[1], w.order.GetDisks()[0].GetFormat(), size)
}

func (w *Work) settleMove(ctx context.Context) (bool, error) {
	disk, moved := w.order.GetDisks()[0], w.order.GetResults()[0]
	if err := w.abortJobs(); err != nil {
		return false, err
	}
	if w.writesTo(disk, disk) { // the running domain outranks everything else
		w.release(ctx, false)
		return false, nil
	}
	if err := w.store.CheckPools(ctx, w.order.GetDisks()); err != nil {
		return false, err
	}
	from, _ := w.store.Pool(disk.GetPool()) // CheckPools has found it
	_, err := w.store.DiskSize(ctx, disk)
	retired := errors.Is(err, fs.ErrNotExist)
	switch {
	case err != nil && !retired:
		return false, err
	case w.record.GetCommitted():
	case !retired && w.writesTo(disk, moved) && w.record.GetTries() > 0:
		if err := from.Retire(ctx, disk.GetVolume()); err != nil {
			return false, err
		}
	case !retired:
		w.release(ctx, false)
		return false, nil
	default:
		if hasMoved, err := w.mayHaveMoved(ctx); !hasMoved {
			return false, err // the attempt reports the missing volume
		}
	}
	if err := cmp.Or(w.resume(), w.commit()); err != nil {
		return false, err
	}
	w.meter.begin("removing " + storage.Name(disk))
	w.release(ctx, true)
	if err := from.Purge(ctx, disk.GetVolume()); err != nil {
		w.note("the old volume's files are left: %v", err)
	}
	return true, nil
}

// mayHaveMoved is for a disk whose old volume is gone. A new one of its name is the move's own only if the move has left its proof
// there, or if another host may have finished the move. If this host cannot see the new pool, that host has the volume.
func (w *Work) mayHaveMoved(ctx context.Context) (bool, error) {
	moved := w.order.GetResults()[0]
	if !w.reaches(moved.GetPool()) {
		return w.plan.GetTakenOver() || w.record.GetTries() > 0, nil
	}
	if _, err := w.store.DiskSize(ctx, moved); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if w.plan.GetTakenOver() || w.writesTo(w.order.GetDisks()[0], moved) {
		return true, nil
	}
	pool, _ := w.store.Pool(moved.GetPool()) // reaches has found it
	return w.hasProof(ctx, pool)
}
