package manifest

import (
	"bytes"
	"fmt"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxRun is the most values between two landmarks. A value takes at least a byte of an object, so
// this allows for the end of one object of the largest size, 192 KiB, and the start of another.
const maxRun = 400_000

// landmarks are the keys that recur throughout a valid file, however large it is.
//
// The parsers take about 170 bytes for each value before anything can be checked, and a value can be
// written in two. A limit on the values of a whole file would have to admit the export of the largest
// cluster, so the limit is on those between landmarks.
type landmarks struct {
	keys map[string]bool
	// within completes "more than 400000 values ...".
	within string
}

// objectKeys has both, as an object may get its apiVersion from a merge.
var objectKeys = landmarks{map[string]bool{"apiVersion": true, "metadata": true}, "before the next object's apiVersion or metadata"}

// fieldKeys returns the names of all fields in a message, at any depth.
func fieldKeys(root protoreflect.MessageDescriptor) landmarks {
	keys, seen := map[string]bool{}, map[protoreflect.FullName]bool{}
	var visit func(protoreflect.MessageDescriptor)
	visit = func(message protoreflect.MessageDescriptor) {
		if message == nil || seen[message.FullName()] {
			return
		}
		seen[message.FullName()] = true
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			keys[field.JSONName()], keys[field.TextName()] = true, true
			visit(field.Message())
		}
	}
	visit(root)
	return landmarks{keys, "before the next known field"}
}

// checkRuns refuses a text with too many values between landmarks, without parsing it. It counts the
// punctuation that every value in YAML or JSON needs. Punctuation within strings counts too, which
// does no harm, as it takes a byte of an object just as a value does.
func (l landmarks) checkRuns(text []byte) error {
	values, start := 0, 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '#':
			i += commentLength(text, i)
		case ':':
			values++
			if l.keys[string(lastWord(text[:i]))] {
				values, start = 0, i
			}
		case ',', '[', '{', '?':
			values++
		case '-':
			if beginsEntry(text, i) {
				values++
			}
		}
		if values > maxRun {
			return fmt.Errorf("from line %d on, it has more than the limit of %d values %s",
				1+bytes.Count(text[:start], []byte("\n")), maxRun, l.within)
		}
	}
	return nil
}

// commentLength returns how many bytes after a "#" are certain to hold no values. If the "#" is within
// a string, a quote may end that, and YAML has line ends beyond ASCII.
func commentLength(text []byte, at int) int {
	if at > 0 && text[at-1] != ' ' && text[at-1] != '\n' {
		return 0
	}
	rest := text[at+1:]
	if end := bytes.IndexFunc(rest, func(r rune) bool { return r == '\n' || r == '"' || r == '\'' || r > '~' }); end >= 0 {
		return end
	}
	return len(rest)
}

// beginsEntry reports whether a "-" stands alone, unlike one in a word or in "---".
func beginsEntry(text []byte, at int) bool {
	inWord := func(i int) bool { return i >= 0 && i < len(text) && text[i] > ' ' && text[i] <= '~' }
	return !inWord(at-1) && !inWord(at+1)
}

// lastWord returns the key that a text ends with, without its quotes.
func lastWord(text []byte) []byte {
	text = bytes.TrimRight(text, " \t\n\"'")
	start := len(text)
	for start > 0 && isWordByte(text[start-1]) {
		start--
	}
	return text[start:]
}

func isWordByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_'
}
