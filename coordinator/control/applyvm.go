package control

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/coordinator/control/hotplug"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func applyVM(d *txn.Draft, given *droverv1.VirtualMachine, found vmctl.Volumes) (warnings []string, err error) {
	if err := checkLevels(d.State(), given.GetSpec()); err != nil {
		return nil, err
	}
	stored := d.State().VM(given.GetMetadata().GetName())
	before := hardware.Sized(stored, stored.GetSpec(), state.Setting[*droverv1.Flavor](d.State(), stored.GetSpec().GetFlavor()))
	warnings, err = vmctl.Apply(d, given, found)
	if err != nil {
		return nil, err
	}
	vm, _ := d.Find(state.KindVM, given.GetMetadata().GetName()).(*droverv1.VirtualMachine)
	if violations := checkSecureBoot(stored, vm.GetSpec()); violations != nil {
		return nil, txn.Invalid(object.Describe(given), "", violations)
	}
	flavor, _ := d.Find(state.KindFlavor, vm.GetSpec().GetFlavor()).(*droverv1.Flavor)
	if keys := hardware.ShapeOf(flavor.GetSpec()).Honoured; len(keys) > 0 && !hardware.TakesShape(vm) {
		warnings = append(warnings, fmt.Sprintf("its flavor's %s %s", spelling.Some(keys, 5), hardware.NotForOldVMs))
	}
	if left := stored.GetSpec().GetGroup(); left != "" && vm.GetSpec().GetGroup() == "" && len(access.TenantsOf(d.State(), left)) > 0 {
		warnings = append(warnings, fmt.Sprintf("it names no group, so it leaves the group %s, whose tenants no longer see it", left))
	}
	return slices.Concat(warnings, inheritanceWarnings(d.State(), vm), hotplug.Plan(d, vm, before)), nil
}

// inheritanceWarnings names the volumes that a VM is given and that another group has left. Only an operator gets this far with one.
func inheritanceWarnings(s *state.State, vm *droverv1.VirtualMachine) (warnings []string) {
	for _, volume := range vmctl.VolumesOf(vm.GetSpec()) {
		if group := s.FormerOwner(volume).GetGroup(); group != "" && group != vm.GetSpec().GetGroup() && s.OwnerOf(volume) == "" {
			warnings = append(warnings, fmt.Sprintf("the volume %s was left by the group %s, and the guest gets their data", volume, group))
		}
	}
	return warnings
}

// checkLevels refuses a spec of which the cluster could not store all.
func checkLevels(s *state.State, spec *droverv1.VirtualMachineSpec) error {
	switch {
	case spec.GetMaxPause().AsDuration() > 0:
		return txn.CheckLevel(s, version.Operations, "set maxPause")
	case spec.GetRulesWithinGroup():
		return txn.CheckLevel(s, version.Operations, "set rulesWithinGroup")
	case slices.ContainsFunc(spec.GetCdroms(), (*droverv1.CDROM).GetEmpty):
		return txn.CheckLevel(s, version.Operations, "leave a CD-ROM drive empty")
	}
	level, field := state.HardwareLevel(spec)
	return txn.CheckLevel(s, level, "set "+field)
}

// checkSecureBoot refuses to turn Secure Boot on or off over UEFI variables that exist, because those decide whether it is enforced.
func checkSecureBoot(stored *droverv1.VirtualMachine, spec *droverv1.VirtualMachineSpec) validate.Violations {
	old, variables := object.Variables(object.RunningSpec(stored)), object.Variables(spec)
	if !vmctl.HasMade(stored, old) || !proto.Equal(old, variables) ||
		object.RunningSpec(stored).GetBoot().GetSecureBoot() == spec.GetBoot().GetSecureBoot() {
		return nil
	}
	return validate.Violations{{Field: "spec.boot.secureBoot", Message: fmt.Sprintf("the UEFI variables %s/%s were made for the other "+
		"setting; name a new volume under boot.variables, which begins without the guest's boot entries", old.GetPool(), old.GetVolume())}}
}

// keepUnseen returns a VM that a client of some level has sent, with what is stored in the fields which that client cannot see.
func keepUnseen(given, stored *droverv1.VirtualMachine, client version.Level) *droverv1.VirtualMachine {
	if level, _ := state.HardwareLevel(stored.GetSpec()); level <= client && !stored.GetSpec().GetRulesWithinGroup() {
		return given
	}
	spec := state.KeepLater(given.GetSpec(), stored.GetSpec(), client)
	for i, disk := range spec.GetDisks() {
		// A volume keeps its name when it moves to another pool.
		for _, old := range stored.GetSpec().GetDisks() {
			if old.GetVolume() == disk.GetVolume() {
				spec.Disks[i] = state.KeepLater(disk, old, client)
			}
		}
	}
	for i, nic := range spec.GetInterfaces() {
		for j, old := range stored.GetSpec().GetInterfaces() {
			if strings.EqualFold(old.GetMac(), nic.GetMac()) || nic.GetMac() == "" && i == j && old.GetNetwork() == nic.GetNetwork() {
				spec.Interfaces[i] = state.KeepLater(nic, old, client)
			}
		}
	}
	return &droverv1.VirtualMachine{Metadata: given.GetMetadata(), Spec: spec}
}

// flavorWarnings names the extra specs that have no effect, or none on some of the flavor's VMs.
func flavorWarnings(s *state.State, flavor *droverv1.Flavor) []string {
	shape := hardware.ShapeOf(flavor.GetSpec())
	for _, trait := range shape.Traits {
		if len(s.UnknownCPUNames(&droverv1.CPUSpec{Features: []string{trait.Feature}})) > 0 {
			shape.Warnings = append(shape.Warnings,
				fmt.Sprintf("no host has the trait %s, as there is no CPU feature %s", trait.Name, trait.Feature))
		}
	}
	if len(shape.Honoured) == 0 {
		return shape.Warnings
	}
	var old []string
	for vm := range s.VMs() {
		if vm.GetSpec().GetFlavor() == flavor.GetMetadata().GetName() && !hardware.TakesShape(vm) {
			old = append(old, vm.GetMetadata().GetName())
		}
	}
	if len(old) > 0 {
		return append(shape.Warnings, fmt.Sprintf("%s %s: %s", spelling.Some(shape.Honoured, 5), hardware.NotForOldVMs, spelling.Some(old, 5)))
	}
	return shape.Warnings
}
