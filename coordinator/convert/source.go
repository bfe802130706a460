package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/spelling"
)

// Note tells the user of something that was left out or changed, or that remains to be done.
type Note struct {
	Position manifest.Position
	// Object is the kind and the name that the file gives.
	Object  string
	Message string
}

func (n Note) String() string { return fmt.Sprintf("%s: %s: %s", n.Position, n.Object, n.Message) }

// source is an object of another system, and what has become of its fields.
type source struct {
	value
	file                              string
	apiVersion, kind, name, namespace string

	// used has the nodes that need no further note, with all that is in them.
	used map[*yaml.Node]bool
	// entered has the mappings and lists that were looked into, each with the keys that were asked for.
	entered  map[*yaml.Node][]string
	notes    []Note
	mistakes []error
}

func newSource(file string, root *yaml.Node) *source {
	s := &source{file: file, used: map[*yaml.Node]bool{}, entered: map[*yaml.Node][]string{}}
	s.value = value{of: s, node: root, place: root}
	s.apiVersion, s.kind = s.get("apiVersion").text(), s.get("kind").text()
	s.name, s.namespace = s.get("metadata", "name").text(), s.get("metadata", "namespace").peek()
	return s
}

// is reports whether the object is of an API group and one of some kinds, in any version.
func (s *source) is(group string, kinds ...string) bool {
	own, _, versioned := strings.Cut(s.apiVersion, "/")
	if !versioned {
		own = ""
	}
	return own == group && slices.ContainsFunc(kinds, func(kind string) bool { return strings.EqualFold(kind, s.kind) })
}

// unusedField is a field that nothing has read. Suggestion is set if its key looks like a misspelling.
type unusedField struct {
	value
	suggestion string
}

// unused returns the outermost fields within v that nothing has read.
func (s *source) unused(v value) (fields []unusedField) {
	asked, entered := s.entered[v.node]
	switch {
	case !v.given() || s.used[v.node]:
	case !entered:
		return []unusedField{{value: v}}
	case v.node.Kind == yaml.SequenceNode:
		for _, item := range v.items() {
			fields = append(fields, s.unused(item)...)
		}
	default:
		absent := v.absent(asked)
		for key, field := range v.entries() {
			inner := s.unused(field)
			if len(inner) == 1 && inner[0].node == field.node && !slices.Contains(asked, key) {
				inner[0].suggestion = spelling.Suggest(key, absent)
			}
			fields = append(fields, inner...)
		}
	}
	return fields
}

// finish notes every unused field, and returns all notes in the order of the file.
func (s *source) finish() []Note {
	for _, field := range s.unused(s.value) {
		field.leaveOut("it has no meaning in Drover%s", field.suggestion)
	}
	slices.SortStableFunc(s.notes, func(a, b Note) int { return cmp.Compare(a.Position.Line, b.Position.Line) })
	return s.notes
}
