package validate

import (
	"maps"
	"slices"

	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// MigrationSettings checks what the message's own rules cannot.
func MigrationSettings(field string, settings *droverv1.MigrationSettings) (vs Violations) {
	if text := settings.GetBandwidth(); text != "" {
		// A megabyte will do for a mebibyte, as the limit is rounded up.
		if bandwidth, err := quantity.ParseBytes(text); err != nil {
			vs.add(field+".bandwidth", "%v", err)
		} else if bandwidth != 0 && bandwidth < 1e6 || bandwidth > quantity.TiB {
			vs.add(field+".bandwidth", "%s is not between 1Mi and 1Ti, in bytes a second, or 0 for no limit", text)
		}
	}
	return vs
}

func (vs *Violations) hazards(overrides hazard.Overrides) {
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		if err := hazard.CheckOverride(name, overrides[name]); err != nil {
			vs.add("spec.hazards["+name+"]", "%v", err)
		}
	}
}
