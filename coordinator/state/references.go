package state

import (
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
}

// References returns the objects that one needs.
func References(typed object.Typed) (references []Reference) {
	add := func(field string, kind droverv1.Kind, name string) {
		if name != "" {
			references = append(references, Reference{field, kind, name})
		}
	}
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		add("spec.flavor", KindFlavor, o.GetSpec().GetFlavor())
		add("spec.group", KindGroup, o.GetSpec().GetGroup())
		add("spec.priorityClassName", KindClass, o.GetSpec().GetPriorityClassName())
		for _, image := range slices.Concat(object.Images(o.GetSpec()), object.Images(o.GetStatus().GetRunningSpec())) {
			add("spec", KindImage, image)
		}
	case *droverv1.VMGroup:
		add("spec.priorityClassName", KindClass, o.GetSpec().GetPriorityClassName())
	}
	return references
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
