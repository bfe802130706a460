package diskwork

import (
	"fmt"
	"path/filepath"

	"github.com/drover-kvm/drover/agent/storage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// libvirt records a change to a drive only after QEMU has made it. If libvirtd dies in between, the next one names a file that the
// guest no longer writes to, and work that believed it would remove the guest's data.

// dropUnknownHead takes back the work's new head if libvirt names the file below it, whether or not QEMU has switched.
func (w *Work) dropUnknownHead(disk *droverv1.Disk, layers *storage.Layers, named string) error {
	m := storage.Merge{Top: layers.LayerName(w.id()), Base: filepath.Base(named)}
	if layers.Head() != m.Top || w.guestHas(disk, m.Top) || w.drives == nil {
		return nil
	}
	chain, _ := layers.Chain(m.Top) // a head that is gone or cannot be read may still be open
	if len(chain) > 1 && chain[1] != m.Base {
		return nil // someone has changed the chain through libvirt
	}
	if growth := layers.Growth(m); growth > layerSpace && !w.record.GetPaused() { // it is paused only once the merge has caught up
		if err := w.store.CheckRoom(disk.GetPool(), growth); err != nil {
			return err
		}
	}
	if err := w.drives.DropUnknownHead(w.alive, w.uid, layers.Path(m.Top), named, w.pause); err != nil || len(chain) < 2 {
		return err
	}
	if err := layers.Merged(w.alive, m, disk.GetFormat()); err != nil {
		return err
	}
	return w.resume() // before the next disk, whose merge may be long
}

// checkPivotRecorded returns an error if a job has switched a drive and libvirt does not know. The guest is paused for a pivot, so
// both files have all of its writes for as long as it stays so. libvirt cannot be corrected, and the work waits for the guest's end.
func (w *Work) checkPivotRecorded() error {
	state, err := w.config.Hypervisor.State(w.alive, w.uid)
	if err != nil || !state.Paused && !w.record.GetPaused() {
		return err
	}
	if agrees, err := w.drives.AgreesWithQEMU(w.alive, w.uid); err != nil || agrees {
		return err
	}
	return fmt.Errorf("libvirt has lost track of which file the guest writes to, so it stays paused; "+
		"resuming it would lose writes; run drover stop %s --force, and start it again", w.vm.GetName())
}
