package packing

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// acceptCost is the effort that Problem.Accept is taken to cost for each item.
const acceptCost = 1000

type search struct {
	Problem
	// bySize has the items, the largest first. twin has, for each, an earlier one that is just like it.
	bySize []int
	twin   []Set
	// refused is set once Accept has refused a packing.
	refused bool
	// takes has the items that each bin could hold on their own.
	takes []Set
	// tiesOf has the ties that each item is part of, and tied the items that have any.
	tiesOf  [][]*Tie
	tied    Set
	tiers   []Set
	cliques []Set

	where   Packing
	content []Set
	// hopeless has the positions that were searched to their end, in any try.
	hopeless map[position]bool
	effort   Effort
	// random is nil in the first try.
	random *rand.Rand
}

// position is the items that are left, and the bins that have yet to be filled.
type position struct{ left, open Set }

func newSearch(p Problem) *search {
	n := len(p.Items)
	s := &search{
		Problem: p, twin: make([]Set, n), takes: make([]Set, len(p.Bins)), tiesOf: make([][]*Tie, n), tiers: make([]Set, len(p.Spare)),
		where: slices.Repeat(Packing{Out}, n), content: make([]Set, len(p.Bins)), hopeless: map[position]bool{},
	}
	for t := range p.Ties {
		tie := &p.Ties[t]
		s.tied |= tie.Others | Only(tie.Item)
		for i := range (tie.Others | Only(tie.Item)).all() {
			s.tiesOf[i] = append(s.tiesOf[i], tie)
		}
	}
	// An item that needs an extra counts as tied, so the shortcuts that go by size alone leave it out.
	for _, extra := range p.Extras {
		for i, need := range extra.Need {
			if need > 0 {
				s.tied |= Only(i)
			}
		}
	}
	for i, item := range p.Items {
		s.bySize, s.tiers[item.Tier] = append(s.bySize, i), s.tiers[item.Tier]|Only(i)
		for b := range item.Bins.all() {
			if item.Size.FitsIn(p.Bins[b]) {
				s.takes[b] |= Only(i)
			}
		}
		for j := range i {
			if p.Items[j] == item && !s.tied.has(i) && !s.tied.has(j) {
				s.twin[i] = Only(j)
			}
		}
	}
	s.cliques = s.findCliques()
	whole := s.sizeOf(firstOf(n))
	slices.SortStableFunc(s.bySize, func(i, j int) int { return cmp.Compare(share(p.Items[j].Size, whole), share(p.Items[i].Size, whole)) })
	return s
}

func (s *search) sizeOf(items Set) (sum quantity.Resources) {
	for i := range items.all() {
		sum = sum.Plus(s.Items[i].Size)
	}
	return sum
}

// share makes one number of an amount, in which each resource counts as a part of the whole.
func share(part, whole quantity.Resources) float64 {
	return float64(part.CPU)/float64(whole.CPU+1) + float64(part.Memory)/float64(whole.Memory+1)
}

// pack reports whether the items that are left can go into the open bins. If so, where has them.
func (s *search) pack(left, open Set) bool {
	if s.effort <= 0 || s.hopeless[position{left, open}] {
		return false
	}
	found := false
	switch o, viable := s.survey(left, open); {
	case !viable:
	case o.open == 0:
		s.effort -= acceptCost * Effort(s.tied.len())
		found = s.Accept(s.where)
		if !found {
			s.effort, s.refused = s.effort-acceptCost*Effort(len(s.Items)-s.tied.len()), true
		}
	default:
		found = s.fill(o)
	}
	// What becomes of tied items, and what Accept says, depends on where the others went, which a position does not say.
	if !found && s.effort > 0 && s.tied == 0 && !s.refused {
		s.hopeless[position{left, open}] = true
	}
	return found
}

func (s *search) put(i, bin int) { s.where[i], s.content[bin] = bin, s.content[bin]|Only(i) }

func (s *search) take(i int) { s.where[i], s.content[s.where[i]] = Out, s.content[s.where[i]]&^Only(i) }

// lacksExtra reports whether an item that has just been put into a bin needs more of an extra than is left there.
func (s *search) lacksExtra(item int) bool {
	bin := s.where[item]
	return slices.ContainsFunc(s.Extras, func(extra Extra) bool {
		var needed int64
		for i := range s.content[bin].all() {
			needed += extra.Need[i]
		}
		return extra.Need[item] > 0 && needed > extra.Free[bin]
	})
}
