package env

import (
	"bytes"
	"strconv"
	"strings"

	yamlnode "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/drover-kvm/drover/pkg/text"
)

// Escape spells out control characters, so that text from a user or a host cannot control the terminal.
func Escape(words string) string { return escapeExcept(words, "") }

// EscapeLines is Escape for text whose line ends and tabs are to be kept.
func EscapeLines(lines string) string { return escapeExcept(lines, "\n\t") }

func escapeExcept(words, kept string) string {
	var out strings.Builder
	for _, r := range words {
		if text.Steers(r) && !strings.ContainsRune(kept, r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// escapedYAML converts JSON to YAML, and escapes the characters that could control a terminal.
func escapedYAML(json []byte) ([]byte, error) {
	converted, err := yaml.JSONToYAML(json)
	if err != nil || !bytes.ContainsFunc(converted, text.NeedsEscape) {
		return converted, err
	}
	// The converter treats bidirectional controls as printable, so it omits the quotes that an escape needs.
	var document yamlnode.Node
	if err := yamlnode.Unmarshal(converted, &document); err != nil {
		return nil, err
	}
	quoteForEscapes(&document)
	var out bytes.Buffer
	encoder := yamlnode.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(&document); err != nil {
		return nil, err
	}
	err = encoder.Close()
	return text.EscapeQuoted(out.Bytes()), err
}

func quoteForEscapes(node *yamlnode.Node) {
	if strings.ContainsFunc(node.Value, text.NeedsEscape) {
		node.Style = yamlnode.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteForEscapes(child)
	}
}
