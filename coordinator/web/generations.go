package web

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
)

// colours is how many the style sheet has. Generations that share a colour differ in their letters.
const colours = 8

// generation is a group of hosts whose CPUs no guest could tell apart.
type generation struct {
	Letter string
	Colour int
	CPU    *cpu.Host
	Hosts  []*state.Host
}

// Name is the model, if it is known.
func (g *generation) Name() string {
	return cmp.Or(g.CPU.Model, string(g.CPU.Architecture), "not reported")
}

// generations is all of a cluster's generations. Within a vendor, those with the fewest features come first.
type generations struct {
	all    []*generation
	byHost map[string]*generation
}

func generationsOf(s *state.State) *generations {
	gs := &generations{byHost: map[string]*generation{}}
	for h := range s.Hosts() {
		i := slices.IndexFunc(gs.all, func(g *generation) bool { return g.CPU.Identical(&h.CPU.CPU) })
		if i < 0 {
			i, gs.all = len(gs.all), append(gs.all, &generation{CPU: &h.CPU})
		}
		gs.all[i].Hosts = append(gs.all[i].Hosts, h)
		gs.byHost[h.Name] = gs.all[i]
	}
	slices.SortStableFunc(gs.all, func(a, b *generation) int { return poorerFirst(&a.CPU.CPU, &b.CPU.CPU) })
	for i, g := range gs.all {
		g.Letter, g.Colour = letters(i), i%colours
	}
	return gs
}

func poorerFirst(a, b *cpu.CPU) int {
	return cmp.Or(cmp.Compare(b.Vendor, a.Vendor), cmp.Compare(a.Features.Len(), b.Features.Len()), cmp.Compare(a.Model, b.Model))
}

// letters names a position as a spreadsheet names its columns: A to Z, then AA.
func letters(n int) string {
	if n < 0 {
		return ""
	}
	return letters(n/26-1) + string(rune('A'+n%26))
}
