package manifest

import (
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/pkg/spelling"
)

const (
	timestampName = "google.protobuf.Timestamp"
	durationName  = "google.protobuf.Duration"

	maxErrors = 20
	// maxMerges is how deeply "<<" may nest, and maxLists how deeply lists of objects may, which is
	// as much as the parsers allow without aliases. Other nesting is bounded by the fields that there are.
	maxMerges = 32
	maxLists  = 10_000
)

// decoder fills protobuf messages from YAML nodes, collecting every mistake.
type decoder struct {
	file      string
	errors    []error
	positions map[string]Position
	translate Translator
	// budget is how much more may be read, in bytes of text, which stops aliases that expand too far.
	budget int
	// merges and lists are how deeply each is nested at present.
	merges, lists int
}

func newDecoder(file string, size int) *decoder {
	return &decoder{file: file, positions: map[string]Position{}, budget: 4<<20 + 4*size}
}

func (d *decoder) position(node *yaml.Node) Position { return Position{d.file, node.Line, node.Column} }

func (d *decoder) fail(node *yaml.Node, path, format string, args ...any) {
	if len(d.errors) < maxErrors && d.budget >= 0 {
		d.errors = append(d.errors, &Error{d.position(node), path, fmt.Sprintf(format, args...)})
	}
}

// done reports whether reading on could add nothing to the errors.
func (d *decoder) done() bool { return len(d.errors) >= maxErrors || d.budget < 0 }

func (d *decoder) resolve(node *yaml.Node) *yaml.Node {
	at := node
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if d.budget < 0 {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag}
	}
	// Each entry of a list or a mapping counts for a few bytes too, as it takes far more in memory.
	d.budget -= len(node.Value) + 4*len(node.Content)
	if d.budget < 0 || d.merges > maxMerges || d.lists > maxLists {
		d.errors, d.budget = nil, 0
		d.fail(at, "", "the file's aliases refer to themselves or expand too far: by more than 4 MiB and four times its size")
		d.budget = -1
		return d.resolve(node)
	}
	return node
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "a mapping"
	case yaml.SequenceNode:
		return "a list"
	default:
		return fmt.Sprintf("%.40q", node.Value)
	}
}

func join(path, name string) string { return strings.TrimPrefix(path+"."+name, ".") }

type pair struct{ key, value *yaml.Node }

// pairs returns the entries of a mapping, with those that "<<" merges into it.
func (d *decoder) pairs(node *yaml.Node, path string) []pair {
	node = d.resolve(node)
	if node.Kind != yaml.MappingNode {
		d.fail(node, path, "expected a mapping, found %s", describe(node))
		return nil
	}
	d.merges++
	defer func() { d.merges-- }()
	var own, merged []pair
	seen := map[string]bool{}
	for entry := range slices.Chunk(node.Content, 2) {
		key, value := d.resolve(entry[0]), entry[1]
		switch {
		case key.ShortTag() == mergeTag && value.Kind == yaml.SequenceNode:
			for _, source := range value.Content {
				merged = append(merged, d.pairs(source, path)...)
			}
		case key.ShortTag() == mergeTag:
			merged = append(merged, d.pairs(value, path)...)
		case seen[key.Value]:
			d.fail(key, join(path, key.Value), "is given twice")
		default:
			own, seen[key.Value] = append(own, pair{key, value}), true
		}
	}
	for _, p := range merged {
		if !seen[p.key.Value] {
			own, seen[p.key.Value] = append(own, p), true
		}
	}
	return own
}

func (d *decoder) fields(pairs []pair, message protoreflect.Message, path string) {
	fields := message.Descriptor().Fields()
	for _, p := range pairs {
		if d.done() {
			return
		}
		field := fields.ByJSONName(p.key.Value)
		if field == nil {
			field = fields.ByTextName(p.key.Value)
		}
		if field == nil {
			var known []string
			for i := range fields.Len() {
				known = append(known, fields.Get(i).JSONName())
			}
			d.fail(p.key, join(path, p.key.Value), "unknown field%s", spelling.Suggest(p.key.Value, known))
			continue
		}
		at := join(path, field.JSONName())
		if _, again := d.positions[at]; again {
			d.fail(p.key, at, "is given twice")
		}
		d.positions[at] = d.position(p.key)
		if value := d.resolve(p.value); !isNull(value) {
			d.field(value, message, field, at)
		}
	}
}

