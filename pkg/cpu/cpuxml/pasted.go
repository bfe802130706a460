package cpuxml

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// wrapping matches a line that comes along when XML is copied from a terminal or a web page.
var wrapping = regexp.MustCompile(`^(` + strings.Join([]string{
	"```.*", `~~~.*`, // a code fence
	`(\([^)]*\) ?)?(\[[^\]]*\]|[^\s<]*|\S+@\S+ \S+) ?[$#%](\s.*)?`, // the prompts of sh, zsh and virsh, with a command or without
	`(PS [^>]*|[A-Z]:\\[^>]*|[^\s<]+@[^\s<]+( \S+)?)>(\s.*)?`,      // those of Windows and fish
	`[❯➜┌].*`, // themes of zsh
	`\[sudo\] password for .*`,
}, "|") + `)$`)

// blankWrapping overwrites the prompts and fences at the start of text with spaces, which keeps the numbers of the lines.
func blankWrapping(text []byte) {
	continued := false
	for line := range bytes.Lines(text) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 && (line[0] == '<' || !continued && !wrapping.Match(line)) {
			return
		}
		continued = bytes.HasSuffix(line, []byte(`\`))
		copy(line, bytes.Repeat([]byte(" "), len(line)))
	}
}

// explainEnd rewords the error for a text that ends inside a document.
func explainEnd(err error) error {
	syntax, ok := errors.AsType[*xml.SyntaxError](err)
	if errors.Is(err, io.EOF) || ok && strings.HasPrefix(syntax.Msg, "unexpected EOF") {
		return fmt.Errorf("the XML is cut short (%w); give all of it, up to its closing tag", err)
	}
	return err
}

// filler is what stands between the children of an element. libvirt writes only white space there.
type filler struct {
	Text    string `xml:",chardata"`
	Comment string `xml:",comment"`
}

var omission = regexp.MustCompile(`(?i)\.\.\.|…|\b(snip|snipped|omitted|truncated)\b`)

// checkWhole refuses an element that someone has abridged, as the features that are missing would be taken to be absent.
func (f filler) checkWhole() error {
	mark := strings.TrimSpace(f.Text)
	if mark == "" {
		mark = omission.FindString(f.Comment)
	}
	if mark != "" {
		return fmt.Errorf("it has %.40q in place of elements, so it seems to be cut short; give all of the XML", mark)
	}
	return nil
}
