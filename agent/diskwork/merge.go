package diskwork

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/storage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (w *Work) deleteSnapshot(ctx context.Context) error {
	all := w.vm.GetOperation().GetAction().GetDeleteSnapshot().GetAll()
	if err := w.dropSnapshots(ctx, func(id string) bool { return all || id == w.order.GetSnapshot() }); err != nil {
		return err
	}
	return w.commit()
}

// settleDeletion undoes nothing. A snapshot is gone from its first moment, and a merge that was given up changes no disk.
func (w *Work) settleDeletion(ctx context.Context) (bool, error) {
	return w.record.GetCommitted(), w.followGuest(ctx)
}

// dropSnapshots forgets some snapshots of the work's disks, and frees their space.
func (w *Work) dropSnapshots(ctx context.Context, drop func(id string) bool) error {
	keep := func(id string) bool { return !drop(id) }
	for _, disk := range w.order.GetDisks() {
		if ceph := w.traits(disk.GetPool()).Ceph; ceph != nil {
			ids, _, err := ceph.Snapshots(ctx, disk.GetVolume())
			for _, id := range slices.DeleteFunc(ids, keep) {
				err = cmp.Or(err, ceph.RemoveSnapshot(ctx, disk.GetVolume(), id))
			}
			if err != nil {
				return err
			}
		}
		layers, err := w.store.Layers(disk)
		if layers != nil {
			err = layers.Unpin(slices.DeleteFunc(layers.Snapshots(), keep)...)
		}
		if err == nil && layers != nil {
			err = w.shorten(ctx, disk, layers)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// shorten removes and merges a volume's files until each that is left is needed.
func (w *Work) shorten(ctx context.Context, disk *droverv1.Disk, layers *storage.Layers) error {
	for {
		if err := layers.Prune(); err != nil {
			return err
		}
		m, found, err := layers.NextMerge()
		if !found {
			return err
		}
		if growth := layers.Growth(m); growth > 0 {
			if err := w.store.CheckRoom(disk.GetPool(), growth); err != nil {
				return err
			}
		}
		if err := w.merge(ctx, disk, layers, m); err != nil {
			return err
		}
	}
}

// guestHas reports whether a file is in the chain that the guest has open for a disk.
func (w *Work) guestHas(disk *droverv1.Disk, file string) bool {
	return w.live != nil && slices.ContainsFunc(w.live.LayersAt(w.driveOf(disk)), func(layer domain.Layer) bool {
		return filepath.Base(layer.Path) == file
	})
}

func (w *Work) merge(ctx context.Context, disk *droverv1.Disk, layers *storage.Layers, m storage.Merge) error {
	target, step := w.driveOf(disk), "merging "+m.Top
	merged := func() error {
		if w.guestHas(disk, m.Top) {
			return w.jobFailed(target, disk.GetPool())
		}
		return layers.Merged(w.alive, m, disk.GetFormat())
	}
	if err := w.look(); err != nil {
		return err
	}
	// A merge that only tidies up cannot be cancelled, so it must not be held to less than the guest writes.
	var bandwidth uint64
	if w.vm.GetOperation().GetAction().GetDeleteSnapshot() != nil {
		bandwidth = w.plan.GetBandwidth()
	}
	if !w.guestHas(disk, m.Top) {
		_, space, _ := storage.Measure(layers.Path(m.Top)) // it only scales the progress
		if err := layers.Commit(ctx, m, storage.Pace{Advanced: w.pace(step, space).Advanced, Bandwidth: bandwidth}); err != nil {
			return err
		}
		w.reach("merged")
		return merged()
	}

	// libvirt knows a layer by the path that it was opened with, which another mount of the pool would spell differently.
	chain := w.live.LayersAt(target)
	at := slices.IndexFunc(chain, func(layer domain.Layer) bool { return filepath.Base(layer.Path) == m.Top })
	if at+1 == len(chain) || filepath.Base(chain[at+1].Path) != m.Base {
		return fmt.Errorf("the chain of its drive %s has been changed through libvirt", target)
	}
	above := ""
	if at > 0 {
		above = chain[at-1].Path
	}
	if err := w.expectJob(); err != nil {
		return err
	}
	if err := w.drives.Commit(w.alive, w.uid, target, above, chain[at].Path, chain[at+1].Path, bandwidth); err != nil {
		return err
	}
	switch ready, err := w.awaitJob(ctx, target, step); {
	case err != nil:
		return err
	case ready:
		return w.pivot(target, merged)
	default:
		w.reach("merged")
		return merged()
	}
}
