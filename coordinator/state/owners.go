package state

import (
	"iter"

	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
)

// FormerOwner returns what is remembered of a volume, given as POOL/VOLUME, or nil. A VM that has the volume now outranks it.
func (s *State) FormerOwner(volume string) *storev1.VolumeOwner { return get(&s.owners, volume) }

// FormerlyOf yields what is remembered of the volumes that a group's VMs have had.
func (s *State) FormerlyOf(group string) iter.Seq[*storev1.VolumeOwner] {
	return lookUp(&s.index.ownersByGroup, group+separator, s.FormerOwner)
}

// GroupOfVolume returns the group of the VM that has a volume, or else of the one that left it. owned is false if no VM is known to
// have had it. The volume of a VM without a group is owned, and its group is "".
func (s *State) GroupOfVolume(volume string) (group string, owned bool) {
	if vm := s.VM(s.OwnerOf(volume)); vm != nil {
		return vm.GetSpec().GetGroup(), true
	}
	former := s.FormerOwner(volume)
	return former.GetGroup(), former != nil
}

func (s *State) putOwner(owner *storev1.VolumeOwner) {
	s.removeOwner(owner.GetVolume())
	s.owners.Set(owner.GetVolume(), owner)
	if owner.GetGroup() != "" {
		s.index.ownersByGroup.Set(owner.GetGroup()+separator+owner.GetVolume(), owner.GetVolume())
	}
}

func (s *State) removeOwner(volume string) {
	if owner, had := s.owners.Delete(volume); had {
		s.index.ownersByGroup.Delete(owner.GetGroup() + separator + volume)
	}
}
