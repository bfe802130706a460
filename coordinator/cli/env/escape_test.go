package env

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"
	"testing"
	"unicode"

	"go.yaml.in/yaml/v3"
)

func TestAResultIsEscapedAndReadsBackTheSame(t *testing.T) {
	parsers := map[Format]func([]byte, any) error{FormatJSON: json.Unmarshal, FormatYAML: yaml.Unmarshal}
	for _, text := range []string{
		"a\u202eb",
		"\u009b2J",
		"a\u0085b",
		"\x7f\x1b",
		"one\n\u2066two\n",
		`\` + "\u200f",
		"'\u061c': é😀",
		"\uffff\ufeff\u2028\u202a",
	} {
		for f, parse := range parsers {
			var out bytes.Buffer
			want := map[string]string{"value": text, text: "key", "ordinary": "no"}
			if err := WriteResult(&Env{Stdout: &out}, &Output{Format: f}, want); err != nil {
				t.Fatalf("%q as %s: %v", text, f, err)
			}
			if strings.ContainsFunc(out.String(), func(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
				t.Errorf("%s passes on a control: %q", f, &out)
			}
			var got map[string]string
			if err := parse(out.Bytes(), &got); err != nil || !maps.Equal(got, want) {
				t.Errorf("%q reads as %q, %v; want %q", &out, got, err, want)
			}
		}
	}
}
