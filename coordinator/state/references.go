package state

import (
	"iter"
	"slices"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Reference is a field of one object that names another, which must exist.
type Reference struct {
	Field string
	Kind  droverv1.Kind
	Name  string
	// Value points to the field, if the object is still valid without it.
	Value *string
}

// References returns the objects that one needs.
func References(typed object.Typed) []Reference {
	find := Describe(object.KindOf(typed)).references
	if find == nil {
		return nil
	}
	return slices.DeleteFunc(find(typed), func(r Reference) bool { return r.Name == "" })
}

func optional(field string, kind droverv1.Kind, value *string) Reference {
	return Reference{field, kind, *value, value}
}

func vmReferences(typed object.Typed) []Reference {
	vm, _ := typed.(*droverv1.VirtualMachine)
	spec := vm.GetSpec()
	if spec == nil {
		return nil
	}
	references := []Reference{
		optional("spec.flavor", KindFlavor, &spec.Flavor),
		optional("spec.group", KindGroup, &spec.Group),
		optional("spec.priorityClassName", KindClass, &spec.PriorityClassName),
	}
	var arriving []string
	if action := vm.GetStatus().GetOperation().GetAction(); WorkOf(vm) != nil {
		arriving = []string{action.GetAttachDisk().GetImage(), action.GetChangeDisc().GetImage()}
	}
	for _, image := range slices.Concat(object.Images(spec), object.Images(vm.GetStatus().GetRunningSpec()), arriving) {
		references = append(references, Reference{Field: "spec", Kind: KindImage, Name: image})
	}
	return references
}

func groupReferences(typed object.Typed) []Reference {
	group, _ := typed.(*droverv1.VMGroup)
	return []Reference{{Field: "spec.priorityClassName", Kind: KindClass, Name: group.GetSpec().GetPriorityClassName()}}
}

// UsersOf yields the objects that refer to one.
func (s *State) UsersOf(kind droverv1.Kind, name string) iter.Seq[object.Typed] {
	names := func(r Reference) bool { return r.Kind == kind && r.Name == name }
	return func(yield func(object.Typed) bool) {
		for _, info := range kinds {
			if info.references == nil {
				continue
			}
			for user := range s.List(info.Kind, "") {
				if slices.ContainsFunc(info.references(user), names) && !yield(user) {
					return
				}
			}
		}
	}
}

// Dangling returns the references of an object that lead to nothing in s.
func (s *State) Dangling(typed object.Typed) (violations validate.Violations) {
	for _, r := range References(typed) {
		if s.Get(r.Kind, r.Name) == nil {
			violations = append(violations, validate.Violation{Field: r.Field, Message: s.NotFound(r.Kind, r.Name).Error()})
		}
	}
	return violations
}

// UnknownCPUNames returns the model and the features of a spec that the cluster does not know.
func (s *State) UnknownCPUNames(spec *droverv1.CPUSpec) validate.Violations {
	if spec.GetModel() == "" && len(spec.GetFeatures()) == 0 || len(validate.CPUNames(spec, s.Catalogs(), cpu.Set{})) == 0 {
		return nil
	}
	// A newer libvirt can report features that are in no model. Only those are worth a look at every host.
	var reported cpu.Set
	for h := range s.Hosts() {
		reported = reported.Plus(h.CPU.Features)
	}
	return validate.CPUNames(spec, s.Catalogs(), reported)
}
