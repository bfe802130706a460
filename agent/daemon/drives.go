package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	driveChanged  = droverv1.ConditionType_CONDITION_TYPE_DRIVE_CHANGED
	deviceChanged = droverv1.ConditionType_CONDITION_TYPE_DEVICE_CHANGED
)

// nameOf returns POOL/VOLUME, or "" for no volume.
func nameOf(volume volumeName) string {
	if volume.GetPool() == "" {
		return ""
	}
	return volume.GetPool() + "/" + volume.GetVolume()
}

func layersAt(devices domain.Devices, target string) []domain.Layer {
	if i := slices.IndexFunc(devices.Drives, func(d domain.LiveDrive) bool { return d.Target == target }); i >= 0 {
		return devices.Drives[i].Layers
	}
	return nil
}

// isVolume reports whether a source is a volume, by whichever path.
func (a *agent) isVolume(source domain.Source, volume volumeName) bool {
	if ceph, ok := a.config.Pools[volume.GetPool()].(storage.RBD); ok {
		return source.Ceph != nil && source.Path == ceph.CephPool+"/"+volume.GetVolume()
	}
	path, err := a.file(volume)
	return err == nil && (path == source.Path || storage.SameFile(path, source.Path))
}

// compareDevices finds what has been done to a domain's devices through libvirt, and what its disks hold that a move would drop.
func (a *agent) compareDevices(vm *nodev1.Assignment, live string) (examination, error) {
	e := examination{drives: new(nodev1.Drives)}
	devices, err := domain.ReadDevices(live)
	if err != nil {
		return e, err
	}
	// An adopted domain may have drives that its spec does not, and boots with those of its definition.
	var defined domain.Devices
	if adoption := vm.GetAdoption(); adoption.GetDefinition() != "" {
		if defined, err = domain.ReadDevices(adoption.GetDefinition()); err != nil {
			return e, err
		}
	}

	recorded := domain.Drives(vm)
	for _, drive := range recorded {
		a.compareDrive(&e, drive, layersAt(devices, drive.Target))
	}
	for _, drive := range devices.Drives {
		if drive.Job {
			e.add(droverv1.ConditionType_CONDITION_TYPE_BLOCK_JOB, "libvirt is copying or committing its drive %s; see virsh blockjob", drive.Target)
		}
		if len(drive.Layers) == 0 || slices.ContainsFunc(recorded, func(d domain.Drive) bool { return d.Target == drive.Target }) {
			continue
		}
		if was := layersAt(defined, drive.Target); len(was) == 0 || drive.ReadOnly && was[0].Path != drive.Layers[0].Path {
			e.add(deviceChanged, "it has the disk %s (%s), which the VM does not; detach what was attached through libvirt", drive.Target, drive.Layers[0].Path)
		} else if was[0].Path != drive.Layers[0].Path {
			a.noteChange(&e, domain.Drive{Target: drive.Target}, was[0].Path, drive.Layers)
		}
	}
	if vm.GetAdoption() == nil {
		compareOthers(&e, vm.GetSpec(), devices)
	}
	return e, nil
}

func compareOthers(e *examination, spec *droverv1.VirtualMachineSpec, devices domain.Devices) {
	for _, mac := range devices.MACs {
		if !slices.ContainsFunc(spec.GetInterfaces(), func(nic *droverv1.Interface) bool { return nic.GetMac() == mac }) {
			e.add(deviceChanged, "it has the interface %s, which the VM does not; detach what was attached through libvirt", mac)
		}
	}
	if devices.Hostdevs > len(spec.GetPciDevices()) {
		e.add(deviceChanged, "it has a device of the host's, which the VM does not; detach what was attached through libvirt")
	}
}

func (a *agent) compareDrive(e *examination, drive domain.Drive, layers []domain.Layer) {
	dir, _ := a.config.Pools[drive.Disk.GetPool()].(storage.Directory)
	switch {
	case drive.CDROM != nil && len(layers) > 0 && !a.isDisc(layers[0].Source, drive.CDROM):
		e.add(deviceChanged, "its drive %s holds %s, which is not the VM's disc; eject that, or put the VM's back", drive.Target, layers[0].Path)
	case drive.Disk == nil:
	case len(layers) == 0 && dir.Local:
		e.add(deviceChanged, "its disk %s has been detached through libvirt, so %s would not be copied; attach it again", drive.Target, nameOf(drive.Disk))
	case len(layers) == 0:
	case !a.isVolume(layers[0].Source, drive.Disk):
		a.noteChange(e, drive, "the volume "+nameOf(drive.Disk), layers)
	case dir.Local && drive.Disk.GetFormat() == diskimage.QCOW2:
		noteExtras(e, drive, dir, layers[0].Path)
	}
}

