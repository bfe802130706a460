package state

import (
	"iter"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// claims yields the things that a VM has and no other may have, such as "volume shared/db".
func claims(vm *droverv1.VirtualMachine) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, spec := range []*droverv1.VirtualMachineSpec{vm.GetSpec(), vm.GetStatus().GetRunningSpec()} {
			if slices.ContainsFunc(claimsOf(spec), func(claim string) bool { return !yield(claim) }) {
				return
			}
		}
		if volume := IncomingVolume(vm); volume != "" {
			yield(volumeClaim(volume))
		}
	}
}

func claimsOf(spec *droverv1.VirtualMachineSpec) (claims []string) {
	for _, disk := range object.Written(spec) {
		claims = append(claims, volumeClaim(object.VolumeName(disk)))
	}
	for _, nic := range spec.GetInterfaces() {
		if nic.GetMac() != "" {
			claims = append(claims, macClaim(nic.GetMac()))
		}
	}
	for _, address := range spec.GetPciDevices() {
		if object.IsPCIAddress(address) {
			claims = append(claims, "PCI device "+strings.ToLower(address)+" of "+spec.GetNodeSelector()[HostnameLabel])
		}
	}
	return claims
}

func volumeClaim(volume string) string { return "volume " + volume }

func macClaim(mac string) string { return "MAC address " + mac }

// Claims returns what a VM would have that no other may.
func Claims(vm *droverv1.VirtualMachine) []string { return claimsOf(vm.GetSpec()) }

// HasMAC reports whether a VM has a MAC address.
func (s *State) HasMAC(mac string) bool { return get(&s.index.claims, macClaim(mac)) != "" }

// Conflicting returns the VMs that have a VM's name, or any of its claims.
func (s *State) Conflicting(vm *droverv1.VirtualMachine) (conflicting []*droverv1.VirtualMachine) {
	names := []string{vm.GetMetadata().GetName()}
	for claim := range claims(vm) {
		names = append(names, get(&s.index.claims, claim))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if other := s.VM(name); other != nil {
			conflicting = append(conflicting, other)
		}
	}
	return conflicting
}

func (s *State) checkClaims(changes []Change) error {
	// owners overrides the index with what the changes do: "" for a claim that is given up.
	owners := map[string]string{}
	for _, change := range changes {
		vm, _ := change.Before.(*droverv1.VirtualMachine)
		for claim := range claims(vm) {
			owners[claim] = ""
		}
	}
	for _, change := range changes {
		vm, _ := change.After.(*droverv1.VirtualMachine)
		name := vm.GetMetadata().GetName()
		for claim := range claims(vm) {
			owner, changed := owners[claim]
			if !changed {
				owner = get(&s.index.claims, claim)
			}
			if owner != "" && owner != name {
				return apierror.New(apierror.InUse, "VM %s cannot have %s, which belongs to VM %s", name, claim, owner)
			}
			owners[claim] = name
		}
	}
	return nil
}
