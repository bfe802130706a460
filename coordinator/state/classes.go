package state

import (
	"cmp"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Class returns the spec of a VM's priority class: its own, its group's or the cluster's default. It returns nil if there is none.
func (s *State) Class(vm *droverv1.VirtualMachine) *droverv1.PriorityClassSpec {
	group := s.Group(vm)
	if name := cmp.Or(vm.GetSpec().GetPriorityClassName(), group.GetPriorityClassName()); name != "" {
		return Setting[*droverv1.PriorityClass](s, name).GetSpec()
	}
	// Otherwise a tenant could pass its group's limit by naming no class.
	class, allowed := s.defaultClass.GetSpec(), group.GetAllowed()
	if allowed != nil && allowed.MaxPriority != nil && class.GetValue() > allowed.GetMaxPriority() {
		return nil
	}
	return class
}

// updateDefaultClass follows a change to an object of some kind. Apply admits only one default, but a file may describe several.
// As in Kubernetes, the lowest of those counts.
func (s *State) updateDefaultClass(changed droverv1.Kind) {
	if changed != KindClass {
		return
	}
	s.defaultClass = nil
	for class := range All[*droverv1.PriorityClass](s) {
		if isDefaultClass(class) && (s.defaultClass == nil || class.GetSpec().GetValue() < s.defaultClass.GetSpec().GetValue()) {
			s.defaultClass = class
		}
	}
}

func isDefaultClass(typed object.Typed) bool {
	class, _ := typed.(*droverv1.PriorityClass)
	return class.GetSpec().GetGlobalDefault()
}

var hyperShiftClasses = map[string]string{
	"hypershift-operator":      "system-operator",
	"hypershift-etcd":          "system-datastore",
	"hypershift-api-critical":  "api-critical",
	"hypershift-control-plane": "control-plane",
}

// BuiltInClassFor returns Drover's name for one of HyperShift's priority classes, or "" for any other name.
func BuiltInClassFor(hyperShiftName string) string { return hyperShiftClasses[hyperShiftName] }
