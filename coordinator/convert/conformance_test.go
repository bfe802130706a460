package convert_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/convert"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/validate"
)

func examples(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../../../shared/conformance/kubevirt/*.yaml")
	if len(paths) == 0 {
		t.Skip("../shared/conformance/kubevirt is absent")
	}
	texts := map[string]string{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[filepath.Base(path)] = string(data)
	}
	return texts
}

// convertOne checks that a text becomes one manifest that apply accepts.
func convertOne(t *testing.T, name, text string) []convert.Note {
	t.Helper()
	converter := new(convert.Converter)
	if err := converter.Add(name, []byte(text)); err != nil {
		t.Fatal(err)
	}
	objects, notes, err := converter.Convert()
	if err != nil || len(objects) != 1 {
		t.Fatalf("%s: got %d objects and %v", name, len(objects), err)
	}
	written, err := manifest.YAML(objects[0])
	if err != nil {
		t.Fatal(err)
	}
	documents, err := manifest.Read(name, written)
	if err != nil {
		t.Fatal(err)
	}
	if violations := validate.Object(documents[0].Object); len(violations) > 0 {
		t.Errorf("%s: %v", name, violations)
	}
	return notes
}

var keyLine = regexp.MustCompile(`^( *)\w+:( |$)`)

// An unknown field is put into each mapping of each example in turn. It has to be named, or else a field that it is in.
func TestKubeVirtsExamplesLoseNothingInSilence(t *testing.T) {
	for name, text := range examples(t) {
		before := convertOne(t, name, text)
		lines := strings.Split(text, "\n")
		for i, line := range lines {
			key := keyLine.FindStringSubmatch(line)
			if key == nil || isFreeForm(lines[:i], len(key[1])) {
				continue
			}
			changed := slices.Insert(slices.Clone(lines), i, key[1]+"neverHeardOf: 1")
			named := slices.ContainsFunc(convertOne(t, name, strings.Join(changed, "\n")), func(note convert.Note) bool {
				return strings.Contains(note.Message, "neverHeardOf is left out")
			})
			inLeftOut := slices.ContainsFunc(before, func(note convert.Note) bool {
				return strings.Contains(note.Message, " is left out") && slices.Contains(parents(lines[:i], len(key[1])), note.Position.Line)
			})
			if !named && !inLeftOut {
				t.Errorf("%s: a field before line %d is dropped in silence", name, i+1)
			}
		}
	}
}

// parents returns the numbers of the lines that enclose one with some indentation.
func parents(above []string, indentation int) (numbers []int) {
	for i, line := range slices.Backward(above) {
		if own := len(line) - len(strings.TrimLeft(line, " ")); own < indentation && line != "" {
			numbers, indentation = append(numbers, i+1), own
		}
	}
	return numbers
}

// isFreeForm reports whether a line is within labels or a text, where any key is carried over.
func isFreeForm(above []string, indentation int) bool {
	return slices.ContainsFunc(parents(above, indentation), func(number int) bool {
		return strings.Contains(above[number-1], "labels:") || strings.Contains(above[number-1], ": |")
	})
}
