package env

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/manifest"
)

// Sheet is the output of describe: headings on the left, and one or more lines for each on the right.
type Sheet struct{ Table }

// Line adds a heading with its lines. Empty lines are left out, and so is a heading that has no others.
func (s *Sheet) Line(heading string, lines ...string) {
	heading += ":"
	for _, line := range lines {
		if line != "" {
			s.Add(heading, line)
			heading = ""
		}
	}
}

// Pairs adds a heading with a line for each entry of a map.
func (s *Sheet) Pairs(heading string, pairs map[string]string) { s.Line(heading, PairsOf(pairs)...) }

// YAML adds a heading with part of an object, written as in a manifest. It adds nothing if the part is nil or empty.
func (s *Sheet) YAML(heading string, part proto.Message) {
	if proto.Size(part) == 0 {
		return
	}
	if text, err := manifest.YAML(part); err == nil {
		s.Line(heading, slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool {
			return strings.HasSuffix(line, ": []")
		})...)
	}
}
