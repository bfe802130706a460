package cpu

import (
	"cmp"
	"fmt"
	"slices"
)

// Tradeoff is what a baseline would gain if some hosts were left out of it.
type Tradeoff struct {
	// Without holds the positions of those hosts.
	Without []int
	Gain    Set
}

// Tradeoffs returns the ways to enrich the baseline of hosts, those that leave out the fewest hosts
// first. There is one for each group of hosts that alone lack some feature.
func Tradeoffs(hosts []*Host, baseline Set) []Tradeoff {
	var tradeoffs []Tradeoff
	seen := map[string]bool{}
	for _, feature := range Offered(hosts).Minus(baseline).Names() {
		wanted := NewSet(feature)
		var t Tradeoff
		for i, h := range hosts {
			switch {
			case !h.Features.Contains(wanted):
				t.Without = append(t.Without, i)
			case t.Gain.Empty():
				t.Gain = h.Features.Minus(baseline).Minus(invariantTSC)
			default:
				t.Gain.bits.InPlaceIntersection(&h.Features.bits)
			}
		}
		if key := fmt.Sprint(t.Without); !seen[key] {
			seen[key], tradeoffs = true, append(tradeoffs, t)
		}
	}
	slices.SortStableFunc(tradeoffs, func(a, b Tradeoff) int {
		return cmp.Or(cmp.Compare(len(a.Without), len(b.Without)), cmp.Compare(b.Gain.Len(), a.Gain.Len()))
	})
	return tradeoffs
}

// Offered returns every feature that any of the hosts gives a guest that does not ask for invtsc.
func Offered(hosts []*Host) Set {
	var all Set
	for _, h := range hosts {
		all.bits.InPlaceUnion(&h.Features.bits)
	}
	return all.Minus(invariantTSC)
}
