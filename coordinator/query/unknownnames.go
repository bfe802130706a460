package query

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// shownNames is how many of the names that do exist a warning lists.
const shownNames = 5

// offer is a kind of thing that hosts have, and that a spec refers to by name.
type offer struct {
	// noun is also the name of the fields that refer to one, and its plural that of the fields that list several.
	noun string
	of   func(*droverv1.HostStatus) []string
}

var offers = []offer{{"network", (*droverv1.HostStatus).GetNetworks}, {"pool", poolNames}}

// poolNames includes the pools that are out of order, as their names are no mistakes.
func poolNames(status *droverv1.HostStatus) (names []string) {
	for _, pool := range status.GetPools() {
		names = append(names, pool.GetName())
	}
	for _, problem := range status.GetPoolProblems() {
		names = append(names, problem.GetPool())
	}
	return names
}

// WarnOfUnknownNames adds to the results of an Apply a warning for each network, pool and vetoed CPU model that no host has.
// They are not errors, because such a host may be about to join.
func WarnOfUnknownNames(s *state.State, request *droverv1.ApplyRequest, response *droverv1.ApplyResponse) {
	for i, result := range response.GetResults() {
		given := request.GetObjects()[i]
		if host := given.GetHost(); host != nil {
			result.Warnings = append(result.Warnings, UnknownVetoes(s, host.GetMetadata().GetLabels(), nil)...)
			continue
		}
		message := object.Unwrap(given).ProtoReflect()
		spec := message.Get(message.Descriptor().Fields().ByName("spec")).Message()
		for _, o := range offers {
			for _, name := range slices.Compact(slices.Sorted(slices.Values(o.namedIn(spec)))) {
				if warning := o.check(s, name); warning != "" {
					result.Warnings = append(result.Warnings, warning)
				}
			}
		}
	}
}

// namedIn returns the names that a spec gives, at any depth.
func (o offer) namedIn(message protoreflect.Message) (names []string) {
	visit := func(field protoreflect.FieldDescriptor, value protoreflect.Value) {
		if field.Message() != nil {
			names = append(names, o.namedIn(value.Message())...)
		} else if field.Kind() == protoreflect.StringKind && strings.TrimSuffix(string(field.Name()), "s") == o.noun {
			names = append(names, value.String())
		}
	}
	for field, value := range message.Range {
		switch {
		case field.IsList():
			for i := range value.List().Len() {
				visit(field, value.List().Get(i))
			}
		case !field.IsMap():
			visit(field, value)
		}
	}
	return names
}

// check returns "" if a host has the name, or if no host has reported yet.
func (o offer) check(s *state.State, name string) (warning string) {
	known, reported := map[string]bool{}, false
	for h := range s.Hosts() {
		reported = reported || h.Reported()
		for _, offered := range o.of(h.Status()) {
			if offered == name {
				return ""
			}
			known[offered] = true
		}
	}
	if !reported {
		return ""
	}
	names := slices.Sorted(maps.Keys(known))
	hint := spelling.Suggest(name, names)
	if hint == "" && len(names) > 0 {
		hint = "; they have " + spelling.Some(names, shownNames)
	}
	return fmt.Sprintf("no host has the %s %q%s", o.noun, name, hint)
}

// UnknownVetoes returns a warning for each CPU model that a change of a host's labels vetoes, and that the cluster has never heard of.
func UnknownVetoes(s *state.State, set map[string]string, removed []string) (warnings []string) {
	keys := slices.Clone(removed)
	for key, value := range set {
		if strings.EqualFold(value, "false") {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	var known []string
	for _, key := range keys {
		model, isVeto := strings.CutPrefix(state.LabelKey(key), state.MigrationPrefix)
		if isVeto && known == nil {
			known = cpuModels(s)
		}
		if isVeto && !slices.ContainsFunc(known, func(name string) bool { return strings.EqualFold(name, model) }) {
			warnings = append(warnings, fmt.Sprintf("the veto has no effect, as there is no CPU model %q%s", model, spelling.Suggest(model, known)))
		}
	}
	return warnings
}

func cpuModels(s *state.State) []string {
	known := map[string]bool{}
	for _, catalog := range s.Catalogs() {
		for _, name := range catalog.ModelNames() {
			known[name] = true
		}
	}
	for h := range s.Hosts() {
		known[h.CPU.Model] = true
		for _, name := range h.CPU.Usable {
			known[name] = true
		}
	}
	return slices.Sorted(maps.Keys(known))
}
