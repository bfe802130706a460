package state

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// WorkOf returns the work on a VM's disks that is under way, or nil.
func WorkOf(vm *droverv1.VirtualMachine) *droverv1.DiskWork {
	if operation := vm.GetStatus().GetOperation(); object.UnderWay(operation) {
		return operation.GetWork()
	}
	return nil
}

// WorkingOn yields the VMs that have no host, and whose disks a host is working on.
func (s *State) WorkingOn(host string) iter.Seq[*droverv1.VirtualMachine] {
	return lookUp(&s.index.working, host+separator, s.VM)
}

// HasSnapshots reports whether a VM has snapshots, or the layers that one has left.
func HasSnapshots(vm *droverv1.VirtualMachine) bool {
	record := vm.GetStatus().GetStorage()
	return record.GetLayered() || len(record.GetSnapshots()) > 0
}

// OwnerOf returns the name of the VM that has a volume, given as POOL/VOLUME, or is about to get it. It returns "" if none has.
func (s *State) OwnerOf(volume string) string { return get(&s.index.claims, volumeClaim(volume)) }

// IncomingVolume returns POOL/VOLUME for the volume that the work on a VM's disks is giving it, or "".
func IncomingVolume(vm *droverv1.VirtualMachine) string {
	action := vm.GetStatus().GetOperation().GetAction()
	switch {
	case WorkOf(vm) == nil:
		return ""
	case action.GetAttachDisk() != nil:
		return action.GetAttachDisk().GetPool() + "/" + action.GetAttachDisk().GetVolume()
	case action.GetMoveDisk() != nil:
		return action.GetMoveDisk().GetPool() + "/" + path.Base(action.GetMoveDisk().GetDisk())
	default:
		return ""
	}
}

// VolumeNameFor returns the name that a VM's disk at some position gets if nobody chooses one.
func VolumeNameFor(vm string, position int, format droverv1.DiskFormat) string {
	extension := spelling.Of(cmp.Or(format, diskimage.Raw))
	if position == 0 {
		return vm + "." + extension
	}
	return fmt.Sprintf("%s-%d.%s", vm, position+1, extension)
}

// NewSpace returns the most that the disks which a VM's next boot makes in a pool take at first. A blank disk takes nothing yet.
func (s *State) NewSpace(vm *droverv1.VirtualMachine, pool string) (space quantity.Bytes) {
	for _, disk := range vm.GetSpec().GetDisks() {
		if disk.GetPool() == pool && disk.GetImage() != "" && !slices.Contains(vm.GetStatus().GetVolumes(), object.VolumeName(disk)) {
			size, _ := quantity.ParseBytes(Setting[*droverv1.Image](s, disk.GetImage()).GetSpec().GetSize()) // it has been validated
			space += size
		}
	}
	return space
}

// IsWWN reports whether a volume's name is one that a LUN could have.
func IsWWN(volume string) bool {
	return (len(volume) == 16 || len(volume) == 32) && strings.Trim(volume, "0123456789abcdef") == ""
}

// WWNs returns the volumes that a spec has in a pool and that could be LUNs, joined by spaces.
func WWNs(spec *droverv1.VirtualMachineSpec, pool string) (wwns string) {
	for _, disk := range spec.GetDisks() {
		if disk.GetPool() == pool && IsWWN(disk.GetVolume()) {
			wwns += " " + disk.GetVolume()
		}
	}
	return wwns
}

// MissingLUN returns one of some WWNs that a pool of LUNs lacks, or "".
func MissingLUN(pool *droverv1.Pool, wwns string) string {
	for wwn := range strings.FieldsSeq(wwns) {
		if pool.GetType() == droverv1.PoolType_POOL_TYPE_LUNS && !slices.Contains(pool.GetLuns(), wwn) {
			return wwn
		}
	}
	return ""
}

// PromiseTo returns what the disks that a spec has in a pool could grow to. A disk without a size does not count.
func PromiseTo(spec *droverv1.VirtualMachineSpec, pool string) (total quantity.Bytes) {
	for _, disk := range spec.GetDisks() {
		if disk.GetPool() == pool && disk.GetSize() != "" {
			size, _ := quantity.ParseBytes(disk.GetSize()) // it has been validated
			total += size
		}
	}
	return total
}

// Promises returns PromiseTo for each storage that holds disks of a VM, by its ID.
func Promises(vm *droverv1.VirtualMachine) (promises map[string]quantity.Bytes) {
	for _, pool := range vm.GetStatus().GetPools() {
		if promise := PromiseTo(vm.GetSpec(), pool.GetName()); promise > 0 {
			if promises == nil {
				promises = map[string]quantity.Bytes{}
			}
			promises[pool.GetId()] += promise
		}
	}
	return promises
}

// Promised returns what all disks in the storage with an ID could grow to.
func (s *State) Promised(id string) quantity.Bytes { return get(&s.promised, id) }

// accountPromises keeps Promised. Most changes to a VM leave its disks alone, and then write nothing.
func (s *State) accountPromises(change Change) {
	before, _ := change.Before.(*droverv1.VirtualMachine)
	after, _ := change.After.(*droverv1.VirtualMachine)
	was, is := Promises(before), Promises(after)
	if maps.Equal(was, is) {
		return
	}
	for id, promise := range was {
		s.promised.Set(id, s.Promised(id)-promise)
	}
	for id, promise := range is {
		s.promised.Set(id, s.Promised(id)+promise)
	}
}
