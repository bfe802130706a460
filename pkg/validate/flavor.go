package validate

import (
	"maps"
	"slices"

	"github.com/drover-kvm/drover/pkg/extraspec"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (vs *Violations) flavor(spec *droverv1.FlavorSpec) {
	vs.bytes("spec.memory", spec.GetMemory(), leastMemory)
	for _, key := range slices.Sorted(maps.Keys(spec.GetExtraSpecs())) {
		if _, applies := extraspec.Property(key); applies {
			if _, err := extraspec.Parse(spec.GetExtraSpecs()[key]); err != nil {
				vs.add("spec.extraSpecs["+key+"]", "%v", err)
			}
		}
	}
}
