package txn

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// RememberSize records the size of a VM's volume, given as POOL/VOLUME, for a quota. It is for a volume whose spec may not state one.
func (d *Draft) RememberSize(vm *droverv1.VirtualMachine, volume string, size quantity.Bytes) {
	if group := vm.GetSpec().GetGroup(); group != "" && size > 0 {
		d.owners = append(d.owners, &storev1.VolumeOwner{Volume: volume, Group: group, Size: uint64(size)})
	}
}

// ForgetVolumes records that some volumes, given as POOL/VOLUME, are gone. Any other that a VM lets go of is taken to be left in its pool.
func (d *Draft) ForgetVolumes(volumes ...string) { d.gone = append(d.gone, volumes...) }

// addOwners puts into a command what has to be remembered of volumes. Doing that here, and not in each of the many places where a VM
// can lose a disk, means that none is missed.
func (d *Draft) addOwners(command *storev1.Command) {
	if d.state.Level() < version.Operations {
		return
	}
	owners := slices.Clone(d.owners)
	for _, e := range d.edits {
		if before, isVM := e.before.(*droverv1.VirtualMachine); isVM {
			after, _ := e.after.(*droverv1.VirtualMachine)
			if e.removed {
				after = nil
			}
			owners = append(owners, tenancy.ToRemember(d.state, before, after)...)
		}
	}
	command.VolumeOwners = slices.DeleteFunc(owners, func(o *storev1.VolumeOwner) bool { return slices.Contains(d.gone, o.GetVolume()) })
	command.GoneVolumes = slices.DeleteFunc(slices.Clone(d.gone), func(volume string) bool { return d.state.FormerOwner(volume) == nil })
}
