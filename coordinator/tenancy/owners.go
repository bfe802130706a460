package tenancy

import (
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Sizes maps POOL/VOLUME to the size of the disk in it. A size that no manifest or image has given is 0.
type Sizes map[string]quantity.Bytes

// SizesOf returns the volumes that a VM writes to.
func SizesOf(s *state.State, vm *droverv1.VirtualMachine) Sizes { return view{s: s}.sizes(vm) }

func (v view) sizes(vm *droverv1.VirtualMachine) Sizes {
	sizes := Sizes{}
	for _, disk := range slices.Concat(object.Written(vm.GetSpec()), object.Written(vm.GetStatus().GetRunningSpec())) {
		v.count(sizes, object.VolumeName(disk), disk.GetSize(), disk.GetImage())
	}
	return sizes
}

// wantedSizes is sizes once the work on a VM's disks is done.
func (v view) wantedSizes(vm *droverv1.VirtualMachine) Sizes {
	sizes := v.sizes(vm)
	for _, action := range unfinished(vm) {
		if grow := action.GetGrowDisk(); grow != nil {
			v.count(sizes, grow.GetDisk(), grow.GetSize(), "")
		} else if attach := action.GetAttachDisk(); attach != nil {
			v.count(sizes, attach.GetPool()+"/"+attach.GetVolume(), attach.GetSize(), attach.GetImage())
		}
	}
	return sizes
}

// count raises the size of a volume to the largest that is known. A disk never shrinks, whatever a later manifest says of it.
func (v view) count(sizes Sizes, volume, size, image string) {
	remembered := v.s.FormerOwner(volume).GetSize()
	for _, owner := range v.command.GetVolumeOwners() {
		if owner.GetVolume() == volume {
			remembered = owner.GetSize()
		}
	}
	ofImage := object.BytesOf(find[*droverv1.Image](v, image).GetSpec().GetSize())
	sizes[volume] = max(sizes[volume], object.BytesOf(size), ofImage, quantity.Bytes(remembered))
}

// unfinished returns the work on a VM's disks that is under way or pending.
func unfinished(vm *droverv1.VirtualMachine) []*droverv1.OperationAction {
	actions := slices.Clip(vm.GetStatus().GetStorage().GetPending())
	if state.WorkOf(vm) != nil {
		actions = append(actions, vm.GetStatus().GetOperation().GetAction())
	}
	return actions
}

// ToRemember returns what the state would forget about volumes by a change to a VM: whose each one is that the VM lets go of, and the
// size of each one whose size it no longer states. after is nil for a VM that is removed.
func ToRemember(s *state.State, before, after *droverv1.VirtualMachine) (owners []*storev1.VolumeOwner) {
	was := SizesOf(s, before)
	if len(was) == 0 {
		return nil
	}
	is, group := SizesOf(s, after), before.GetSpec().GetGroup()
	if before.GetStatus().GetDisposal() == droverv1.Disposal_DISPOSAL_RELEASE {
		group = "" // the disks go with the domain
	}
	for _, volume := range slices.Sorted(maps.Keys(was)) {
		if size, kept := is[volume]; kept && (size >= was[volume] || group == "") || !mayHaveMade(s, before, volume) {
			continue
		}
		owner := &storev1.VolumeOwner{Volume: volume, Group: group, Size: uint64(was[volume])}
		for _, pool := range before.GetStatus().GetPools() {
			if strings.HasPrefix(volume, pool.GetName()+"/") {
				owner.PoolId = pool.GetId()
			}
		}
		owners = append(owners, owner)
	}
	return owners
}

// mayHaveMade reports whether a VM has run with a volume, or has tried to boot with one that is nobody's. Naming a volume in a spec
// does not make it the VM's.
func mayHaveMade(s *state.State, vm *droverv1.VirtualMachine, volume string) bool {
	status := vm.GetStatus()
	tried := status.GetHost() != "" || status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED
	booted := slices.ContainsFunc(object.Written(object.RunningSpec(vm)), func(disk *droverv1.Disk) bool {
		return object.VolumeName(disk) == volume
	})
	return slices.Contains(status.GetVolumes(), volume) || tried && booted && s.FormerOwner(volume) == nil
}
