// Package manifest reads and writes API objects and configuration files as YAML or JSON.
//
// Reading is strict about meaning and lenient about form. An unknown field, a repeated key or a
// value of the wrong type is an error that gives its line and column. The file's encoding, its line
// ends and the letter case of an enum make no difference.
package manifest

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// APIVersion is the apiVersion of every manifest.
const APIVersion = "drover/v1"

const listKind = "List"

// Position is a place in a file.
type Position struct {
	File         string
	Line, Column int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Error is a mistake at a place in a file.
type Error struct {
	Position Position
	// Field is a path such as "spec.disks[0].size". It may be empty.
	Field   string
	Message string
}

func (e *Error) Error() string {
	if e.Field == "" {
		return fmt.Sprintf("%s: %s", e.Position, e.Message)
	}
	return fmt.Sprintf("%s: %s: %s", e.Position, e.Field, e.Message)
}

// Document is an object and where it was written.
type Document struct {
	Object object.Typed
	// TranslatedFrom is the kind that the file gives, if a Translator has made the object.
	TranslatedFrom string

	positions map[string]Position
}

// Error returns an error at a field, or at its nearest parent if the file leaves the field out.
func (d Document) Error(field, message string) *Error {
	path := field
	for {
		if position, ok := d.positions[path]; ok || path == "" {
			return &Error{Position: position, Field: field, Message: message}
		}
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
}

// Read returns the objects in a file: one, several separated by "---", or a List. The name is for errors.
func Read(name string, data []byte) ([]Document, error) { return ReadTranslating(name, data, nil) }

// ReadTranslating is Read for a file that may also hold objects of other APIs.
func ReadTranslating(name string, data []byte, translate Translator) ([]Document, error) {
	d, empty := newDecoder(name, len(data)), true
	d.translate = translate
	var documents []Document
	for root, err := range parse(name, data, objectKeys) {
		if err != nil {
			return nil, err
		}
		empty = false
		documents = append(documents, d.objects(root)...)
		if d.done() {
			break
		}
	}
	if len(d.errors) > 0 {
		return nil, errors.Join(d.errors...)
	}
	if empty {
		return nil, fmt.Errorf("%s holds no objects", name)
	}
	return documents, nil
}

// mostCounted is how many documents are counted in a file that should hold one.
const mostCounted = 100

// Unmarshal fills message from a file that holds one mapping, such as a configuration file.
func Unmarshal(name string, data []byte, message proto.Message) error {
	var only *yaml.Node
	count := 0
	for root, err := range parse(name, data, fieldKeys(message.ProtoReflect().Descriptor())) {
		if err != nil {
			return err
		}
		count++
		if count > mostCounted {
			return fmt.Errorf("%s must hold one document, and holds more than %d", name, mostCounted)
		}
		only = root
	}
	if count != 1 {
		return fmt.Errorf("%s must hold one document, and holds %d", name, count)
	}
	d := newDecoder(name, len(data))
	d.fields(d.pairs(only, ""), message.ProtoReflect(), "")
	return errors.Join(d.errors...)
}

// objects decodes a node that is an object or a list of them.
func (d *decoder) objects(node *yaml.Node) []Document {
	d.lists++
	defer func() { d.lists-- }()
	node = d.resolve(node)
	if node.Kind == yaml.SequenceNode {
		var documents []Document
		for _, item := range node.Content {
			if d.done() {
				break
			}
			documents = append(documents, d.objects(item)...)
		}
		return documents
	}
	if node.Kind != yaml.MappingNode {
		d.fail(node, "", "expected an object with apiVersion and kind, found %s", describe(node))
		return nil
	}
	var version, kind, items *yaml.Node
	var rest []pair
	for _, p := range d.pairs(node, "") {
		switch p.key.Value {
		case "apiVersion":
			version = d.resolve(p.value)
		case "kind":
			kind = d.resolve(p.value)
		case "items":
			items = d.resolve(p.value)
			fallthrough
		default:
			rest = append(rest, p)
		}
	}
	switch {
	case kind == nil && items == nil:
		d.fail(node, "kind", "is missing")
	case kind == nil || strings.EqualFold(kind.Value, listKind), items != nil && strings.HasSuffix(kind.Value, listKind):
		return d.list(rest)
	case version == nil:
		d.fail(node, "apiVersion", "is missing; it must be %s", APIVersion)
	case d.translate != nil && !strings.HasPrefix(version.Value, "drover"):
		return d.translated(node, kind.Value)
	case version.Value != APIVersion:
		d.fail(version, "apiVersion", "must be %s, not %s", APIVersion, strconv.Quote(version.Value))
	default:
		return d.object(node, kind, rest)
	}
	return nil
}

func (d *decoder) list(fields []pair) []Document {
	var documents []Document
	for _, p := range fields {
		switch {
		case p.key.Value == "metadata" || isNull(p.value):
		case p.key.Value == "items":
			documents = d.objects(p.value)
		default:
			d.fail(p.key, p.key.Value, "unknown field of a List%s", spelling.Suggest(p.key.Value, []string{"items"}))
		}
	}
	return documents
}

func (d *decoder) object(node, kind *yaml.Node, fields []pair) []Document {
	typed := d.newObject(kind, "kind")
	if typed == nil {
		return nil
	}
	d.positions = map[string]Position{"": d.position(node)}
	d.fields(fields, typed.ProtoReflect(), "")
	return []Document{{Object: typed, positions: d.positions}}
}

// newObject returns an empty object of the kind that a node names, or nil after a mistake.
func (d *decoder) newObject(kind *yaml.Node, path string) object.Typed {
	number, err := spelling.Parse(droverv1.Kind(0).Descriptor(), kind.Value)
	if err != nil {
		d.fail(kind, path, "%v", err)
		return nil
	}
	typed := object.New(droverv1.Kind(number))
	if typed == nil {
		d.fail(kind, path, "is empty")
	}
	return typed
}