func (a *agent) isDisc(source domain.Source, cdrom *droverv1.CDROM) bool {
	if cdrom.GetImage() != "" {
		return storage.SameFile(filepath.Dir(source.Path), string(a.config.Media))
	}
	return a.isVolume(source, cdrom)
}

func noteExtras(e *examination, drive domain.Drive, dir storage.Directory, path string) {
	const internalSnapshots = droverv1.ConditionType_CONDITION_TYPE_INTERNAL_SNAPSHOTS
	switch extras, err := dir.ReadExtras(path); {
	case err != nil:
		e.add(internalSnapshots, "it is unknown whether its disk %s has internal snapshots: %v", drive.Target, err)
	case extras.Snapshots > 0:
		e.add(internalSnapshots, "its disk %s (%s) has %s, which a live copy would drop; stop the VM and migrate it then, or delete them with qemu-img snapshot",
			drive.Target, nameOf(drive.Disk), spelling.Count(extras.Snapshots, "internal snapshot"))
	case extras.Bitmaps:
		e.add(droverv1.ConditionType_CONDITION_TYPE_CHECKPOINTS, "a live copy of its disk %s drops its dirty bitmaps, so the next backup may have to be a full one", drive.Target)
	}
}

// noteChange records a drive that writes to something else than it should.
func (a *agent) noteChange(e *examination, drive domain.Drive, expected string, layers []domain.Layer) {
	e.add(driveChanged, "its drive %s writes to %s, and not to %s; merge that back with virsh blockcommit --active --pivot, or blockcopy --pivot", drive.Target, layers[0].Path, expected)
	e.drives.Changes = append(e.drives.Changes, changeTo(drive, layers, func(source domain.Source) string { return a.volumeIn(drive.Disk.GetPool(), source) }))
}

// evidentChanges returns those that a domain's XML shows by itself, for when storage hangs.
func evidentChanges(vm *nodev1.Assignment, live string) (changes []*droverv1.DriveChange) {
	devices, _ := domain.ReadDevices(live) // compareDevices reports that
	for _, drive := range domain.Drives(vm) {
		if layers := layersAt(devices, drive.Target); drive.Disk != nil && len(layers) > 0 && filepath.Base(layers[0].Path) != drive.Disk.GetVolume() {
			changes = append(changes, changeTo(drive, layers, func(domain.Source) string { return "" }))
		}
	}
	return changes
}

// changeTo describes a drive's layers. inPool gives the name that one has in the drive's pool, or "".
func changeTo(drive domain.Drive, layers []domain.Layer, inPool func(domain.Source) string) *droverv1.DriveChange {
	change := &droverv1.DriveChange{Drive: drive.Target, Volume: nameOf(drive.Disk)}
	for _, l := range layers {
		format, known := map[string]droverv1.DiskFormat{"raw": diskimage.Raw, "qcow2": diskimage.QCOW2}[l.Format]
		layer := &droverv1.Layer{Format: format}
		switch volume := inPool(l.Source); {
		case known && volume != "":
			layer.Volume = volume
		case known && l.IsFile:
			layer.Path, change.HostBound = l.Path, true
		default:
			change.Layers, change.HostBound = nil, true
			return change
		}
		change.Layers = append(change.Layers, layer)
	}
	return change
}

// changeOf returns where a disk of the spec was last written to, if that was not its volume.
func changeOf(vm *nodev1.Assignment, disk *droverv1.Disk) *droverv1.DriveChange {
	for _, change := range vm.GetDriveChanges() {
		if disk != nil && change.GetVolume() == nameOf(disk) {
			return change
		}
	}
	return nil
}

// chainOf finds the layers of a changed drive on this host.
func (a *agent) chainOf(ctx context.Context, change *droverv1.DriveChange, pool string) (domain.Source, error) {
	refuse := func(why error) error {
		return fmt.Errorf("its drive %s was last not %s, and %w; once that holds all of the data, run drover start --recorded-drives",
			change.GetDrive(), cmp.Or(change.GetVolume(), "that of its definition"), why)
	}
	var chain *domain.Source
	for _, layer := range slices.Backward(change.GetLayers()) {
		source := domain.Source{Path: layer.GetPath()}
		_, err := os.Stat(source.Path)
		if layer.GetVolume() != "" {
			source, err = a.locate(ctx, &droverv1.Volume{Pool: pool, Volume: layer.GetVolume()})
		}
		if err != nil {
			return domain.Source{}, refuse(fmt.Errorf("a file of it is missing (%w)", err))
		}
		if err := a.grant(source, os.O_RDWR); err != nil {
			a.logger.Warn("a layer of a drive may be closed to QEMU", "error", err) // it may only have to read it
		}
		source.Format, source.Base = domain.FormatName(layer.GetFormat()), chain
		chain = &source
	}
	if chain == nil {
		return domain.Source{}, refuse(errors.New("is not made of raw and qcow2 files"))
	}
	return *chain, nil
}
