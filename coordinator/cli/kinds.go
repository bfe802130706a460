package cli

import (
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// kindNames has the singular names of each kind. Output uses the first.
var kindNames = map[droverv1.Kind][]string{
	state.KindVM:        {"vm", "virtualmachine"},
	state.KindHost:      {"host", "node"},
	state.KindMigration: {"migration"},
	state.KindConfig:    {"clusterconfig", "config"},
	state.KindAggregate: {"hostaggregate", "aggregate"},
	state.KindFlavor:    {"flavor"},
	state.KindClass:     {"priorityclass", "pc"},
	state.KindBudget:    {"disruptionbudget", "budget", "pdb"},
	state.KindGroup:     {"vmgroup", "group"},
	state.KindDrain:     {"drain"},
	state.KindRebalance: {"rebalance"},
	state.KindImage:     {"image"},
}

func lookUpKind(word string) (droverv1.Kind, bool) {
	word = strings.ToLower(word)
	for kind, names := range kindNames {
		if slices.ContainsFunc(names, func(name string) bool { return word == name || word == name+"s" || word == name+"es" }) {
			return kind, true
		}
	}
	return 0, false
}

func parseKind(word string) (droverv1.Kind, error) {
	if kind, ok := lookUpKind(word); ok {
		return kind, nil
	}
	var known []string
	for _, kind := range object.Kinds() {
		known = append(known, kindNames[kind][0])
	}
	return 0, wrongf("%q is not a kind of object; the kinds are %s", word, spelling.List(known, "and"))
}

// parseObjects reads "KIND NAME..." or "KIND/NAME...".
func parseObjects(args []string) (kind droverv1.Kind, names []string, err error) {
	word, _, joined := strings.Cut(args[0], "/")
	if kind, err = parseKind(word); err != nil {
		return 0, nil, err
	}
	if !joined {
		args = args[1:]
	}
	names, err = stripKind(kind, args)
	return kind, names, err
}

// parseNamed is parseObjects for a command that needs at least one name.
func parseNamed(args []string) (droverv1.Kind, []string, error) {
	kind, names, err := parseObjects(args)
	if err == nil && len(names) == 0 {
		err = wrongf("name the %s", object.Noun(kind))
	}
	return kind, names, err
}

// parseNames reads the arguments of a command for one kind, before which the kind may stand.
func parseNames(kind droverv1.Kind, args []string) ([]string, error) {
	if len(args) > 1 && args[0] == kindNames[kind][0] {
		args = args[1:]
	}
	return stripKind(kind, args)
}

// parseName is parseNames for exactly one.
func parseName(kind droverv1.Kind, args []string) (string, error) {
	names, err := parseNames(kind, args)
	if err != nil {
		return "", err
	}
	if len(names) != 1 {
		return "", wrongf("name one %s, not %s", object.Noun(kind), spelling.List(names, "and"))
	}
	return names[0], nil
}

func stripKind(kind droverv1.Kind, args []string) ([]string, error) {
	names := slices.Clone(args)
	for i, arg := range args {
		if word, name, joined := strings.Cut(arg, "/"); joined {
			if given, _ := lookUpKind(word); given != kind {
				return nil, wrongf("%s is not a %s", arg, object.Noun(kind))
			}
			names[i] = name
		}
		if names[i] == "" {
			return nil, wrongf("the name of a %s is empty", object.Noun(kind))
		}
	}
	return names, nil
}

func reference(kind droverv1.Kind, name string) string { return kindNames[kind][0] + "/" + name }

func referenceTo(typed object.Typed) string {
	return reference(object.KindOf(typed), typed.GetMetadata().GetName())
}
