package env

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// shortNames replaces a kind's own name in output, such as vm/web.
var shortNames = map[droverv1.Kind]string{state.KindVM: "vm"}

// aliases are further names that commands accept. A kind needs none: its own name and its plural always work.
var aliases = map[droverv1.Kind][]string{
	state.KindHost:      {"node"},
	state.KindConfig:    {"config"},
	state.KindAggregate: {"aggregate"},
	state.KindClass:     {"pc"},
	state.KindBudget:    {"budget", "pdb"},
	state.KindGroup:     {"group"},
}

// KindName returns what output calls a kind.
func KindName(kind droverv1.Kind) string {
	return cmp.Or(shortNames[kind], strings.ToLower(spelling.Of(kind)))
}

// LookUpKind returns the kind that a word names, in the singular or the plural and in any case.
func LookUpKind(word string) (droverv1.Kind, bool) {
	word = strings.ToLower(word)
	for _, kind := range object.Kinds() {
		for _, name := range append([]string{KindName(kind), strings.ToLower(spelling.Of(kind))}, aliases[kind]...) {
			stem, endsInY := strings.CutSuffix(name, "y")
			if word == name || word == name+"s" || word == name+"es" || endsInY && word == stem+"ies" {
				return kind, true
			}
		}
	}
	return 0, false
}

// ParseKind is LookUpKind with an error that lists the kinds.
func ParseKind(word string) (droverv1.Kind, error) {
	if kind, ok := LookUpKind(word); ok {
		return kind, nil
	}
	var known []string
	for _, kind := range object.Kinds() {
		known = append(known, KindName(kind))
	}
	return 0, WrongCallf("%q is not a kind of object; the kinds are %s%s", word, spelling.List(known, "and"), spelling.Suggest(word, known))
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

// ParseNamed is ParseObjects for a command that needs at least one name.
func ParseNamed(args []string) (droverv1.Kind, []string, error) {
	kind, names, err := ParseObjects(args)
	if err == nil && len(names) == 0 {
		err = WrongCallf("name the %s", object.Noun(kind))
	}
	return kind, names, err
}

// ParseNames reads names of one kind. They may follow the kind, as in "host h1 h2", or include it, as in "host/h1".
func ParseNames(kind droverv1.Kind, args []string) ([]string, error) {
	if len(args) > 1 && args[0] == KindName(kind) {
		args = args[1:]
	}
	return stripKind(kind, args)
}

// ParseName is ParseNames for exactly one name.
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

// Reference returns KIND/NAME, as output names an object.
func Reference(kind droverv1.Kind, name string) string { return KindName(kind) + "/" + name }

// ReferenceTo is Reference for an object.
func ReferenceTo(typed object.Typed) string {
	return Reference(object.KindOf(typed), typed.GetMetadata().GetName())
}
