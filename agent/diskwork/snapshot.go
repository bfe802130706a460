package diskwork

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// layerSpace is enough for an empty layer, or a copy of a state file.
const layerSpace = quantity.MiB

// id names the snapshot or the layers that the work makes.
func (w *Work) id() string { return object.SnapshotID(w.plan) }

func (w *Work) createSnapshot(ctx context.Context) error {
	if err := w.takeSnapshot(ctx); err != nil {
		return err
	}
	return w.commit()
}

func (w *Work) settleSnapshot(ctx context.Context) (bool, error) {
	if w.record.GetCommitted() {
		return true, nil
	}
	return false, w.undoSnapshot(ctx)
}

// takeSnapshot freezes all of the work's disks at one instant.
//
// Each new head is recorded before QEMU switches to it. An empty head reads as the file below it does, so a boot finds the guest's
// data whether or not the switch has happened.
func (w *Work) takeSnapshot(ctx context.Context) error {
	heads, frozen := map[string]string{}, map[*storage.Layers]string{}
	var inCeph []*droverv1.Disk
	for _, disk := range w.order.GetDisks() {
		switch traits := w.traits(disk.GetPool()); {
		case w.isStateFile(disk):
		case traits.Ceph != nil:
			inCeph = append(inCeph, disk)
		case traits.Directory == nil:
			return fmt.Errorf("pool %s cannot take snapshots", disk.GetPool())
		default:
			layers, old, err := w.addHead(ctx, disk)
			if err != nil {
				return err
			}
			heads[w.driveOf(disk)], frozen[layers] = layers.Path(layers.Head()), old
		}
	}
	w.reach("freeze")
	state, err := w.atInstant(func() error { return w.freeze(heads, inCeph) })
	if err != nil {
		return err
	}
	w.reach("frozen")
	for layers, file := range frozen {
		if err := layers.Pin(w.id(), file); err != nil {
			return err
		}
	}
	for file, content := range state {
		layers, err := w.store.Layers(file.Of(w.vm.GetSpec()))
		if err == nil {
			err = layers.PinCopy(w.id(), content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addHead puts an empty head on a disk, and returns the old one.
func (w *Work) addHead(ctx context.Context, disk *droverv1.Disk) (layers *storage.Layers, old string, err error) {
	if disk.GetFormat() == diskimage.QCOW2 {
		if err := w.store.CheckSelfContained(disk); err != nil {
			return nil, "", fmt.Errorf("the volume %s is an overlay; take its base in first, with virsh blockpull", storage.Name(disk))
		}
	}
	layers, err = w.store.Layers(disk)
	if err != nil {
		return nil, "", err
	}
	old = layers.Head()
	size, err := w.sizeOf(ctx, disk)
	if err == nil {
		err = w.addLayer(ctx, disk, layers, old, size)
	}
	if err != nil {
		return nil, "", err
	}
	return layers, old, layers.SetHead(layers.LayerName(w.id()))
}

func (w *Work) addLayer(ctx context.Context, disk *droverv1.Disk, layers *storage.Layers, parent string, size uint64) error {
	if err := w.store.CheckRoom(disk.GetPool(), layerSpace); err != nil {
		return err
	}
	file := layers.LayerName(w.id())
	if err := layers.AddLayer(ctx, file, parent, disk.GetFormat(), size); err != nil {
		return err
	}
	return w.store.Grant(domain.Source{Path: layers.Path(file)}, os.O_RDWR)
}

// freeze is the instant of a snapshot. QEMU switches all files at once, and Ceph does one image at a time, so the guest is paused
// only if it has a disk in Ceph and another.
func (w *Work) freeze(heads map[string]string, inCeph []*droverv1.Disk) error {
	if w.live != nil && len(inCeph) > 0 && len(inCeph)+len(heads) > 1 {
		if err := w.pause(); err != nil {
			return err
		}
	}
	if w.live != nil && len(heads) > 0 {
		snapshot, err := domain.Snapshot(w.live.Devices, heads)
		if err == nil {
			err = w.drives.Snapshot(w.alive, w.uid, snapshot)
		}
		if err != nil {
			return err
		}
	}
	var images errgroup.Group
	for _, disk := range inCeph {
		images.Go(func() error { return w.traits(disk.GetPool()).Ceph.TakeSnapshot(w.alive, disk.GetVolume(), w.id()) })
	}
	if err := images.Wait(); err != nil {
		return err
	}
	return w.resume()
}

// undoSnapshot removes the work's own snapshot, however much of it there is.
func (w *Work) undoSnapshot(ctx context.Context) error {
	if err := w.followGuest(ctx); err != nil {
		return err
	}
	if !w.hasTraces(ctx) {
		return nil
	}
	if err := w.dropSnapshots(ctx, func(id string) bool { return id == w.id() }); err != nil {
		w.note("its disks keep a layer that is not needed, which drover snapshot delete --all merges: %v", err)
	}
	return w.followGuest(ctx)
}

// hasTraces reports whether some disk may have a layer or a snapshot of the work's.
func (w *Work) hasTraces(ctx context.Context) bool {
	return slices.ContainsFunc(w.order.GetDisks(), func(disk *droverv1.Disk) bool {
		if ceph := w.traits(disk.GetPool()).Ceph; ceph != nil {
			ids, _, _ := ceph.Snapshots(ctx, disk.GetVolume()) // an image that cannot be asked has none that could be removed
			return slices.Contains(ids, w.id())
		}
		layers, _ := w.store.Layers(disk) // likewise
		if layers == nil {
			return false
		}
		files, _ := layers.Files()
		return slices.ContainsFunc(files, func(file string) bool { return strings.Contains(file, w.id()) })
	})
}

// followGuest ends the work's jobs, and makes each volume's index name the file that the guest really writes to.
func (w *Work) followGuest(ctx context.Context) error {
	if err := cmp.Or(w.abortJobs(), w.store.CheckPools(ctx, w.order.GetDisks())); err != nil {
		return err
	}
	for _, disk := range w.order.GetDisks() {
		source, running := w.written(disk)
		layers, _ := w.store.Layers(disk) // the attempt reports an index that cannot be read
		if running && layers != nil && filepath.Base(source.Path) != layers.Head() {
			if err := w.dropUnknownHead(disk, layers, source.Path); err != nil {
				return err
			}
			if _, err := layers.Follow(source.Path); err != nil {
				return err
			}
		}
	}
	return w.resume()
}
