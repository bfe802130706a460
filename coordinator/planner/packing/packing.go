// Package packing puts items into bins, or proves that they do not fit. It knows nothing of VMs.
//
// It fills one bin at a time, the most constrained first, and tries the fullest fillings first
// (Korf's bin completion). When room is short a bin may waste next to nothing, so few fillings are
// left to try. A search that takes long starts over in another order, as an early mistake is
// cheaper to leave than to exhaust.
package packing

import (
	"iter"
	"math/bits"
	"math/rand/v2"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// Limit is the most items, and the most bins, that a problem can have.
const Limit = 64

// Set is a set of items or of bins, by their indexes.
type Set uint64

// Only returns the set of one.
func Only(i int) Set { return 1 << i }

func firstOf(n int) Set { return ^Set(0) >> (Limit - n) }

func (s Set) has(i int) bool { return s&Only(i) != 0 }

func (s Set) len() int { return bits.OnesCount64(uint64(s)) }

func (s Set) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for left := s; left != 0 && yield(bits.TrailingZeros64(uint64(left))); {
			left &= left - 1
		}
	}
}

// Problem is what there is to pack.
type Problem struct {
	Bins  []quantity.Resources
	Items []Item
	Ties  []Tie
	// Extras are further dimensions, which only some items need.
	Extras []Extra
	// Spare is how many items of each tier may be left out.
	Spare []int
	// Accept has the last word on a packing. It may only object to where tied items are.
	Accept func(Packing) bool
}

// Item is something to put into one of some bins.
type Item struct {
	Size quantity.Resources
	Bins Set
	Tier int
}

// Extra is something besides CPU and memory that bins have a limited amount of.
type Extra struct {
	// Free is by the bin, and Need by the item.
	Free, Need []int64
}

// Tie limits how many of some others are near an item.
type Tie struct {
	Item   int
	Others Set
	// In is by the bin that the item is in.
	In []Neighbourhood
	// MayBeFirst waives Least if all the others are left out.
	MayBeFirst bool
}

// Neighbourhood is some bins, and how many of a tie's others they may hold between them.
type Neighbourhood struct {
	Bins        Set
	Least, Most int
	// Lead, if it is set, is by how many they may outnumber those in the neighbourhood of each bin.
	Lead []int
}

// Packing has the bin of each item, or Out.
type Packing []int

// Out is the bin of an item that is left out.
const Out = -1

// Effort is an amount of searching, in steps of some nanoseconds. Unlike time it is the same on every machine.
type Effort int64

// Result is how a search ended.
type Result int

// The results.
const (
	Found Result = iota
	Impossible
	GaveUp
)

// firstTry is the effort of the first try. Each later one gets four times as much.
const firstTry Effort = 200_000

// Solve searches for a packing, and takes what that costs out of the budget.
func Solve(p Problem, budget *Effort) (Packing, Result) {
	s := newSearch(p)
	for allowed := firstTry; *budget > 0; allowed *= 4 {
		given := min(allowed, *budget)
		s.effort = given
		found := s.pack(firstOf(len(p.Items)), firstOf(len(p.Bins)))
		*budget -= given - s.effort
		switch {
		case found:
			return s.where, Found
		case s.effort > 0:
			return nil, Impossible
		case s.random == nil:
			s.random = rand.New(rand.NewPCG(1, 1))
		}
	}
	return nil, GaveUp
}
