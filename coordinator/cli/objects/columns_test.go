package objects

import (
	"slices"
	"testing"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
)

// A kind that is added to the API must work in the CLI without any code of its own.
func TestEveryKindCanBeNamedAndListed(t *testing.T) {
	for _, kind := range object.Kinds() {
		name := env.KindName(kind)
		for _, word := range []string{name, name + "s", spelling.Of(kind)} {
			if got, _ := env.LookUpKind(word); got != kind {
				t.Errorf("%q names %s, want %s", word, got, kind)
			}
		}
		headings := columns(object.New(kind)).headings()
		phase, _ := env.PhaseOf(object.New(kind))
		if headings[0] != "NAME" || slices.Contains(headings, "PHASE") != (phase != nil) {
			t.Errorf("a %s has the phase %v, and the columns %v", name, phase, headings)
		}
	}
}
