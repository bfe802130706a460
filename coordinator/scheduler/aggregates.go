package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/extraspec"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Aggregate is the rule that a host's aggregates must meet the extra specs of a VM's flavor.
const Aggregate Rule = "aggregate"

// Trait is the rule that a host's CPU must have the traits that a VM's flavor requires, and none that it forbids.
const Trait Rule = "trait"

type extraSpec struct {
	property, text string
	test           extraspec.Test
}

func extraSpecsOf(s *state.State, vm *droverv1.VirtualMachine) (specs []extraSpec, traits []hardware.Trait) {
	flavor := state.Setting[*droverv1.Flavor](s, vm.GetSpec().GetFlavor()).GetSpec()
	given := flavor.GetExtraSpecs()
	if len(given) > 0 && hardware.TakesShape(vm) {
		traits = hardware.ShapeOf(flavor).Traits
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		property, applies := extraspec.Property(key)
		if test, err := extraspec.Parse(given[key]); applies && err == nil { // it was validated
			specs = append(specs, extraSpec{property, given[key], test})
		}
	}
	return specs, traits
}

func failsSpec(h *host, spec extraSpec) bool {
	return !slices.ContainsFunc(h.Properties[spec.property], spec.test)
}

var aggregateFilter = filter{
	rule:    Aggregate,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		return !slices.ContainsFunc(v.extraSpecs, func(spec extraSpec) bool { return failsSpec(h, spec) })
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, spec := range v.extraSpecs {
			if !failsSpec(h, spec) {
				continue
			}
			has := fmt.Sprintf("it is in no aggregate with the property %s", spec.property)
			if values := h.Properties[spec.property]; len(values) > 0 {
				has = fmt.Sprintf("its aggregates have %s=%s", spec.property, strings.Join(values, ","))
			}
			reasons = append(reasons, fmt.Sprintf("%s, and flavor %s wants %q", has, v.vm.GetSpec().GetFlavor(), spec.text))
		}
		return reasons
	},
	brief: briefly("are in no aggregate that suits the VM's flavor"),
}

func (v *subject) traitObjections(h *host) (objections []string) {
	for _, trait := range v.traits {
		if objection := trait.Objection(h.CPU.Features); objection != "" {
			objections = append(objections, objection)
		}
	}
	return objections
}

var traitFilter = filter{
	rule:    Trait,
	lasting: true,
	static:  true,
	applies: func(v *subject) bool { return len(v.traits) > 0 },
	passes:  func(v *subject, h *host) bool { return v.traitObjections(h) == nil },
	reasons: (*subject).traitObjections,
	brief:   briefly("have a CPU that does not suit the VM's flavor"),
}
