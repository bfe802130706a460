package validate

import (
	"regexp"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var numberOrPercent = regexp.MustCompile(`^(\d{1,9}|(100|\d\d?)%)?$`)

func (vs *Violations) budget(spec *droverv1.DisruptionBudgetSpec) {
	vs.labelSelector("spec.selector", spec.GetSelector())
	for _, limit := range [][2]string{{"spec.minAvailable", spec.GetMinAvailable()}, {"spec.maxUnavailable", spec.GetMaxUnavailable()}} {
		if !numberOrPercent.MatchString(limit[1]) {
			vs.add(limit[0], "%q is neither a whole number from 0 nor a percentage from 0%% to 100%%", limit[1])
		}
	}
}
