// Package spelling turns the API's enums into the words that people write, and helps with misspelt
// names and with lists in messages.
package spelling

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Of returns a value as manifests spell it, or "" if it is unspecified.
func Of(e protoreflect.Enum) string { return OfNumber(e.Descriptor(), e.Number()) }

// OfNumber is Of for callers that use reflection.
func OfNumber(enum protoreflect.EnumDescriptor, n protoreflect.EnumNumber) string {
	value := enum.Values().ByNumber(n)
	if value == nil {
		return fmt.Sprint(n)
	}
	word, ok := words.Load(value)
	if !ok {
		word = proto.GetExtension(value.Options(), droverv1.E_Spelling)
		words.Store(value, word)
	}
	text, _ := word.(string)
	return text
}

// words has the spellings that have been read from their options, by the value's descriptor.
var words sync.Map

// Parse finds the value with that spelling, in any letter case, or with that name in the .proto file.
func Parse(enum protoreflect.EnumDescriptor, word string) (protoreflect.EnumNumber, error) {
	var known []string
	for i := range enum.Values().Len() {
		value := enum.Values().Get(i)
		spelt := OfNumber(enum, value.Number())
		if strings.EqualFold(word, spelt) || word == string(value.Name()) {
			return value.Number(), nil
		}
		if spelt != "" {
			known = append(known, spelt)
		}
	}
	return 0, fmt.Errorf("%q is not one of %s", word, List(known, "or"))
}

// Suggest returns "; did you mean a or b?" with the known names nearest to word, or "" if none is near.
func Suggest(word string, known []string) string {
	type candidate struct {
		name     string
		distance int
	}
	word = strings.ToLower(word)
	limit := min((len(word)+2)/3, 4)
	var near []candidate
	for _, name := range known {
		lower := strings.ToLower(name)
		distance := levenshtein.ComputeDistance(word, lower)
		if distance == 2 && slices.Equal(slices.Sorted(slices.Values([]byte(word))), slices.Sorted(slices.Values([]byte(lower)))) {
			distance = 1 // two letters swapped
		}
		if len(word) >= 3 && strings.HasPrefix(lower, word) {
			distance = min(distance, limit)
		}
		if distance <= limit {
			near = append(near, candidate{name, distance})
		}
	}
	if len(near) == 0 {
		return ""
	}
	slices.SortFunc(near, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.distance, b.distance), cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	var names []string
	for _, c := range near[:min(len(near), 3)] {
		if c.distance <= near[0].distance+1 {
			names = append(names, c.name)
		}
	}
	return "; did you mean " + List(names, "or") + "?"
}

// List joins words as a sentence does: "a, b and c".
func List(words []string, conjunction string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	last := len(words) - 1
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}

// Some is List with "and", cut short after limit words: "a, b and 7 more".
func Some(words []string, limit int) string { return SomeOf(words, limit, len(words)) }

// SomeOf is Some for the first words of a longer list.
func SomeOf(words []string, limit, total int) string {
	if total <= limit+1 {
		return List(words, "and")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(words[:limit], ", "), total-limit)
}

// Count returns "1 host" or "2 hosts".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
