package validate

import (
	"slices"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (vs *Violations) features(features []string) {
	wanted := map[string]bool{}
	for i, text := range features {
		at := item("spec.cpu.features", i)
		name, add, err := cpu.ParseFeature(text)
		if err != nil {
			vs.add(at, "%v", err)
		} else if before, again := wanted[name]; again && before != add {
			vs.add(at, "%s is both added and taken away", name)
		}
		wanted[name] = add
	}
}

// CPUNames checks that the model and features of a valid spec are in one of the catalogs or, for
// features, in extra.
func CPUNames(spec *droverv1.CPUSpec, catalogs []*cpu.Catalog, extra cpu.Set) Violations {
	var vs Violations
	if model := spec.GetModel(); model != "" && !slices.ContainsFunc(catalogs, func(c *cpu.Catalog) bool { return c.Model(model) != nil }) {
		var known []string
		for _, catalog := range catalogs {
			known = append(known, catalog.ModelNames()...)
		}
		slices.Sort(known)
		vs.add("spec.cpu.model", "unknown CPU model %q%s", model, spelling.Suggest(model, slices.Compact(known)))
	}
	for _, catalog := range catalogs {
		extra = extra.Plus(catalog.Features())
	}
	for i, text := range spec.GetFeatures() {
		if name, _, err := cpu.ParseFeature(text); err == nil && !extra.Has(name) {
			vs.add(item("spec.cpu.features", i), "unknown CPU feature %q%s", name, spelling.Suggest(name, extra.Names()))
		}
	}
	return vs
}
