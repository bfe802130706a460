package env

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/manifest"
)

// Sheet is a description: headings on the left, and one or more lines for each on the right.
type Sheet struct{ table }

// Line leaves out what is empty.
func (s *Sheet) Line(heading string, lines ...string) {
	heading += ":"
	for _, line := range lines {
		if line != "" {
			s.Add(heading, line)
			heading = ""
		}
	}
}

func (s *Sheet) Pairs(heading string, pairs map[string]string) { s.Line(heading, PairsOf(pairs)...) }

// YAML shows part of an object as a manifest would.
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
