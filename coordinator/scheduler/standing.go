package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// maxScoreCaches bounds the memory that standings take.
const maxScoreCaches = 128

// cachedScores is the total score of each of a profile's candidates, for VMs of one size that have no
// preferences. A placement changes the total of one host, so only that is worked out again.
type scoreCache struct {
	// totals is by the index of the host, and negative for one that is no candidate.
	totals []int32
	// seen counts the fleet's touches that are taken into account.
	seen int
}

type scoreCacheKey struct {
	profile  *profile
	requests quantity.Resources
}

// touch notes that a host's room has changed.
func (f *Fleet) touch(h *host) {
	if len(f.scoreCaches) == 0 {
		return
	}
	// To start afresh now costs no more than to catch up.
	f.touched = append(f.touched, h)
	if len(f.touched) > 2*len(f.hosts) {
		f.forgetScores()
	}
}

func (f *Fleet) forgetScores() {
	f.scoreCaches, f.touched = map[scoreCacheKey]*scoreCache{}, f.touched[:0]
}

func (v *subject) cachedScores() *scoreCache {
	f, key := v.fleet, scoreCacheKey{v.profile, v.requests}
	s, stale := f.scoreCaches[key], v.profile.suitable
	if s != nil {
		stale = slices.DeleteFunc(slices.Clone(f.touched[s.seen:]), func(h *host) bool { return s.totals[h.index] < 0 })
	} else {
		if len(f.scoreCaches) == maxScoreCaches {
			f.forgetScores()
		}
		s = &scoreCache{totals: slices.Repeat([]int32{-1}, len(f.hosts))}
		f.scoreCaches[key] = s
	}
	for i, total := range v.totals(stale, func(Rule, []int64) {}) {
		s.totals[stale[i].index] = int32(total)
	}
	s.seen = len(f.touched)
	return s
}

// best returns nil if no host is feasible. Among equals it takes the first by name.
func (v *subject) best() (best *host) {
	if slices.ContainsFunc(scores, func(s score) bool { return !s.absolute && s.applies(v) }) {
		return v.bestOf(v.feasible())
	}
	passes, most := v.dynamicTest(), int32(-1)
	for i, total := range v.cachedScores().totals {
		if total > most && passes(v.fleet.hosts[i]) {
			best, most = v.fleet.hosts[i], total
		}
	}
	return best
}

// dynamicTest returns whether one of the profile's candidates is feasible.
func (v *subject) dynamicTest() func(*host) bool {
	var active []*filter
	for _, f := range filters {
		if !f.static && f.appliesTo(v) {
			active = append(active, f)
		}
	}
	return func(h *host) bool {
		for _, f := range active {
			if !f.passes(v, h) {
				return false
			}
		}
		return true
	}
}
