package text

import (
	"bytes"
	"fmt"
	"unicode"
	"unicode/utf8"
)

// Steers reports whether a character can steer a terminal, or reorder the text on it.
func Steers(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// NeedsEscape reports whether an encoder of JSON or YAML may leave a character as it is, though it
// steers a terminal or a YAML parser refuses it.
func NeedsEscape(r rune) bool { return r > '~' && (Steers(r) || r == 0xfffe || r == 0xffff) }

// EscapeQuoted escapes such characters in JSON, or in YAML that has them only within double quotes,
// where \u means the same in both. It returns data itself if that has none.
func EscapeQuoted(data []byte) []byte {
	var out []byte
	for {
		i := bytes.IndexFunc(data, NeedsEscape)
		if i < 0 && out == nil {
			return data
		} else if i < 0 {
			return append(out, data...)
		}
		r, size := utf8.DecodeRune(data[i:])
		out = fmt.Appendf(append(out, data[:i]...), `\u%04x`, r)
		data = data[i+size:]
	}
}
