package scheduler

import (
	"iter"
	"maps"
)

// maxTallies bounds the selectors that are kept count of. One that was dropped is counted again.
const maxTallies = 8192

// census keeps count, as residents come and go, of what rules between VMs ask about.
type census struct {
	// all and byLabel find the residents for a selector that is new.
	all     map[*resident]bool
	byLabel map[label]map[*resident]bool
	// tallies count the residents that a selector matches.
	tallies tallyIndex
	// terms counts the residents that have a claim.
	terms tallyIndex

	ranks    map[rank]int
	nominees map[*resident]bool
}

func newCensus() *census {
	return &census{
		all: map[*resident]bool{}, byLabel: map[label]map[*resident]bool{}, tallies: tallyIndex{}, terms: tallyIndex{},
		ranks: map[rank]int{}, nominees: map[*resident]bool{},
	}
}

// count takes 1 for a resident that comes, and -1 for one that goes.
func (c *census) count(r *resident, n int32) {
	mark := func(set map[*resident]bool) {
		set[r] = true
		if n < 0 {
			delete(set, r)
		}
	}
	mark(c.all)
	for l := range r.labels.all() {
		if c.byLabel[l] == nil {
			c.byLabel[l] = map[*resident]bool{}
		}
		mark(c.byLabel[l])
		if len(c.byLabel[l]) == 0 {
			delete(c.byLabel, l)
		}
	}
	if r.role == nominated {
		mark(c.nominees)
	} else if c.ranks[r.rank] += int(n); c.ranks[r.rank] == 0 {
		delete(c.ranks, r.rank)
	}
	for t := range c.tallies.matching(r.labels) {
		t.add(r.host.index, n)
	}
	for _, claim := range r.terms {
		t, _ := c.terms.find(claim)
		t.add(r.host.index, n)
		if len(t.entries) == 0 {
			c.terms.remove(claim)
		}
	}
}

// matching returns how many residents of each host a selector matches.
func (c *census) matching(s selector) *perHost {
	if len(c.tallies) > maxTallies {
		clear(c.tallies)
	}
	t, isNew := c.tallies.find(affinityTerm{selector: s})
	if isNew {
		candidates := c.all
		if s.anchor != (label{}) {
			candidates = c.byLabel[s.anchor]
		}
		for r := range candidates {
			if s.matches(r.labels) {
				t.add(r.host.index, 1)
			}
		}
	}
	return &t.perHost
}

// tally is a count for each host of something about a claim.
type tally struct {
	affinityTerm
	perHost
}

// tallyIndex files tallies under the anchors of their selectors, so that a VM is tried only against
// those that its labels could match.
type tallyIndex map[label]map[termKey]*tally

func (s tallyIndex) find(c affinityTerm) (t *tally, isNew bool) {
	if t := s[c.anchor][c.key()]; t != nil {
		return t, false
	}
	if s[c.anchor] == nil {
		s[c.anchor] = map[termKey]*tally{}
	}
	t = &tally{affinityTerm: c, perHost: perHost{positions: map[int32]int{}}}
	s[c.anchor][c.key()] = t
	return t, true
}

func (s tallyIndex) remove(c affinityTerm) {
	delete(s[c.anchor], c.key())
	if len(s[c.anchor]) == 0 {
		delete(s, c.anchor)
	}
}

// matching yields, in any order, the tallies whose selectors match the labels.
func (s tallyIndex) matching(ls labels) iter.Seq[*tally] {
	return func(yield func(*tally) bool) {
		under := func(anchor label) bool {
			for t := range maps.Values(s[anchor]) {
				if t.matches(ls) && !yield(t) {
					return false
				}
			}
			return true
		}
		for l := range ls.all() {
			if !under(l) {
				return
			}
		}
		under(label{})
	}
}

// perHost is a count for each host that has any.
type perHost struct {
	entries   []hostCount
	positions map[int32]int
}

type hostCount struct{ host, n int32 }

func (p *perHost) add(host, n int32) {
	i, ok := p.positions[host]
	if !ok {
		i = len(p.entries)
		p.positions[host] = len(p.entries)
		p.entries = append(p.entries, hostCount{host: host})
	}
	p.entries[i].n += n
	if p.entries[i].n == 0 {
		last := p.entries[len(p.entries)-1]
		p.entries[i], p.positions[last.host], p.entries = last, i, p.entries[:len(p.entries)-1]
		delete(p.positions, host)
	}
}
