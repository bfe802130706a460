package state

import (
	"cmp"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Class returns the spec of a VM's priority class: its own, its group's or the cluster's default. It returns nil if there is none.
func (s *State) Class(vm *droverv1.VirtualMachine) *droverv1.PriorityClassSpec {
	name := cmp.Or(vm.GetSpec().GetPriorityClassName(), s.Group(vm).GetPriorityClassName())
	if name == "" {
		return s.defaultClass.GetSpec()
	}
	return Setting[*droverv1.PriorityClass](s, name).GetSpec()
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
