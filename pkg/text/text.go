// Package text reads files that people wrote, whichever editor or shell saved them, and escapes
// what must not reach a terminal.
package text

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// Decode returns data as UTF-8 with "\n" line ends and no byte order mark. It understands UTF-8,
// UTF-16 and UTF-32, and takes what is none of them for Windows-1252, which includes Latin-1.
func Decode(data []byte) ([]byte, error) {
	data, err := detect(data).NewDecoder().Bytes(data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("this is not a text file")
	}
	data = toNewline(data, "\r\n")
	data = toNewline(data, "\r")
	// Files that were concatenated have a mark at the start of each.
	data = toNewline(data, "\n\ufeff")
	return bytes.TrimPrefix(data, []byte("\ufeff")), nil
}

// toNewline copies data only if there is something to replace, as a file may have hundreds of MiB.
func toNewline(data []byte, old string) []byte {
	if !bytes.Contains(data, []byte(old)) {
		return data
	}
	return bytes.ReplaceAll(data, []byte(old), []byte("\n"))
}

// detect relies on the first character being a byte order mark or ASCII, as in YAML, JSON and XML.
func detect(data []byte) encoding.Encoding {
	zero := func(i int) bool { return i < len(data) && data[i] == 0 }
	switch {
	case zero(0) && zero(1):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case zero(2) && zero(3):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case zero(0) || bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case zero(1) || bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case utf8.Valid(data):
		return encoding.Nop
	default:
		return charmap.Windows1252
	}
}
