package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/extraspec"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Aggregate is the rule that a host's aggregates must meet the extra specs of a VM's flavor.
const Aggregate Rule = "aggregate"

type extraSpec struct {
	property, text string
	test           extraspec.Test
}

func extraSpecsOf(s *state.State, vm *droverv1.VirtualMachine) (specs []extraSpec) {
	given := state.Setting[*droverv1.Flavor](s, vm.GetSpec().GetFlavor()).GetSpec().GetExtraSpecs()
	for _, key := range slices.Sorted(maps.Keys(given)) {
		property, applies := extraspec.Property(key)
		if test, err := extraspec.Parse(given[key]); applies && err == nil { // it was validated
			specs = append(specs, extraSpec{property, given[key], test})
		}
	}
	return specs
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
