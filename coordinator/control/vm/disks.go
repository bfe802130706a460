package vm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// askedHosts bounds the hosts that are asked for one volume.
const askedHosts = 8

// DiskEdit is a new size or pool for a volume that a VM has. Drover neither grows nor moves a volume,
// so it is accepted only if that has been done already.
type DiskEdit struct {
	VM   string
	Disk *droverv1.Disk
	// From is the pool that the volume was in, or "" if it is the size that is new.
	From string
}

// Volume is what hosts have said of the volume of a DiskEdit.
type Volume struct {
	// Pool is nil if it was not found.
	Pool *droverv1.Pool
	Size quantity.Bytes
	// Err says why some host could not look for it.
	Err error
}

// Volumes maps the Key of each DiskEdit to what was found.
type Volumes map[[2]string]Volume

// Key returns the names of the VM and of the volume.
func (e DiskEdit) Key() [2]string { return [2]string{e.VM, object.VolumeName(e.Disk)} }

// DiskEdits returns the changes that a manifest makes to the size or the pool of the stored VM's volumes.
func DiskEdits(s *state.State, given *droverv1.VirtualMachine) (edits []DiskEdit) {
	stored := s.VM(given.GetMetadata().GetName())
	made, wanted := stored.GetStatus().GetVolumes(), VolumesOf(given.GetSpec())
	if KnownPhase(stored) == Starting {
		made = slices.Concat(made, VolumesOf(object.RunningSpec(stored)))
	}
	for _, disk := range object.Written(given.GetSpec()) {
		edit, old := DiskEdit{VM: given.GetMetadata().GetName(), Disk: disk}, sameVolume(stored.GetSpec(), disk)
		if slices.Contains(made, object.VolumeName(disk)) {
			if sizeOf(disk) != 0 && sizeOf(disk) != sizeOf(old) {
				edits = append(edits, edit)
			}
			continue
		}
		for _, name := range made {
			if pool, volume, _ := strings.Cut(name, "/"); old == nil && volume == disk.GetVolume() && !slices.Contains(wanted, name) {
				edit.From = pool
				edits = append(edits, edit)
				break
			}
		}
	}
	return edits
}

func sameVolume(spec *droverv1.VirtualMachineSpec, disk *droverv1.Disk) *droverv1.Disk {
	for _, other := range object.Written(spec) {
		if object.VolumeName(other) == object.VolumeName(disk) {
			return other
		}
	}
	return nil
}

func sizeOf(disk *droverv1.Disk) quantity.Bytes {
	size, _ := quantity.ParseBytes(disk.GetSize()) // it has been validated, or is empty
	return size
}

// Hosts returns the hosts to ask about the volume: one for each storage in which the VM could use it.
func (e DiskEdit) Hosts(s *state.State) (hosts []*state.Host) {
	status := s.VM(e.VM).GetStatus()
	all := slices.Collect(s.Hosts())
	if home := s.Host(cmp.Or(status.GetHost(), status.GetLastHost())); home != nil {
		all = append([]*state.Host{home}, all...)
	}
	for _, h := range all {
		id := h.Pool(e.Disk.GetPool()).GetId()
		elsewhere := slices.ContainsFunc(status.GetPools(), func(pool *droverv1.Pool) bool {
			return pool.GetName() != e.From && h.Pool(pool.GetName()).GetId() != pool.GetId()
		})
		asked := slices.ContainsFunc(hosts, func(other *state.Host) bool { return other.Pool(e.Disk.GetPool()).GetId() == id })
		if h.Ready() && id != "" && !elsewhere && !asked && len(hosts) < askedHosts {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// CheckDisks refuses a manifest that resizes or moves a volume, unless that has been done already. If a volume has been
// moved, it records the VM's new storage.
func CheckDisks(d *txn.Draft, given *droverv1.VirtualMachine, found Volumes) error {
	for _, edit := range DiskEdits(d.State(), given) {
		stored, disk, volume := d.State().VM(edit.VM), edit.Disk, found[edit.Key()]
		if why := edit.whyRefused(stored, volume); why != "" {
			if volume.Pool == nil && volume.Err != nil {
				why += " (if you have: " + apierror.Message(volume.Err) + ")"
			}
			return txn.Invalid(object.Describe(given), "", validate.Violations{{Field: "spec.disks", Message: why}})
		}
		if edit.From == "" {
			continue
		}
		status := txn.Edit(d, stored).GetStatus()
		if !slices.ContainsFunc(status.GetPools(), func(pool *droverv1.Pool) bool { return pool.GetName() == disk.GetPool() }) {
			status.Pools = append(status.Pools, &droverv1.Pool{Name: disk.GetPool(), Id: volume.Pool.GetId(), Local: volume.Pool.GetLocal()})
		}
		status.Volumes = append(status.Volumes, object.VolumeName(disk))
	}
	return nil
}

// whyRefused returns "" if the volume already is as the edit describes it.
func (e DiskEdit) whyRefused(stored *droverv1.VirtualMachine, volume Volume) string {
	disk, former := e.Disk, e.From+"/"+e.Disk.GetVolume()
	driveChanged := slices.ContainsFunc(stored.GetStatus().GetDriveChanges(), func(c *droverv1.DriveChange) bool {
		return c.GetVolume() == former
	})
	newSize := sizeOf(disk) != 0 && (e.From == "" || sizeOf(disk) != sizeOf(inPool(stored, disk, e.From)))
	switch {
	case driveChanged:
		return fmt.Sprintf("not all of the data of %s is in that volume, as its drive has been changed; merge that back first", former)
	case volume.Pool == nil && e.From != "":
		return fmt.Sprintf("the volume %s is in the pool %s, and would be blank in %s; "+
			"Drover does not move it, so copy it there while the VM is stopped, and apply this again", disk.GetVolume(), e.From, disk.GetPool())
	case volume.Pool == nil || newSize && volume.Size != sizeOf(disk):
		return fmt.Sprintf("the volume %s has been made, and Drover does not change its size to %s; "+
			"resize it with qemu-img or virsh blockresize, and apply this again", object.VolumeName(disk), disk.GetSize())
	default:
		return ""
	}
}

func inPool(vm *droverv1.VirtualMachine, disk *droverv1.Disk, pool string) *droverv1.Disk {
	return sameVolume(vm.GetSpec(), &droverv1.Disk{Pool: pool, Volume: disk.GetVolume()})
}

// imageWarnings names the disks whose new image will not be used.
func imageWarnings(vm *droverv1.VirtualMachine, before *droverv1.VirtualMachineSpec) (warnings []string) {
	for _, disk := range vm.GetSpec().GetDisks() {
		name := object.VolumeName(disk)
		if disk.GetImage() != "" && disk.GetImage() != sameVolume(before, disk).GetImage() && slices.Contains(vm.GetStatus().GetVolumes(), name) {
			warnings = append(warnings,
				fmt.Sprintf("the volume %s has been made, so it keeps its data and is not made again from the image %s", name, disk.GetImage()))
		}
	}
	return warnings
}
