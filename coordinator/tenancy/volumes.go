package tenancy

import (
	"slices"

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
			if !slices.ContainsFunc(filesRead(s.VM(vm).GetSpec()), func(had *droverv1.Disk) bool { return proto.Equal(had, file) }) {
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

func notYours(use VolumeUse) error {
	return apierror.New(apierror.Forbidden, "the volume %s does not belong to your groups; choose another name, "+
		"or have an operator give it to the VM", object.VolumeName(use.Disk))
}

// checkVolume refuses a volume that the state knows to be outside the scope. It also refuses one in a pool that is not allowed,
// before any host is asked about it.
func (sc Scope) checkVolume(s *state.State, use VolumeUse) error {
	group := state.Setting[*droverv1.VMGroup](s, use.Group)
	if err := checkListed(group, "pool", group.GetSpec().GetAllowed().GetPools(), []string{use.GetPool()}, nil); err != nil {
		return err
	}
	return sc.checkOwner(s, use, use.GetPool())
}

// checkOwner judges a volume under one of the names of its pool.
func (sc Scope) checkOwner(s *state.State, use VolumeUse, pool string) error {
	switch group, owned := s.GroupOfVolume(pool + "/" + use.GetVolume()); {
	case owned && !sc.Has(group):
		return notYours(use)
	case owned && use.ReadOnly: // once it is deleted, its name could become that of another team's disk
		return apierror.New(apierror.Forbidden, "the volume %s is or was a VM's disk, so a tenant can attach it only as a disk",
			object.VolumeName(use.Disk))
	default:
		return nil
	}
}

// CheckFound judges a volume by the stores in which hosts have found it.
//
// A tenant may write to one that does not exist yet, or that their own VMs have left. They may read one that no VM is known to
// have had, such as an installer's disc. That has to exist already, as its name could otherwise become that of another team's disk.
func (sc Scope) CheckFound(s *state.State, use VolumeUse, found []*inventory.Store) error {
	name := object.VolumeName(use.Disk)
	if use.ReadOnly && len(found) == 0 {
		return apierror.New(apierror.NotFound, "volume %s not found", name)
	}
	for _, store := range found {
		// A volume has a name for each that its pool has.
		for _, pool := range store.Reader().Status().GetPools() {
			if err := sc.checkOwner(s, use, pool.GetName()); err != nil && pool.GetId() == store.GetId() {
				return err
			}
		}
		if !use.ReadOnly && s.OwnerOf(name) == "" && !sc.Has(inventory.GroupThatLeft(s, store, use.GetVolume())) {
			return notYours(use)
		}
	}
	return nil
}
