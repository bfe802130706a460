package packing

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// batchSize is how many fillings of a bin are compared before they are tried.
const batchSize = 512

// filler goes through the ways to fill one bin.
type filler struct {
	*search
	*outlook
	bin int
	// order has the bin's guests, the largest first, and rest the sum of them from each on.
	order []int
	rest  []quantity.Resources
	// least is what a filling must add up to.
	least quantity.Resources
	// bound has the items that must go into this bin.
	bound Set
	batch []filling
}

type filling struct {
	items Set
	cost  float64
}

// fill chooses a bin, and reports whether some filling of it leads to a packing.
func (s *search) fill(o *outlook) bool {
	f := &filler{search: s, outlook: o, bin: s.tightest(o)}
	f.least = o.room[f.bin].Minus(o.slack[f.bin])
	for _, i := range s.bySize {
		if !o.guests[f.bin].has(i) {
			continue
		}
		f.order = append(f.order, i)
		if o.homes[i] == Only(f.bin) && o.spare[s.Items[i].Tier] == 0 {
			f.bound |= Only(i)
		}
	}
	f.rest = make([]quantity.Resources, len(f.order)+1)
	for k, i := range slices.Backward(f.order) {
		f.rest[k] = f.rest[k+1].Plus(s.Items[i].Size)
	}
	return f.extend(0, quantity.Resources{}) || f.tryBatch()
}

// extend adds to what is in the bin, in every way, from the guests at and after an index.
func (f *filler) extend(from int, sum quantity.Resources) bool {
	free := f.room[f.bin].Minus(sum)
	for k := from; k < len(f.order); k++ {
		f.effort--
		if f.effort <= 0 || !f.least.FitsIn(sum.Plus(f.rest[k])) {
			return false
		}
		i := f.order[k]
		if size := f.Items[i].Size; size.FitsIn(free) && f.twin[i]&f.left&^f.content[f.bin] == 0 {
			f.put(i, f.bin)
			if (!f.tied.has(i) || !f.crowded(i) && !f.lacksExtra(i)) && f.extend(k+1, sum.Plus(size)) {
				return true
			}
			f.take(i)
		}
		if f.bound.has(i) {
			return false
		}
	}
	return f.least.FitsIn(sum) && f.offer(free)
}

// offer adds what is in the bin to the batch, unless a fuller filling would do as well.
func (f *filler) offer(free quantity.Resources) bool {
	items := f.content[f.bin]
	f.effort -= 4
	for i := range (f.guests[f.bin] &^ items &^ f.tied).all() {
		if f.Items[i].Size.FitsIn(free) {
			return false
		}
	}
	// Small items, and those with many homes, are the easiest to fit in later.
	cost := share(free, f.slack[f.bin]) * float64(f.open.len())
	for i := range items.all() {
		cost += float64(f.homes[i].len()) / float64(f.open.len())
	}
	f.effort -= 16
	f.batch = append(f.batch, filling{items, cost * f.jitter()})
	if len(f.batch) < batchSize {
		return false
	}
	if f.tryBatch() {
		return true
	}
	f.refill(items)
	return false
}

func (f *filler) tryBatch() bool {
	slices.SortStableFunc(f.batch, func(a, b filling) int { return cmp.Compare(a.cost, b.cost) })
	for _, filling := range f.batch {
		f.refill(filling.items)
		if f.pack(f.left&^filling.items, f.open&^Only(f.bin)) {
			return true
		}
	}
	f.refill(0)
	f.batch = f.batch[:0]
	return false
}

func (f *filler) refill(items Set) {
	for i := range f.content[f.bin].all() {
		f.take(i)
	}
	for i := range items.all() {
		f.put(i, f.bin)
	}
}
