package manifest

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/text"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// YAML writes a message as Read or Unmarshal reads it. An object gets its apiVersion and kind.
func YAML(message proto.Message) ([]byte, error) { return writeYAML(rootNode(message)) }

// JSON is YAML for JSON.
func JSON(message proto.Message) ([]byte, error) { return writeJSON(rootNode(message)) }

// ConfigYAML is YAML for a program's configuration. It leaves out empty lists, as an older program would refuse one that it does not know.
func ConfigYAML(config proto.Message) ([]byte, error) {
	return writeYAML(messageNode(config.ProtoReflect(), false))
}

// ListYAML writes objects as one List.
func ListYAML(objects []object.Typed) ([]byte, error) { return writeYAML(listNode(objects)) }

// ListJSON is ListYAML for JSON.
func ListJSON(objects []object.Typed) ([]byte, error) { return writeJSON(listNode(objects)) }

func typeFields(kind string) []*yaml.Node {
	return []*yaml.Node{stringNode("apiVersion"), stringNode(APIVersion), stringNode("kind"), stringNode(kind)}
}

func listNode(objects []object.Typed) *yaml.Node {
	items := &yaml.Node{Kind: yaml.SequenceNode}
	for _, typed := range objects {
		items.Content = append(items.Content, rootNode(typed))
	}
	return &yaml.Node{Kind: yaml.MappingNode, Content: append(typeFields(listKind), stringNode("items"), items)}
}

func rootNode(message proto.Message) *yaml.Node {
	typed, isObject := message.(object.Typed)
	// A result such as {"feasible": []} keeps its empty lists, so that scripts need not test for them.
	node := messageNode(message.ProtoReflect(), !isObject)
	if isObject {
		node.Content = append(typeFields(spelling.Of(object.KindOf(typed))), node.Content...)
	}
	return node
}

// zeroUnits matches the end of "2h0m0s" and "1m0s", which people write as "2h" and "1m".
var zeroUnits = regexp.MustCompile(`(h)0m0s$|(m)0s$`)

func messageNode(message protoreflect.Message, emptyLists bool) *yaml.Node {
	switch m := message.Interface().(type) {
	case *timestamppb.Timestamp:
		return stringNode(m.AsTime().Format(time.RFC3339Nano))
	case *durationpb.Duration:
		return stringNode(zeroUnits.ReplaceAllString(m.AsDuration().String(), "$1$2"))
	}
	node := &yaml.Node{Kind: yaml.MappingNode}
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); message.Has(field) || emptyLists && field.IsList() {
			node.Content = append(node.Content, stringNode(field.JSONName()), fieldNode(field, message.Get(field)))
		}
	}
	return node
}

func fieldNode(field protoreflect.FieldDescriptor, value protoreflect.Value) *yaml.Node {
	switch {
	case field.IsMap():
		var keys []string
		for key := range value.Map().Range {
			keys = append(keys, key.String())
		}
		slices.Sort(keys)
		node := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range keys {
			entry := value.Map().Get(protoreflect.ValueOfString(key).MapKey())
			node.Content = append(node.Content, stringNode(key), valueNode(field.MapValue(), entry))
		}
		return node
	case field.IsList():
		node := &yaml.Node{Kind: yaml.SequenceNode}
		if field.Message() == nil {
			node.Style = yaml.FlowStyle
		}
		for i := range value.List().Len() {
			node.Content = append(node.Content, valueNode(field, value.List().Get(i)))
		}
		return node
	default:
		return valueNode(field, value)
	}
}

func valueNode(field protoreflect.FieldDescriptor, value protoreflect.Value) *yaml.Node {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return messageNode(value.Message(), false)
	case protoreflect.EnumKind:
		return stringNode(spelling.OfNumber(field.Enum(), value.Enum()))
	case protoreflect.BytesKind:
		return stringNode(base64.StdEncoding.EncodeToString(value.Bytes()))
	case protoreflect.StringKind:
		if !number.MatchString(value.String()) || proto.GetExtension(field.Options(), droverv1.E_NumberOrText) != true {
			return stringNode(value.String())
		}
	default:
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: value.String()}
}

var number = regexp.MustCompile(`^(0|[1-9]\d*)$`)

// needsQuotes matches what YAML 1.1 readers take for a boolean, a merge or a base-60 number (as
// some MAC addresses are), and text that only quoting keeps exact.
var needsQuotes = regexp.MustCompile(`(?i)^(y|n|yes|no|on|off|<<|=|[-+]?[\d_]+(:\d+)+(\.\d*)?)$|[^ -~]`)

func stringNode(s string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: stringTag, Value: s}
	if needsQuotes.MatchString(s) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

func writeYAML(node *yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(node); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return text.EscapeQuoted(out.Bytes()), err
}

func writeJSON(node *yaml.Node) ([]byte, error) {
	var compact, out bytes.Buffer
	appendJSON(&compact, node)
	err := json.Indent(&out, compact.Bytes(), "", "  ")
	return text.EscapeQuoted(append(bytes.TrimSpace(out.Bytes()), '\n')), err
}

func appendJSON(out *bytes.Buffer, node *yaml.Node) {
	switch {
	case node.Tag == stringTag:
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(node.Value) // a string always encodes, and a buffer always takes it
	case node.Kind == yaml.ScalarNode:
		out.WriteString(node.Value)
	default:
		brackets, separators := "[]", ",,"
		if node.Kind == yaml.MappingNode {
			brackets, separators = "{}", ",:"
		}
		out.WriteByte(brackets[0])
		for i, child := range node.Content {
			if i > 0 {
				out.WriteByte(separators[i%2])
			}
			appendJSON(out, child)
		}
		out.WriteByte(brackets[1])
	}
}
