package control

import (
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/adoption"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// crossCheck validates an object against the other objects. It runs once all of a request's objects are in the draft,
// so their order in the request does not matter.
func crossCheck(d *txn.Draft, given object.Typed) (violations validate.Violations) {
	for _, r := range state.References(given) {
		if d.Find(r.Kind, r.Name) == nil {
			violations = append(violations, validate.Violation{Field: r.Field, Message: d.State().NotFound(r.Kind, r.Name).Error()})
		}
	}
	switch o := given.(type) {
	case *droverv1.VirtualMachine:
		violations = slices.Concat(violations, d.State().UnknownCPUNames(o.GetSpec().GetCpu()), vmctl.CheckMedia(d, o.GetSpec()),
			adoption.CheckUnchanged(d, o), checkWhole(d, o))
	case *droverv1.Image:
		violations = vmctl.CheckImage(d, o)
	case *droverv1.Flavor:
		violations = checkUsersOf(d, o)
	case *droverv1.HostAggregate:
		violations = checkDefaultCPU(d, o)
	case *droverv1.PriorityClass:
		violations = checkClass(d, o)
	}
	return violations
}

// checkWhole validates what a VM's manifest does not show: what its flavor adds, and the fields that an older client has left as they were.
func checkWhole(d *txn.Draft, given *droverv1.VirtualMachine) validate.Violations {
	vm, _ := d.Find(state.KindVM, given.GetMetadata().GetName()).(*droverv1.VirtualMachine)
	if sized := vmctl.Sized(d, vm); sized != vm.GetSpec() {
		if violations := slices.Concat(validate.Limits(sized), validate.Arrangement(sized)); len(violations) > 0 {
			return violations
		}
	}
	stored, _ := state.HardwareLevel(vm.GetSpec())
	if sent, _ := state.HardwareLevel(given.GetSpec()); sent < stored {
		return validate.Object(vm)
	}
	return nil
}

func checkUsersOf(d *txn.Draft, flavor *droverv1.Flavor) validate.Violations {
	for stored := range d.State().VMs() {
		if stored.GetSpec().GetFlavor() != flavor.GetMetadata().GetName() {
			continue
		}
		vm, _ := d.Find(state.KindVM, stored.GetMetadata().GetName()).(*droverv1.VirtualMachine)
		sized := hardware.Sized(vm, vm.GetSpec(), flavor)
		if vm.GetSpec().GetFlavor() != stored.GetSpec().GetFlavor() {
			continue
		} else if len(validate.Limits(sized)) > 0 {
			return validate.Violations{{Field: "spec.memory", Message: "is more than the memory limit of " + object.Describe(vm)}}
		} else if violations := validate.Arrangement(sized); len(violations) > 0 {
			return validate.Violations{{Field: "spec", Message: fmt.Sprintf("does not suit %s: %s", object.Describe(vm), violations[0])}}
		}
	}
	return nil
}

func checkDefaultCPU(d *txn.Draft, given *droverv1.HostAggregate) (violations validate.Violations) {
	spec := given.GetSpec()
	if spec.GetDefaultCpuMode() == 0 {
		return nil
	}
	for _, v := range d.State().UnknownCPUNames(&droverv1.CPUSpec{Model: spec.GetDefaultCpuModel()}) {
		violations = append(violations, validate.Violation{Field: "spec.defaultCPUModel", Message: v.Message})
	}
	var names []string
	for other := range state.All[*droverv1.HostAggregate](d.State()) {
		names = append(names, other.GetMetadata().GetName())
	}
	names = append(names, d.Created(state.KindAggregate)...)
	for _, name := range names {
		other, _ := d.Find(state.KindAggregate, name).(*droverv1.HostAggregate)
		theirs := other.GetSpec()
		agrees := theirs.GetDefaultCpuMode() == 0 ||
			theirs.GetDefaultCpuMode() == spec.GetDefaultCpuMode() && theirs.GetDefaultCpuModel() == spec.GetDefaultCpuModel()
		if i := slices.IndexFunc(spec.GetHosts(), func(host string) bool { return !agrees && slices.Contains(theirs.GetHosts(), host) }); i >= 0 {
			violations = append(violations, validate.Violation{
				Field:   fmt.Sprintf("spec.hosts[%d]", i),
				Message: fmt.Sprintf("%s is also in the aggregate %s, which has another default CPU", spec.GetHosts()[i], name),
			})
		}
	}
	return violations
}
