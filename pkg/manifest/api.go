package manifest

import (
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// CallJSON writes a request or a response as the API over HTTPS has it. Each object in it is written as JSON writes one alone,
// with its apiVersion and kind. Unmarshal reads it back.
func CallJSON(message proto.Message) ([]byte, error) { return writeJSON(callNode(message, true)) }

func callNode(message proto.Message, emptyLists bool) *yaml.Node {
	if wrapped, ok := message.(*droverv1.Object); ok && object.Unwrap(wrapped) != nil {
		message = object.Unwrap(wrapped)
	}
	m := message.ProtoReflect()
	if _, isObject := message.(object.Typed); isObject || m.Descriptor().ParentFile().Package() == "google.protobuf" {
		return rootNode(message)
	}
	node, fields := &yaml.Node{Kind: yaml.MappingNode}, m.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); m.Has(field) || emptyLists && field.IsList() {
			node.Content = append(node.Content, stringNode(field.JSONName()), callFieldNode(field, m.Get(field)))
		}
	}
	return node
}

func callFieldNode(field protoreflect.FieldDescriptor, value protoreflect.Value) *yaml.Node {
	if field.Message() == nil || field.IsMap() {
		return fieldNode(field, value)
	} else if !field.IsList() {
		return callNode(value.Message().Interface(), false)
	}
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for i := range value.List().Len() {
		list.Content = append(list.Content, callNode(value.List().Get(i).Message().Interface(), false))
	}
	return list
}

// embedded decodes an object that is the value of a field, and reports whether the field is for one.
func (d *decoder) embedded(node *yaml.Node, into proto.Message, path string) bool {
	wrapper, isWrapper := into.(*droverv1.Object)
	typed, isObject := into.(object.Typed)
	if !isWrapper && !isObject {
		return false
	}
	var version, kind *yaml.Node
	var rest []pair
	for _, p := range d.pairs(node, path) {
		switch p.key.Value {
		case "apiVersion":
			version = d.resolve(p.value)
		case "kind":
			kind = d.resolve(p.value)
		default:
			rest = append(rest, p)
		}
	}
	if version != nil && version.Value != APIVersion {
		d.fail(version, join(path, "apiVersion"), "must be %s, not %.40q", APIVersion, version.Value)
		return true
	}
	if kind != nil { // without one, the fields are those of the message, as in protobuf's own JSON
		named := d.newObject(kind, join(path, "kind"))
		if named == nil {
			return true
		}
		if isWrapper {
			into, wrapper.Kind = named, object.Wrap(named).GetKind()
		} else if object.KindOf(named) != object.KindOf(typed) {
			d.fail(kind, join(path, "kind"), "must be that of a %s", object.Noun(object.KindOf(typed)))
		}
	}
	d.fields(rest, into.ProtoReflect(), path)
	return true
}
