package tenancy

import (
	"iter"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/inventory"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// VolumeUse is a volume that a request gives to a VM.
type VolumeUse struct {
	*droverv1.Disk
	// Group is the VM's.
	Group string
	// ReadOnly is set for a disc, a kernel or an initrd.
	ReadOnly bool
}

// filesRead returns the volumes that a VM only reads.
func filesRead(spec *droverv1.VirtualMachineSpec) (files []*droverv1.Disk) {
	for _, disc := range spec.GetCdroms() {
		files = append(files, &droverv1.Disk{Pool: disc.GetPool(), Volume: disc.GetVolume()})
	}
	for _, file := range []*droverv1.Volume{spec.GetBoot().GetKernel(), spec.GetBoot().GetInitrd()} {
		files = append(files, &droverv1.Disk{Pool: file.GetPool(), Volume: file.GetVolume()})
	}
	return slices.DeleteFunc(files, func(file *droverv1.Disk) bool { return file.GetPool() == "" })
}

// NewVolumes returns the volumes that a tenant's request names and its VMs do not have yet. Those of a clone or a restore are not
// among them, because the leader gives those names that are free.
func (sc Scope) NewVolumes(s *state.State, request proto.Message) (uses []VolumeUse) {
	add := func(vm, group string, written, read []*droverv1.Disk) {
		for _, disk := range written {
			if s.OwnerOf(object.VolumeName(disk)) != vm {
				uses = append(uses, VolumeUse{Disk: disk, Group: group})
			}
		}
		for _, file := range read {
			if !reads(s.VM(vm), file) {
				uses = append(uses, VolumeUse{Disk: file, Group: group, ReadOnly: true})
			}
		}
	}
	switch r := request.(type) {
	case *droverv1.ApplyRequest:
		for _, o := range r.GetObjects() {
			if vm := o.GetVirtualMachine(); !r.GetMetadataOnly() {
				add(vm.GetMetadata().GetName(), sc.GroupFor(s, vm), object.Written(vm.GetSpec()), filesRead(vm.GetSpec()))
			}
		}
	case *droverv1.OperateRequest:
		group := s.VM(r.GetVm()).GetSpec().GetGroup()
		if disk := r.GetAction().GetAttachDisk(); disk != nil {
			add(r.GetVm(), group, []*droverv1.Disk{{Pool: disk.GetPool(), Volume: disk.GetVolume(), Format: disk.GetFormat()}}, nil)
		} else if disc := r.GetAction().GetChangeDisc(); disc.GetPool() != "" {
			add(r.GetVm(), group, nil, []*droverv1.Disk{{Pool: disc.GetPool(), Volume: disc.GetVolume()}})
		}
	}
	return uses
}

func notYours(volume string) error {
	return apierror.New(apierror.Forbidden, "the volume %s does not belong to your groups; choose another name, "+
		"or have an operator give it to the VM", volume)
}

// checkVolume refuses a volume that the state knows to be outside the scope, or that the group is not allowed. A file to read has to
// be listed, because nothing else tells an installer's disc from the disk of a domain that is not Drover's.
func (sc Scope) checkVolume(s *state.State, use VolumeUse) error {
	name, group := object.VolumeName(use.Disk), state.Setting[*droverv1.VMGroup](s, use.Group)
	allowed := group.GetSpec().GetAllowed()
	if !use.ReadOnly {
		if err := checkListed(group, "pool", allowed.GetPools(), []string{use.GetPool()}, nil); err != nil {
			return err
		}
	} else if !slices.Contains(allowed.GetFiles(), name) {
		return apierror.New(apierror.Forbidden, "the group %s may not read the volume %s; use an image, "+
			"or have an operator add it to the group's allowed.files", use.Group, name)
	}
	return sc.checkOwner(s, use, use.GetPool())
}

// checkFiles judges the volumes that a tenant's call has given a VM without naming them, as a restore, a clone or a move does.
// It also keeps a tenant from writing a file that another group may read. Reading makes no claim on a name, so the file may be missing.
func (sc Scope) checkFiles(s *state.State, was, vm *droverv1.VirtualMachine) error {
	if !sc.limited {
		return nil
	}
	group := vm.GetSpec().GetGroup()
	for _, file := range filesRead(vm.GetSpec()) {
		if !reads(was, file) && !anyReads(s.VMsIn(group), file) {
			if err := sc.checkVolume(s, VolumeUse{Disk: file, Group: group, ReadOnly: true}); err != nil {
				return err
			}
		}
	}
	had := volumesWritten(was)
	for _, name := range volumesWritten(vm) {
		if !slices.Contains(had, name) && sc.othersMayRead(s, name) {
			return notYours(name)
		}
	}
	return nil
}

func reads(vm *droverv1.VirtualMachine, file *droverv1.Disk) bool {
	return slices.ContainsFunc(filesRead(vm.GetSpec()), func(had *droverv1.Disk) bool { return proto.Equal(had, file) })
}

func anyReads(vms iter.Seq[*droverv1.VirtualMachine], file *droverv1.Disk) bool {
	for vm := range vms {
		if reads(vm, file) {
			return true
		}
	}
	return false
}

func (sc Scope) othersMayRead(s *state.State, volume string) bool {
	for group := range state.All[*droverv1.VMGroup](s) {
		if !sc.Sees(s, group) && slices.Contains(group.GetSpec().GetAllowed().GetFiles(), volume) {
			return true
		}
	}
	return false
}

// volumesWritten returns POOL/VOLUME for each volume that a VM writes to or is about to.
func volumesWritten(vm *droverv1.VirtualMachine) (names []string) {
	for _, disk := range object.Written(vm.GetSpec()) {
		names = append(names, object.VolumeName(disk))
	}
	for _, action := range unfinished(vm) {
		if attach := action.GetAttachDisk(); attach != nil {
			names = append(names, attach.GetPool()+"/"+attach.GetVolume())
		} else if move := action.GetMoveDisk(); move != nil {
			_, volume, _ := strings.Cut(move.GetDisk(), "/")
			names = append(names, move.GetPool()+"/"+volume)
		}
	}
	return names
}

// checkOwner judges a volume under one of the names of its pool.
func (sc Scope) checkOwner(s *state.State, use VolumeUse, pool string) error {
	if group, owned := s.GroupOfVolume(pool + "/" + use.GetVolume()); owned && !sc.Has(group) {
		return notYours(object.VolumeName(use.Disk))
	}
	return nil
}

// CheckFound judges a disk by the stores in which hosts have found its volume. A tenant may have one that does not exist yet, or that
// their own VMs have left.
func (sc Scope) CheckFound(s *state.State, use VolumeUse, found []*inventory.Store) error {
	for _, store := range found {
		// A volume has a name for each that its pool has.
		for _, pool := range store.Reader().Status().GetPools() {
			if err := sc.checkOwner(s, use, pool.GetName()); err != nil && pool.GetId() == store.GetId() {
				return err
			}
		}
		if s.OwnerOf(object.VolumeName(use.Disk)) == "" && !sc.Has(inventory.GroupThatLeft(s, store, use.GetVolume())) {
			return notYours(object.VolumeName(use.Disk))
		}
	}
	return nil
}
