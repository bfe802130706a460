package replay

import (
	"slices"
	"testing"
)

// surge has sixteen VMs with steady loads. Those of the first host are three times as busy from the fourth hour on.
func surge() (traces []Trace) {
	for i := range 16 {
		early, late := 0.3, 0.3
		if i%4 == 0 {
			late = 0.9
		}
		cpu := slices.Concat(slices.Repeat([]float64{early}, 36), slices.Repeat([]float64{late}, 36))
		traces = append(traces, Trace{CPU: cpu, Memory: slices.Repeat([]float64{0.1}, len(cpu))})
	}
	return traces
}

func TestEachBalancerThatActsServesMoreThanNone(t *testing.T) {
	play := func(b func() Balancer) Result {
		result, err := newCluster(surge(), Setup{HostCPUs: 8, MeanLoad: 0.75}).play(b())
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
	none := play(func() Balancer { return None{} })
	if want := 16 * 4 * 0.375 * 6; none.Migrations != 0 || none.Unserved == 0 || none.Wanted < want-0.01 || none.Wanted > want+0.01 {
		t.Fatalf("without balancing: %+v", none)
	}
	for name, balancer := range map[string]func() Balancer{
		"Incus":       func() Balancer { return new(Incus) },
		"Proxmox":     func() Balancer { return new(Proxmox) },
		"Drover":      func() Balancer { return new(Drover) },
		"from a file": func() Balancer { return &Drover{FromFile: true} },
	} {
		if got := play(balancer); got.Migrations == 0 || got.Unserved >= none.Unserved {
			t.Errorf("%s: %+v, and without balancing %+v", name, got, none)
		}
	}
}
