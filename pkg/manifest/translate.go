package manifest

import (
	"errors"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
)

// Translator is given an object of another API, with its aliases and merges expanded. It returns the manifest to read in its
// place, or nil for none. Errors in that manifest have the positions of the nodes that it reuses.
type Translator func(foreign *yaml.Node) (*yaml.Node, error)

// UnmarshalNode is Unmarshal for a mapping that a Translator was given. The path to it is for errors.
func UnmarshalNode(file, path string, node *yaml.Node, message proto.Message) error {
	d := newDecoder(file, 0)
	d.fields(d.pairs(node, path), message.ProtoReflect(), path)
	return errors.Join(d.errors...)
}

func (d *decoder) translated(node *yaml.Node, kind string) []Document {
	before := len(d.errors)
	node = d.expand(node)
	if len(d.errors) > before || d.done() {
		return nil
	}
	node, err := d.translate(node)
	if err != nil {
		d.errors = append(d.errors, err)
	}
	if err != nil || node == nil {
		return nil
	}
	documents := d.objects(node)
	for i := range documents {
		documents[i].TranslatedFrom = kind
	}
	return documents
}

// expand returns a copy of a node without aliases or merges. No fields bound the depth of another API's object, so each level
// counts as a list.
func (d *decoder) expand(node *yaml.Node) *yaml.Node {
	d.lists++
	defer func() { d.lists-- }()
	node = d.resolve(node)
	expanded := *node
	expanded.Content = nil
	switch node.Kind {
	case yaml.MappingNode:
		for _, p := range d.pairs(node, "") {
			expanded.Content = append(expanded.Content, p.key, d.expand(p.value))
		}
	case yaml.SequenceNode:
		for _, item := range node.Content {
			expanded.Content = append(expanded.Content, d.expand(item))
		}
	default:
	}
	return &expanded
}
