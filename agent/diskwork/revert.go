package diskwork

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/agent/storage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// revert prepares every disk, and then leaves a proof in a pool. From then on settleRevert carries the revert through, on whichever
// host, so the VM never boots with only some of its disks reverted.
func (w *Work) revert(ctx context.Context) error {
	snapshot := w.order.GetSnapshot()
	for _, disk := range w.order.GetDisks() {
		lost := fmt.Errorf("the volume %s does not have the snapshot; was it merged through libvirt, or replaced?", storage.Name(disk))
		if ceph := w.traits(disk.GetPool()).Ceph; ceph != nil {
			if ids, _, err := ceph.Snapshots(ctx, disk.GetVolume()); err != nil || !slices.Contains(ids, snapshot) {
				return cmp.Or(err, lost)
			}
			continue
		}
		layers, err := w.store.Layers(disk)
		switch {
		case err != nil:
			return err
		case w.isStateFile(disk):
			continue
		case layers == nil || layers.Snapshot(snapshot) == "":
			return lost
		}
		// A disk that has grown since the snapshot keeps its size.
		size, errSize := w.sizeOf(ctx, disk)
		_, errChain := layers.Chain(layers.Snapshot(snapshot))
		if err := cmp.Or(errSize, errChain); err != nil {
			return err
		}
		if err := w.addLayer(ctx, disk, layers, layers.Snapshot(snapshot), size); err != nil {
			return err
		}
	}
	return w.witness().LeaveProof(ctx, w.tag)
}

// witness returns the pool that holds the proof of a revert.
func (w *Work) witness() storage.Pool {
	pool, _ := w.store.Pool(w.order.GetDisks()[0].GetPool()) // its callers have checked the pools
	return pool
}

func (w *Work) settleRevert(ctx context.Context) (bool, error) {
	if err := w.store.CheckPools(ctx, w.order.GetDisks()); err != nil {
		return false, err
	}
	begun, err := w.hasProof(ctx, w.witness())
	if err != nil {
		return false, err
	}
	if begun && !w.record.GetCommitted() {
		for _, disk := range w.order.GetDisks() {
			w.meter.begin("reverting " + storage.Name(disk))
			if err := w.revertDisk(ctx, disk); err != nil {
				return false, err
			}
			w.reach("reverted")
		}
		if err := w.commit(); err != nil {
			return false, err
		}
	}
	if err := w.witness().RemoveProof(ctx, w.tag); err != nil {
		return false, err
	}
	// This removes the old heads or, if the revert has not begun, the new ones.
	if w.record.GetCommitted() || w.hasTraces(ctx) {
		if err := w.dropSnapshots(ctx, func(string) bool { return false }); err != nil {
			w.note("its disks keep files that are not needed: %v", err)
		}
	}
	return w.record.GetCommitted(), nil
}

// revertDisk can be repeated.
func (w *Work) revertDisk(ctx context.Context, disk *droverv1.Disk) error {
	snapshot := w.order.GetSnapshot()
	if ceph := w.traits(disk.GetPool()).Ceph; ceph != nil {
		if err := ceph.RollBack(ctx, disk.GetVolume(), snapshot); err != nil {
			return err
		}
		if size, err := w.sizeOf(ctx, disk); err != nil || size >= wantedSize(disk) {
			return err
		}
		return ceph.Grow(ctx, disk.GetVolume(), disk.GetFormat(), wantedSize(disk))
	}
	switch layers, err := w.store.Layers(disk); {
	case err != nil:
		return err
	case !w.isStateFile(disk):
		return layers.SetHead(layers.LayerName(w.id()))
	case layers.Snapshot(snapshot) != "":
		return layers.RevertCopy(snapshot)
	default:
		return nil // it had yet to boot
	}
}
