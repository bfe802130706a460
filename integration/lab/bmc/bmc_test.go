package bmc

import (
	"context"
	"slices"
	"strings"
	"testing"
)

// supply is a Chassis that remembers each position of its switch.
type supply []bool

func (s *supply) Powered(context.Context) (bool, error) { return (*s)[len(*s)-1], nil }

func (s *supply) SetPower(_ context.Context, on bool) error {
	*s = append(*s, on)
	return nil
}

func TestControl(t *testing.T) {
	power, answers := supply{true}, new(strings.Builder)
	for _, request := range []string{"get power", "set reset 1", "set power 0", "get power", "set power 1"} {
		if err := Control(t.Context(), &power, strings.Fields(request), answers); err != nil {
			t.Fatalf("%s: %v", request, err)
		}
	}
	if want := (supply{true, false, true, false, true}); !slices.Equal(power, want) || answers.String() != "power:1\npower:0\n" {
		t.Errorf("the power went %v, want %v; the answers were %q", power, want, answers)
	}
	if err := Control(t.Context(), &power, []string{"set", "shutdown", "1"}, answers); err == nil {
		t.Error("a soft shutdown, which nothing carries out, was reported as done")
	}
}
