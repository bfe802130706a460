package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-kvm/drover/pkg/text"
)

const (
	stringTag = "!!str"
	nullTag   = "!!null"
	mergeTag  = "!!merge"
)

// parse yields the root of each document in a file that is not empty. It parses one at a time, so
// that a caller who stops early does not pay for the rest. An error is the last that it yields.
func parse(name string, data []byte, expected landmarks) iter.Seq2[*yaml.Node, error] {
	return func(yield func(*yaml.Node, error) bool) {
		data, err := text.Decode(data)
		if err == nil {
			err = expected.checkRuns(data)
		}
		switch {
		case err != nil:
			yield(nil, fmt.Errorf("%s: %w", name, err))
		case isJSON(data):
			parseJSON(data, yield)
		default:
			parseYAML(name, data, yield)
		}
	}
}

func parseYAML(name string, data []byte, yield func(*yaml.Node, error) bool) {
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			yield(nil, fmt.Errorf("%s is neither YAML nor JSON: %s%s", name, strings.TrimPrefix(err.Error(), "yaml: "), likelyCause(data)))
			return
		}
		if root := document.Content[0]; !isNull(root) && !yield(root, nil) {
			return
		}
	}
}

// likelyCause points out what pasting brings along, which is hard to see and harder to guess from a syntax error.
func likelyCause(data []byte) string {
	number := 0
	for line := range strings.Lines(string(data)) {
		number++
		switch indented := strings.TrimLeft(line, " "); {
		case strings.HasPrefix(indented, "\t"):
			return fmt.Sprintf("; line %d is indented with a tab, and YAML takes only spaces", number)
		case strings.HasPrefix(indented, "```"):
			return fmt.Sprintf("; line %d is a Markdown fence", number)
		case strings.HasPrefix(indented, "//"):
			return fmt.Sprintf("; line %d is a // comment, which neither has", number)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf("; line %d has a no-break space", number)
		}
	}
	return ""
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == nullTag }

// isJSON also bounds the depth to which jsonParser recurses.
func isJSON(data []byte) bool {
	if json.Valid(data) { // unlike a decoder, it copies nothing
		return true
	}
	var value json.RawMessage
	for values := json.NewDecoder(bytes.NewReader(data)); ; {
		if err := values.Decode(&value); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

// parseJSON exists because YAML is not quite a superset of JSON: it lacks surrogate pairs, and
// cannot read one value straight after another.
func parseJSON(data []byte, yield func(*yaml.Node, error) bool) {
	p := jsonParser{data: data, tokens: json.NewDecoder(bytes.NewReader(data)), line: 1}
	p.tokens.UseNumber()
	for p.tokens.More() {
		if !yield(p.value(), nil) {
			return
		}
	}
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
		node.Kind = yaml.SequenceNode
		if token == '{' {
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
