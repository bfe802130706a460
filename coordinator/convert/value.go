package convert

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/quantity"
)

// value is a field of a source, which may be absent. Reading it marks it as used. A value of the wrong type is recorded as a
// mistake of the source and reads as absent, so callers need no checks of their own. The zero value is absent.
type value struct {
	of   *source
	node *yaml.Node
	// place is where to point in a message: the field's key, or its nearest parent's if it is absent.
	place *yaml.Node
	path  string
}

func (v value) given() bool { return v.node != nil && v.node.ShortTag() != "!!null" }

// or returns v if it is given, and otherwise the fallback.
func (v value) or(fallback value) value {
	if !v.given() && fallback.given() {
		return fallback
	}
	return v
}

func (v value) position() manifest.Position {
	return manifest.Position{File: v.of.file, Line: v.place.Line, Column: v.place.Column}
}

// use marks v, and all that is in it, as carried over.
func (v value) use() {
	if v.given() {
		v.of.used[v.node] = true
	}
}

// note tells the user something about v. An object that several VMs share says it once.
func (v value) note(format string, args ...any) {
	note := Note{v.position(), strings.TrimSpace(v.of.kind + " " + v.of.name), fmt.Sprintf(format, args...)}
	if last := v.of.notes[max(len(v.of.notes)-recentNotes, 0):]; !slices.Contains(last, note) {
		v.of.notes = append(v.of.notes, note)
	}
}

// recentNotes bounds the search for a repeated note, which would otherwise take quadratic time in a file of many unknown fields.
const recentNotes = 50

// leaveOut says why v, if it is given, is not carried over.
func (v value) leaveOut(format string, args ...any) {
	if v.given() {
		v.use()
		v.note("%s is left out: %s", v.path, fmt.Sprintf(format, args...))
	}
}

func (v value) fail(format string, args ...any) {
	v.use()
	mistake := &manifest.Error{Position: v.position(), Field: v.path, Message: fmt.Sprintf(format, args...)}
	known := slices.ContainsFunc(v.of.mistakes, func(err error) bool { return err.Error() == mistake.Error() })
	if !known && len(v.of.mistakes) < maxMistakes {
		v.of.mistakes = append(v.of.mistakes, mistake)
	}
}

const maxMistakes = 20

var kindNames = map[yaml.Kind]string{yaml.MappingNode: "a mapping", yaml.SequenceNode: "a list", yaml.ScalarNode: "a single value"}

// has reports whether v is given and of a kind of node.
func (v value) has(kind yaml.Kind) bool {
	if v.given() && v.node.Kind != kind {
		v.fail("expected %s, found %s", kindNames[kind], kindNames[v.node.Kind])
	}
	return v.given() && v.node.Kind == kind
}

// enter reports whether v is a mapping or a list, as expected. From then on its parts are judged one by one.
func (v value) enter(kind yaml.Kind) bool {
	if !v.has(kind) {
		return false
	}
	if _, entered := v.of.entered[v.node]; !entered {
		v.of.entered[v.node] = nil
	}
	return true
}

// present reports whether a mapping is given, for one such as "rng: {}" whose presence is its meaning.
func (v value) present() bool { return v.enter(yaml.MappingNode) }

// enabled reports whether a mapping is given, and does not say "enabled: false".
func (v value) enabled() bool { return v.present() && v.get("enabled").boolOr(true) }

func (v value) child(key string) value {
	path := strings.TrimPrefix(v.path+"."+key, ".")
	if strings.ContainsAny(key, "./") {
		path = v.path + "[" + key + "]"
	}
	return value{of: v.of, place: v.place, path: path}
}

// get returns the field at a path of keys.
func (v value) get(keys ...string) value {
	for _, key := range keys {
		found := v.child(key)
		for other, field := range v.entries() {
			if other == key {
				found = field
			}
		}
		if v.present() && !slices.Contains(v.of.entered[v.node], key) {
			v.of.entered[v.node] = append(v.of.entered[v.node], key)
		}
		v = found
	}
	return v
}

// entries yields the fields of a mapping.
func (v value) entries() iter.Seq2[string, value] {
	return func(yield func(string, value) bool) {
		if !v.present() {
			return
		}
		for entry := range slices.Chunk(v.node.Content, 2) {
			field := v.child(entry[0].Value)
			field.place, field.node = entry[0], entry[1]
			if !yield(entry[0].Value, field) {
				return
			}
		}
	}
}

// absent returns those of some keys that a mapping lacks.
func (v value) absent(keys []string) []string {
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return v.get(key).given() })
}

// maxItems is more than any list of a VM can have. Lists are matched with each other by name, which takes quadratic time.
const maxItems = 1024

func (v value) items() (items []value) {
	if !v.enter(yaml.SequenceNode) {
		return nil
	} else if len(v.node.Content) > maxItems {
		v.fail("has %d entries, and the limit is %d", len(v.node.Content), maxItems)
		return nil
	}
	for i, node := range v.node.Content {
		items = append(items, value{v.of, node, node, fmt.Sprintf("%s[%d]", v.path, i)})
	}
	return items
}

// peek returns the text of a single value, without using it.
func (v value) peek() string {
	if !v.has(yaml.ScalarNode) {
		return ""
	}
	return v.node.Value
}

func (v value) text() string {
	v.use()
	return v.peek()
}

func (v value) boolOr(otherwise bool) bool {
	if v.text() == "" {
		return otherwise
	}
	// Kubernetes reads YAML 1.1, which also has yes and on.
	switch strings.ToLower(v.text()) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		v.fail("%q is neither true nor false", v.text())
	}
	return false
}

// count returns a whole number, or 0 if v is absent.
func (v value) count() uint32 {
	n, err := strconv.ParseUint(strings.TrimSuffix(v.text(), ".0"), 10, 32)
	if err != nil && v.text() != "" {
		v.fail("%q is not a whole number", v.text())
		return 0
	}
	return uint32(n)
}

// size returns a quantity of bytes as it is written.
func (v value) size() string {
	if _, err := quantity.ParseBytes(v.text()); err != nil && v.text() != "" {
		v.fail("%v", err)
	}
	return v.text()
}

// decode fills a message from a mapping that has the same fields. The fields that the message lacks stay unused.
func (v value) decode(message proto.Message) {
	if !v.present() {
		return
	}
	if err := manifest.UnmarshalNode(v.of.file, v.path, v.known(message.ProtoReflect().Descriptor()), message); err != nil {
		v.of.mistakes = append(v.of.mistakes, err)
	}
}

// known returns a mapping, or a list of them, with only the fields of a message.
func (v value) known(message protoreflect.MessageDescriptor) *yaml.Node {
	kept := *v.node
	kept.Content = nil
	if v.node.Kind == yaml.SequenceNode {
		for _, item := range v.items() {
			kept.Content = append(kept.Content, item.known(message))
		}
		return &kept
	}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		switch inner := v.get(field.JSONName()); {
		case !inner.given():
		case field.Message() != nil && !field.IsMap() && inner.node.Kind != yaml.ScalarNode: // a duration is a message too
			kept.Content = append(kept.Content, inner.place, inner.known(field.Message()))
		default:
			inner.use()
			kept.Content = append(kept.Content, inner.place, inner.node)
		}
	}
	return &kept
}
