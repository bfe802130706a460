package control

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// applySetting stores an object that is all spec.
func (d *draft) applySetting(given object.Typed) {
	kind, name := object.KindOf(given), given.GetMetadata().GetName()
	typed := object.New(kind)
	message := typed.ProtoReflect()
	fields := message.Descriptor().Fields()
	if stored := d.state.Get(kind, name); stored != nil {
		typed = copyOf(d, stored)
		message = typed.ProtoReflect()
	} else {
		message.Set(fields.ByName("metadata"), protoreflect.ValueOfMessage(d.newMeta(name).ProtoReflect()))
		d.create(typed)
	}
	copyMeta(typed, given)
	message.Set(fields.ByName("spec"), proto.Clone(given).ProtoReflect().Mutable(fields.ByName("spec")))
}

func (d *draft) applyConfig(given *droverv1.ClusterConfig) (warnings []string) {
	d.applySetting(&droverv1.ClusterConfig{Metadata: given.GetMetadata(), Spec: state.CompleteConfig(given.GetSpec())})
	if given.GetSpec().GetEvictionPolicy() == nil {
		warnings = append(warnings, "it has no evictionPolicy, so evicted VMs are stopped by force and placed again; "+
			"evictionPolicy: {} migrates them")
	}
	return warnings
}

func (d *draft) applyAggregate(given *droverv1.HostAggregate) (warnings []string) {
	d.applySetting(given)
	absent := slices.DeleteFunc(slices.Clone(given.GetSpec().GetHosts()), func(name string) bool { return d.find(state.KindHost, name) != nil })
	if len(absent) > 0 {
		warnings = append(warnings, "the cluster has no host "+spelling.Some(absent, 5)+" yet")
	}
	return warnings
}

// find returns an object as the draft will leave it, or nil.
func (d *draft) find(kind droverv1.Kind, name string) object.Typed {
	if e := d.byName[createdName(kind, name)]; e != nil {
		return e.after
	}
	return d.state.Get(kind, name)
}

// crossCheck finds what is wrong with an object beside the others. It is called when all of a
// request's are in the draft, so their order does not matter.
func (d *draft) crossCheck(given object.Typed) (violations validate.Violations) {
	for _, r := range state.References(given) {
		if d.find(r.Kind, r.Name) == nil {
			violations = append(violations, validate.Violation{Field: r.Field, Message: d.state.NotFound(r.Kind, r.Name).Error()})
		}
	}
	switch o := given.(type) {
	case *droverv1.VirtualMachine:
		violations = slices.Concat(violations, d.checkCPUNames(o.GetSpec().GetCpu()), d.checkMedia(o.GetSpec()), d.checkAdopted(o))
		if flavor, ok := d.find(state.KindFlavor, o.GetSpec().GetFlavor()).(*droverv1.Flavor); ok {
			violations = append(violations, validate.Limits(state.Sized(o.GetSpec(), flavor))...)
		}
	case *droverv1.Image:
		violations = d.checkImage(o)
	case *droverv1.Flavor:
		violations = d.checkUsersOf(o)
	case *droverv1.HostAggregate:
		violations = d.checkDefaultCPU(o)
	case *droverv1.PriorityClass:
		if original, builtIn := state.New().Get(state.KindClass, o.GetMetadata().GetName()).(*droverv1.PriorityClass); builtIn && !proto.Equal(original.GetSpec(), o.GetSpec()) {
			violations = append(violations, validate.Violation{Field: "spec", Message: "this class is built in, and cannot be changed"})
		} else if !builtIn && o.GetSpec().GetValue() > state.MaxPriority {
			violations = append(violations, validate.Violation{Field: "spec.value", Message: fmt.Sprint("must be at most ", state.MaxPriority)})
		}
	}
	return violations
}

func (d *draft) checkUsersOf(flavor *droverv1.Flavor) validate.Violations {
	for stored := range d.state.VMs() {
		if stored.GetSpec().GetFlavor() != flavor.GetMetadata().GetName() {
			continue
		}
		vm, _ := d.find(state.KindVM, stored.GetMetadata().GetName()).(*droverv1.VirtualMachine)
		if vm.GetSpec().GetFlavor() == stored.GetSpec().GetFlavor() && len(validate.Limits(state.Sized(vm.GetSpec(), flavor))) > 0 {
			return validate.Violations{{Field: "spec.memory", Message: "is more than the memory limit of " + object.Describe(vm)}}
		}
	}
	return nil
}

func (d *draft) checkDefaultCPU(given *droverv1.HostAggregate) (violations validate.Violations) {
	spec := given.GetSpec()
	if spec.GetDefaultCpuMode() == 0 {
		return nil
	}
	for _, v := range d.checkCPUNames(&droverv1.CPUSpec{Model: spec.GetDefaultCpuModel()}) {
		violations = append(violations, validate.Violation{Field: "spec.defaultCPUModel", Message: v.Message})
	}
	var names []string
	for other := range state.All[*droverv1.HostAggregate](d.state) {
		names = append(names, other.GetMetadata().GetName())
	}
	for _, e := range d.edits {
		if e.before == nil && object.KindOf(e.after) == state.KindAggregate {
			names = append(names, e.after.GetMetadata().GetName())
		}
	}
	for _, name := range names {
		other, _ := d.find(state.KindAggregate, name).(*droverv1.HostAggregate)
		theirs := other.GetSpec()
		agrees := theirs.GetDefaultCpuMode() == 0 || theirs.GetDefaultCpuMode() == spec.GetDefaultCpuMode() && theirs.GetDefaultCpuModel() == spec.GetDefaultCpuModel()
		if i := slices.IndexFunc(spec.GetHosts(), func(host string) bool { return !agrees && slices.Contains(theirs.GetHosts(), host) }); i >= 0 {
			violations = append(violations, validate.Violation{
				Field:   fmt.Sprintf("spec.hosts[%d]", i),
				Message: fmt.Sprintf("%s is also in the aggregate %s, which has another default CPU", spec.GetHosts()[i], name),
			})
		}
	}
	return violations
}

// deleteSetting puts the cluster's settings back as they were at first, and removes any other.
func (d *draft) deleteSetting(stored object.Typed) error {
	kind, name := object.KindOf(stored), stored.GetMetadata().GetName()
	if original := state.New().Get(kind, name); kind == state.KindConfig {
		d.applySetting(original)
		return nil
	} else if original != nil {
		return apierror.New(apierror.InUse, "cannot delete %s: it is built in", object.Describe(stored))
	}
	var users []string
	for _, userKind := range []droverv1.Kind{state.KindGroup, state.KindVM} {
		for user := range d.state.List(userKind, "") {
			if slices.ContainsFunc(state.References(user), func(r state.Reference) bool { return r.Kind == kind && r.Name == name }) {
				users = append(users, object.Describe(user))
			}
		}
	}
	if len(users) > 0 {
		return apierror.New(apierror.InUse, "cannot delete %s: it is in use by %s", object.Describe(stored), spelling.Some(users, 5))
	}
	d.remove(copyOf(d, stored))
	return nil
}
