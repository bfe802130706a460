package index

import (
	"iter"
	"maps"

	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
)

const (
	// maxAnchors bounds the memory that tallies take. One that was dropped is counted again when it is needed.
	maxAnchors = 8192
	// matchWork is what it costs to test one selector. See Index.Work.
	matchWork = 4
)

// census counts, as residents come and go, what the rules between VMs ask about.
type census struct {
	// all and byLabel find the residents for a selector that is new.
	all     map[*Resident]bool
	byLabel map[selector.Label]map[*Resident]bool
	// selected counts the residents that each selector matches, and owners the residents that have each term.
	selected, owners tallies

	ranks    map[Rank]int
	nominees map[*Resident]bool
}

func newCensus() census {
	return census{
		all: map[*Resident]bool{}, byLabel: map[selector.Label]map[*Resident]bool{},
		selected: tallies{}, owners: tallies{},
		ranks: map[Rank]int{}, nominees: map[*Resident]bool{},
	}
}

// count takes 1 for a resident that comes, and -1 for one that goes.
func (x *Index) count(r *Resident, n int32) {
	mark := func(set map[*Resident]bool) {
		if n > 0 {
			set[r] = true
		} else {
			delete(set, r)
		}
	}
	mark(x.all)
	for label := range r.Labels.All() {
		if x.byLabel[label] == nil {
			x.byLabel[label] = map[*Resident]bool{}
		}
		mark(x.byLabel[label])
		if len(x.byLabel[label]) == 0 {
			delete(x.byLabel, label)
		}
	}
	if r.Role == Nominated {
		mark(x.nominees)
	} else {
		x.ranks[r.Rank] += int(n)
		if x.ranks[r.Rank] == 0 {
			delete(x.ranks, r.Rank)
		}
	}
	x.countSelected(r, n)
	for _, term := range r.terms {
		t, _ := x.owners.find(term)
		t.add(r.Host, n)
		if len(t.counts) == 0 {
			x.owners.remove(term)
		}
	}
}

// countSelected drops a tally once keeping it up has cost more than counting it afresh would. So a rule that was asked
// about once does not slow down every change for ever.
func (x *Index) countSelected(r *Resident, n int32) {
	for t := range x.selected.thatMayMatch(r.Labels) {
		x.Work += matchWork
		t.upkeep++
		if t.upkeep > len(x.withAnchor(t.Selector)) {
			x.selected.remove(t.Term)
		} else if t.Selector.Matches(r.Labels) {
			t.add(r.Host, n)
		}
	}
}

func (x *Index) withAnchor(s selector.Selector) map[*Resident]bool {
	if s.Anchor() == (selector.Label{}) {
		return x.all
	}
	return x.byLabel[s.Anchor()]
}

// Matching returns how many residents a selector matches on each host that has any. The result is valid until a resident
// comes or goes.
func (x *Index) Matching(s selector.Selector) []HostCount {
	if len(x.selected) > maxAnchors {
		clear(x.selected)
	}
	t, isNew := x.selected.find(Term{Selector: s})
	t.upkeep = 0
	if isNew {
		for r := range x.withAnchor(s) {
			x.Work += matchWork
			if s.Matches(r.Labels) {
				t.add(r.Host, 1)
			}
		}
	}
	x.Work += len(t.counts)
	return t.counts
}

// TermsAbout yields, in any order, the residents' terms that match some labels, and where the residents with each are.
func (x *Index) TermsAbout(labels selector.Labels) iter.Seq2[Term, []HostCount] {
	return func(yield func(Term, []HostCount) bool) {
		for t := range x.owners.thatMayMatch(labels) {
			x.Work += matchWork
			if t.Selector.Matches(labels) && !yield(t.Term, t.counts) {
				return
			}
		}
	}
}

// Ranks yields each rank that some resident has, apart from nominees.
func (x *Index) Ranks() iter.Seq[Rank] { return maps.Keys(x.ranks) }

// Nominees yields the residents with the role Nominated, in any order.
func (x *Index) Nominees() iter.Seq[*Resident] { return maps.Keys(x.nominees) }

// HostCount is a number of residents on one host.
type HostCount struct {
	Host *Host
	N    int32
}

// tally is a count of residents for each host that has any.
type tally struct {
	Term
	counts    []HostCount
	positions map[*Host]int
	// upkeep is how many residents have been tested against it since it was last read.
	upkeep int
}

func (t *tally) add(h *Host, n int32) {
	i, known := t.positions[h]
	if !known {
		i = len(t.counts)
		t.positions[h], t.counts = i, append(t.counts, HostCount{Host: h})
	}
	t.counts[i].N += n
	if t.counts[i].N == 0 {
		last := t.counts[len(t.counts)-1]
		t.counts[i], t.positions[last.Host] = last, i
		t.counts = t.counts[:len(t.counts)-1]
		delete(t.positions, h)
	}
}

// tallies files each tally under the anchor of its selector, so that a VM is tested only against those that it could match.
type tallies map[selector.Label]map[termKey]*tally

func (ts tallies) find(term Term) (t *tally, isNew bool) {
	anchor := term.Selector.Anchor()
	if t := ts[anchor][term.key()]; t != nil {
		return t, false
	}
	if ts[anchor] == nil {
		ts[anchor] = map[termKey]*tally{}
	}
	t = &tally{Term: term, positions: map[*Host]int{}}
	ts[anchor][term.key()] = t
	return t, true
}

func (ts tallies) remove(term Term) {
	anchor := term.Selector.Anchor()
	delete(ts[anchor], term.key())
	if len(ts[anchor]) == 0 {
		delete(ts, anchor)
	}
}

// thatMayMatch yields, in any order, the tallies that are anchored at one of the labels or have no anchor.
func (ts tallies) thatMayMatch(labels selector.Labels) iter.Seq[*tally] {
	return func(yield func(*tally) bool) {
		under := func(anchor selector.Label) bool {
			for _, t := range ts[anchor] {
				if !yield(t) {
					return false
				}
			}
			return true
		}
		for label := range labels.All() {
			if !under(label) {
				return
			}
		}
		under(selector.Label{})
	}
}