func (d *decoder) field(node *yaml.Node, message protoreflect.Message, field protoreflect.FieldDescriptor, path string) {
	switch {
	case field.IsMap():
		entries := message.Mutable(field).Map()
		for _, p := range d.pairs(node, path) {
			at := path + "[" + p.key.Value + "]"
			d.positions[at] = d.position(p.key)
			entries.Set(protoreflect.ValueOfString(p.key.Value).MapKey(), d.value(p.value, field.MapValue(), entries.NewValue(), at))
		}
	case field.IsList() && node.Kind != yaml.SequenceNode:
		d.fail(node, path, "expected a list, found %s", describe(node))
	case field.IsList():
		list := message.Mutable(field).List()
		for i, item := range node.Content {
			if d.done() {
				return
			}
			at := fmt.Sprintf("%s[%d]", path, i)
			d.positions[at] = d.position(item)
			list.Append(d.value(item, field, list.NewElement(), at))
		}
	default:
		message.Set(field, d.value(node, field, message.NewField(field), path))
	}
}

// value decodes one value of a field. It returns blank, a new value of that type, after a mistake.
func (d *decoder) value(node *yaml.Node, field protoreflect.FieldDescriptor, blank protoreflect.Value, path string) protoreflect.Value {
	node = d.resolve(node)
	if isNull(node) {
		return blank
	}
	if m := field.Message(); m != nil && m.FullName() != timestampName && m.FullName() != durationName {
		if !d.embedded(node, blank.Message().Interface(), path) {
			d.fields(d.pairs(node, path), blank.Message(), path)
		}
		return blank
	}
	if node.Kind != yaml.ScalarNode {
		d.fail(node, path, "expected a single value, found %s", describe(node))
		return blank
	}
	value, err := scalar(node.Value, field)
	if err != nil {
		d.fail(node, path, "%v", err)
		return blank
	}
	return value
}

// scalar goes by the field's type and not YAML's guess, so a label of 1.10 stays "1.10".
func scalar(word string, field protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	var none protoreflect.Value
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(word), nil
	case protoreflect.BytesKind:
		data, err := base64.StdEncoding.DecodeString(word)
		if err != nil {
			return none, fmt.Errorf("%.40q is not base64", word)
		}
		return protoreflect.ValueOfBytes(data), nil
	case protoreflect.EnumKind:
		n, err := spelling.Parse(field.Enum(), word)
		return protoreflect.ValueOfEnum(n), err
	case protoreflect.BoolKind:
		switch strings.ToLower(word) {
		case "true", "yes", "on":
			return protoreflect.ValueOfBool(true), nil
		case "false", "no", "off":
			return protoreflect.ValueOfBool(false), nil
		}
		return none, fmt.Errorf("%q is neither true nor false", word)
	case protoreflect.Uint32Kind:
		n, err := wholeNumber(word, math.MaxUint32)
		return protoreflect.ValueOfUint32(uint32(n)), err
	case protoreflect.Uint64Kind:
		n, err := wholeNumber(word, math.MaxUint64)
		return protoreflect.ValueOfUint64(n), err
	case protoreflect.Int32Kind:
		n, err := integer(word, 32)
		return protoreflect.ValueOfInt32(int32(n)), err
	case protoreflect.Int64Kind:
		n, err := integer(word, 64)
		return protoreflect.ValueOfInt64(n), err
	case protoreflect.DoubleKind:
		n, err := strconv.ParseFloat(word, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return none, fmt.Errorf("%q is not a number", word)
		}
		return protoreflect.ValueOfFloat64(n), nil
	case protoreflect.MessageKind:
		return timeValue(word, field.Message().FullName())
	default:
		return none, fmt.Errorf("a file cannot set a field of type %s", field.Kind())
	}
}

func wholeNumber(word string, limit uint64) (uint64, error) {
	// Some programs write every number as a float.
	n, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(word, "+"), ".0"), 10, 64)
	if err != nil || n > limit {
		return 0, fmt.Errorf("%q is not a whole number from 0 to %d", word, limit)
	}
	return n, nil
}

func integer(word string, bits int) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSuffix(word, ".0"), 10, bits)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number of at most %d bits", word, bits)
	}
	return n, nil
}

func timeValue(word string, kind protoreflect.FullName) (protoreflect.Value, error) {
	if kind == durationName {
		duration, err := time.ParseDuration(word)
		if err != nil {
			return protoreflect.Value{}, fmt.Errorf("%q is not a duration such as 30s or 1h30m", word)
		}
		return protoreflect.ValueOfMessage(durationpb.New(duration).ProtoReflect()), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		// YAML libraries write a space where RFC 3339 has a T.
		if moment, err := time.Parse(layout, strings.Replace(word, " ", "T", 1)); err == nil {
			return protoreflect.ValueOfMessage(timestamppb.New(moment).ProtoReflect()), nil
		}
	}
	return protoreflect.Value{}, fmt.Errorf("%q is not a time such as 2030-01-02T15:04:05Z", word)
}
