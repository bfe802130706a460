package env

import (
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// KindNames has the singular names of each kind. Output uses the first.
var KindNames = map[droverv1.Kind][]string{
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

func LookUpKind(word string) (droverv1.Kind, bool) {
	word = strings.ToLower(word)
	for kind, names := range KindNames {
		if slices.ContainsFunc(names, func(name string) bool { return word == name || word == name+"s" || word == name+"es" }) {
			return kind, true
		}
	}
	return 0, false
}

func ParseKind(word string) (droverv1.Kind, error) {
	if kind, ok := LookUpKind(word); ok {
		return kind, nil
	}
	var known []string
	for _, kind := range object.Kinds() {
		known = append(known, KindNames[kind][0])
	}
	return 0, WrongCallf("%q is not a kind of object; the kinds are %s", word, spelling.List(known, "and"))
}

// ParseObjects reads "KIND NAME..." or "KIND/NAME...".
func ParseObjects(args []string) (kind droverv1.Kind, names []string, err error) {
	word, _, joined := strings.Cut(args[0], "/")
	kind, err = ParseKind(word)
	if err != nil {
		return 0, nil, err
	}
	if !joined {
		args = args[1:]
	}
	names, err = stripKind(kind, args)
	return kind, names, err
}

// ParseNamed is parseObjects for a command that needs at least one name.
func ParseNamed(args []string) (droverv1.Kind, []string, error) {
	kind, names, err := ParseObjects(args)
	if err == nil && len(names) == 0 {
		err = WrongCallf("name the %s", object.Noun(kind))
	}
	return kind, names, err
}

// ParseNames reads the arguments of a command for one kind, before which the kind may stand.
func ParseNames(kind droverv1.Kind, args []string) ([]string, error) {
	if len(args) > 1 && args[0] == KindNames[kind][0] {
		args = args[1:]
	}
	return stripKind(kind, args)
}

// ParseName is parseNames for exactly one.
func ParseName(kind droverv1.Kind, args []string) (string, error) {
	names, err := ParseNames(kind, args)
	if err != nil {
		return "", err
	}
	if len(names) != 1 {
		return "", WrongCallf("name one %s, not %s", object.Noun(kind), spelling.List(names, "and"))
	}
	return names[0], nil
}

func stripKind(kind droverv1.Kind, args []string) ([]string, error) {
	names := slices.Clone(args)
	for i, arg := range args {
		if word, name, joined := strings.Cut(arg, "/"); joined {
			if given, _ := LookUpKind(word); given != kind {
				return nil, WrongCallf("%s is not a %s", arg, object.Noun(kind))
			}
			names[i] = name
		}
		if names[i] == "" {
			return nil, WrongCallf("the name of a %s is empty", object.Noun(kind))
		}
	}
	return names, nil
}

func Reference(kind droverv1.Kind, name string) string { return KindNames[kind][0] + "/" + name }

func ReferenceTo(typed object.Typed) string {
	return Reference(object.KindOf(typed), typed.GetMetadata().GetName())
}
