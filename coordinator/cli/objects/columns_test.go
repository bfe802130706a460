package objects

import (
	"slices"
	"testing"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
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

func TestAVMsRowHasItsAddressesAndWhatItWaitsFor(t *testing.T) {
	r := columns(&droverv1.VirtualMachine{Status: &droverv1.VirtualMachineStatus{
		Addresses: []string{"192.0.2.1", "192.0.2.2", "2001:db8::1"}, RestartDue: []string{"display"},
		HotPlug: &droverv1.HotPlug{Pending: []*droverv1.HotPlugAction{{}}},
	}})
	for heading, want := range map[string]string{"IP": "192.0.2.1,192.0.2.2", "CHANGES": "Pending,RestartDue"} {
		if got := r.values()[slices.Index(r.headings(), heading)]; got != want {
			t.Errorf("%s is %q, want %q", heading, got, want)
		}
	}
}
