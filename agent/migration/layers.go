package migration

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A local volume that has snapshots is several files, and a move copies each as it is. In a live migration QEMU copies only the
// head. The files below it do not change, and must be whole before the target's QEMU opens them.

// describeLayers adds the files of a volume that has snapshots to what the target is told of it.
func (s *source) describeLayers(layers *storage.Layers, volume *nodev1.CopiedVolume) error {
	files, err := layers.Files()
	if err != nil {
		return err
	}
	for _, name := range append(files, layers.IndexName()) {
		size, _, err := storage.Measure(layers.Path(name))
		if err != nil {
			return err
		}
		volume.Files = append(volume.Files, &nodev1.CopiedFile{Name: name, Size: size})
	}
	chain, err := layers.Chain(layers.Head())
	if err != nil || s.given.GetCold() {
		return err
	}
	volume.Head = chain[0]
	if len(chain) > 1 {
		volume.HeadBase = chain[1]
	} else if chain[0] != volume.GetVolume() {
		return storage.PulledError(volume.GetVolume())
	}
	return nil
}

// sentFiles returns the files of a volume that the agent itself sends. The name of a volume's only file is "".
func (e *end) sentFiles(volume *nodev1.CopiedVolume) []*nodev1.CopiedFile {
	// QEMU carries a TPM to the target's swtpm, and not to its volume.
	disk := &droverv1.Disk{Pool: volume.GetPool(), Volume: volume.GetVolume()}
	isTPM := object.StateFileIn(e.given.GetVm().GetSpec(), disk) == object.TPMState
	if len(volume.GetFiles()) == 0 && (e.given.GetCold() || isTPM) {
		return []*nodev1.CopiedFile{{Size: volume.GetSize()}}
	}
	return slices.DeleteFunc(slices.Clone(volume.GetFiles()), func(file *nodev1.CopiedFile) bool {
		return file.GetName() == volume.GetHead() && !isTPM
	})
}

// makeLayers creates the blank files of a volume that has snapshots.
func (t *target) makeLayers(ctx context.Context, disk *droverv1.Disk, volume *nodev1.CopiedVolume, incoming storage.Incoming) error {
	for _, file := range volume.GetFiles() {
		copied, err := incoming.File(file.GetName())
		switch {
		case err != nil:
		case file.GetName() != volume.GetHead():
			err = copied.Make(ctx, diskimage.Raw, file.GetSize())
		case volume.GetHeadBase() == "":
			err = copied.Make(ctx, disk.GetFormat(), volume.GetSize())
		default:
			err = copied.MakeLayer(ctx, volume.GetHeadBase(), disk.GetFormat(), volume.GetSize())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// makeStandIns is makeCopies for a rehearsal, which sends no files. One blank file stands for a head and all that it is based on.
func (t *target) makeStandIns(ctx context.Context) error {
	return t.eachIncoming(func(i int, disk *droverv1.Disk, incoming storage.Incoming) error {
		if t.copies[i].GetHeadBase() != "" {
			return incoming.Make(ctx, diskimage.QCOW2, t.copies[i].GetSize())
		}
		return incoming.Make(ctx, disk.GetFormat(), t.copies[i].GetSize())
	})
}

// awaitLayers lets the source send the files that the incoming QEMU will read, and waits until each has been checked.
func (t *target) awaitLayers() error {
	expected := map[sentFile]bool{}
	for i, volume := range t.copies {
		for _, file := range t.sentFiles(volume) {
			expected[sentFile{uint32(i), file.GetName()}] = true
		}
	}
	t.mu.Update(func() { t.expected = expected })
	if t.given.GetCold() {
		return nil // its files follow in Perform
	}
	if t.mu.Await(t.wanted, func() bool { return len(t.expected) == 0 }) != nil {
		return context.Cause(t.wanted)
	}
	return nil
}

// headsOnly reports whether any copied disk has a head on top of other files.
func headsOnly(copies []*nodev1.CopiedVolume) bool {
	return slices.ContainsFunc(copies, func(volume *nodev1.CopiedVolume) bool { return volume.GetHeadBase() != "" })
}

// checkHeads returns an error unless this host finds, in each shared pool, the very file that the guest writes to.
func (t *target) checkHeads(offered domain.Devices) error {
	for _, disk := range t.sharedVolumes() {
		layers, err := t.store.Layers(disk)
		if err != nil {
			return err
		}
		chain := offered.LayersAt(t.driveOf(disk))
		if layers == nil || len(chain) == 0 {
			continue
		}
		if written := filepath.Base(chain[0].Path); layers.Owns(written) && written != layers.Head() {
			return fmt.Errorf("the guest writes to %s, and its pool %s shows %s as the newest file here", written, disk.GetPool(), layers.Head())
		}
	}
	return nil
}
