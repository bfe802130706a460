package vm

import (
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

// CompareDevices finds the devices of a domain that were changed through libvirt, and anything in its disks that a move would
// lose.
func (in Inspector) CompareDevices(vm *nodev1.Assignment, live string) (Examination, error) {
	e := Examination{drives: new(nodev1.Drives)}
	devices, err := domain.ReadDevices(live)
	if err != nil {
		return e, err
	}
	// An adopted domain may have drives that its spec does not list. They are compared with its definition, which it next boots from.
	var defined domain.Devices
	if adoption := vm.GetAdoption(); adoption.GetDefinition() != "" {
		defined, err = domain.ReadDevices(adoption.GetDefinition())
		if err != nil {
			return e, err
		}
	}

	recorded := domain.Drives(vm)
	for _, drive := range recorded {
		in.compareDrive(&e, drive, devices.LayersAt(drive.Target))
	}
	for _, drive := range devices.Drives {
		if drive.Job {
			e.add(droverv1.ConditionType_CONDITION_TYPE_BLOCK_JOB, "libvirt is copying or committing its drive %s; see virsh blockjob", drive.Target)
		}
		if len(drive.Layers) == 0 || slices.ContainsFunc(recorded, func(d domain.Drive) bool { return d.Target == drive.Target }) {
			continue
		}
		if was := defined.LayersAt(drive.Target); len(was) == 0 || drive.ReadOnly && was[0].Path != drive.Layers[0].Path {
			e.add(deviceChanged, "it has the disk %s (%s), which the VM does not; detach what was attached through libvirt",
				drive.Target, drive.Layers[0].Path)
		} else if was[0].Path != drive.Layers[0].Path {
			in.noteChange(&e, domain.Drive{Target: drive.Target}, was[0].Path, drive.Layers)
		}
	}
	if vm.GetAdoption() == nil {
		compareOtherDevices(&e, vm.GetSpec(), devices)
	}
	return e, nil
}

func compareOtherDevices(e *Examination, spec *droverv1.VirtualMachineSpec, devices domain.Devices) {
	for _, mac := range devices.MACs {
		if !slices.ContainsFunc(spec.GetInterfaces(), func(nic *droverv1.Interface) bool { return nic.GetMac() == mac }) {
			e.add(deviceChanged, "it has the interface %s, which the VM does not; detach what was attached through libvirt", mac)
		}
	}
	if devices.LargerThan(spec) {
		e.add(deviceChanged, "it has %s and %s of memory, which is more than the VM has; apply the VM with that size, or restart it",
			spelling.Count(int(devices.VCPUs), "vCPU"), devices.Memory)
	}
	if devices.Hostdevs > len(spec.GetPciDevices()) {
		e.add(deviceChanged, "it has a device of the host's, which the VM does not; detach what was attached through libvirt")
	}
}

func (in Inspector) compareDrive(e *Examination, drive domain.Drive, layers []domain.Layer) {
	local := in.store.IsLocal(drive.Disk.GetPool())
	files, _ := in.store.Layers(drive.Disk) // IsVolume is false of a volume whose index cannot be read
	e.drives.Layered = e.drives.GetLayered() || files.Layered()
	switch {
	case drive.CDROM != nil && len(layers) > 0 && !in.isDisc(layers[0].Source, drive.CDROM):
		e.add(deviceChanged, "its drive %s holds %s, which is not the VM's disc; eject that, or put the VM's back",
			drive.Target, layers[0].Path)
	case drive.Disk == nil:
	case len(layers) == 0 && local:
		e.add(deviceChanged, "its disk %s has been detached through libvirt, so %s would not be copied; attach it again",
			drive.Target, storage.Name(drive.Disk))
	case len(layers) == 0:
	case !in.store.IsVolume(layers[0].Source, drive.Disk):
		in.noteChange(e, drive, "the volume "+storage.Name(drive.Disk), layers)
	case local && drive.Disk.GetFormat() == diskimage.QCOW2 && !files.Layered():
		in.noteExtras(e, drive)
	}
}

func (in Inspector) isDisc(source domain.Source, cdrom *droverv1.CDROM) bool {
	if cdrom.GetImage() != "" {
		return in.store.IsMedia(source.Path)
	}
	return in.store.IsVolume(source, cdrom)
}

// noteExtras records what a local qcow2 disk holds that a live copy would leave behind.
func (in Inspector) noteExtras(e *Examination, drive domain.Drive) {
	const internalSnapshots = droverv1.ConditionType_CONDITION_TYPE_INTERNAL_SNAPSHOTS
	switch extras, err := in.store.Extras(drive.Disk); {
	case err != nil:
		e.add(internalSnapshots, "it is unknown whether its disk %s has internal snapshots: %v", drive.Target, err)
	case extras.Snapshots > 0:
		e.add(internalSnapshots, "its disk %s (%s) has %s, which a live copy would drop; "+
			"stop the VM and migrate it then, or delete them with qemu-img snapshot",
			drive.Target, storage.Name(drive.Disk), spelling.Count(extras.Snapshots, "internal snapshot"))
	}
}

// noteChange records a drive that writes to another file than it should.
func (in Inspector) noteChange(e *Examination, drive domain.Drive, expected string, layers []domain.Layer) {
	e.add(driveChanged, "its drive %s writes to %s, and not to %s; "+
		"merge that back with virsh blockcommit --active --pivot, or blockcopy --pivot", drive.Target, layers[0].Path, expected)
	nameInPool := func(source domain.Source) string { return in.store.NameIn(drive.Disk.GetPool(), source) }
	e.drives.Changes = append(e.drives.Changes, describeChange(drive, layers, nameInPool))
}

// evidentChanges returns the changed drives that a domain's XML shows without a look at any file. It is used when storage hangs.
func evidentChanges(vm *nodev1.Assignment, live string) (changes []*droverv1.DriveChange) {
	devices, _ := domain.ReadDevices(live) // CompareDevices reports XML that cannot be read
	for _, drive := range domain.Drives(vm) {
		layers := devices.LayersAt(drive.Target)
		if drive.Disk != nil && len(layers) > 0 && storage.IsEvidentlyNot(layers[0], drive.Disk) {
			changes = append(changes, describeChange(drive, layers, func(domain.Source) string { return "" }))
		}
	}
	return changes
}

// describeChange records the layers of a changed drive. nameInPool returns the name of a layer in the drive's pool, or "".
func describeChange(drive domain.Drive, layers []domain.Layer, nameInPool func(domain.Source) string) *droverv1.DriveChange {
	change := &droverv1.DriveChange{Drive: drive.Target, Volume: storage.Name(drive.Disk)}
	for _, l := range layers {
		format, known := domain.ParseFormat(l.Format)
		layer := &droverv1.Layer{Format: format}
		switch volume := nameInPool(l.Source); {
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
