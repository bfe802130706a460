package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-kvm/drover/pkg/text"
)

const (
	stringTag = "!!str"
	nullTag   = "!!null"
	mergeTag  = "!!merge"
)

// parse returns the root of each document in a file that is not empty.
func parse(name string, data []byte) ([]*yaml.Node, error) {
	data, err := text.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if roots, ok := parseJSON(data); ok {
		return roots, nil
	}
	var roots []*yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s is neither YAML nor JSON: %s%s", name, strings.TrimPrefix(err.Error(), "yaml: "), likelyCause(data))
		}
		if root := document.Content[0]; !isNull(root) {
			roots = append(roots, root)
		}
	}
}

// likelyCause points out what pasting brings along, which is hard to see and harder to guess from a syntax error.
func likelyCause(data []byte) string {
	for i, line := range strings.Split(string(data), "\n") {
		switch indented := strings.TrimLeft(line, " "); {
		case strings.HasPrefix(indented, "\t"):
			return fmt.Sprintf("; line %d is indented with a tab, and YAML takes only spaces", i+1)
		case strings.HasPrefix(indented, "```"):
			return fmt.Sprintf("; line %d is a Markdown fence", i+1)
		case strings.HasPrefix(indented, "//"):
			return fmt.Sprintf("; line %d is a // comment, which neither has", i+1)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf("; line %d has a no-break space", i+1)
		}
	}
	return ""
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == nullTag }

// parseJSON exists because YAML is not quite a superset of JSON: it lacks surrogate pairs, and
// cannot read one value straight after another.
func parseJSON(data []byte) ([]*yaml.Node, bool) {
	// Checking first also bounds the depth to which value recurses.
	for values := json.NewDecoder(bytes.NewReader(data)); ; {
		if err := values.Decode(new(json.RawMessage)); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, false
		}
	}
	p := jsonParser{data: data, tokens: json.NewDecoder(bytes.NewReader(data)), line: 1}
	p.tokens.UseNumber()
	var roots []*yaml.Node
	for p.tokens.More() {
		roots = append(roots, p.value())
	}
	return roots, true
}

// jsonParser turns valid JSON into YAML nodes.
type jsonParser struct {
	data   []byte
	tokens *json.Decoder

	offset, line, lineStart int
}

func (p *jsonParser) value() *yaml.Node {
	for end := int(p.tokens.InputOffset()); p.offset < end || strings.IndexByte(" \t\n,:", p.data[p.offset]) >= 0; p.offset++ {
		if p.data[p.offset] == '\n' {
			p.line, p.lineStart = p.line+1, p.offset+1
		}
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line, Column: p.offset - p.lineStart + 1}
	token, _ := p.tokens.Token()
	switch token := token.(type) {
	case json.Delim:
		if node.Kind = yaml.SequenceNode; token == '{' {
			node.Kind = yaml.MappingNode
		}
		for p.tokens.More() {
			node.Content = append(node.Content, p.value())
		}
		_, _ = p.tokens.Token()
	case string:
		node.Tag, node.Value = stringTag, token
	case nil:
		node.Tag = nullTag
	default:
		node.Value = fmt.Sprint(token)
	}
	return node
}
