package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// maxScoreCaches bounds the memory that score caches take.
const maxScoreCaches = 128

// scoreCache has the total score of each host that suits a profile, for VMs of one size that have no preferences. A
// placement changes the room of one host, so only that host is scored again.
type scoreCache struct {
	// totals is by the index of the host, and negative for one that is not suitable.
	totals []int32
	// seen is how much of Fleet.touched the totals reflect.
	seen int
	// whyNoHost is empty until it is needed, and again after any host's room has changed.
	whyNoHost string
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
	if len(f.touched) > 2*len(f.index.Hosts) {
		f.forgetScores()
	}
}

func (f *Fleet) forgetScores() {
	f.scoreCaches, f.touched = map[scoreCacheKey]*scoreCache{}, f.touched[:0]
}

func (v *subject) cachedScores() *scoreCache {
	f, key := v.fleet, scoreCacheKey{v.profile, v.requests}
	s, stale := f.scoreCaches[key], v.profile.suitable.Hosts
	if s != nil {
		stale = slices.DeleteFunc(slices.Clone(f.touched[s.seen:]), func(h *host) bool { return s.totals[h.Index] < 0 })
	} else {
		if len(f.scoreCaches) == maxScoreCaches {
			f.forgetScores()
		}
		s = &scoreCache{totals: slices.Repeat([]int32{-1}, len(f.index.Hosts))}
		f.scoreCaches[key] = s
	}
	for i, total := range v.absoluteTotals(stale) {
		s.totals[stale[i].Index] = int32(total)
	}
	if s.seen != len(f.touched) {
		s.seen, s.whyNoHost = len(f.touched), ""
	}
	return s
}

// best returns nil if no host is feasible. Among equals it takes the first by name.
func (v *subject) best() (best *host) {
	if slices.ContainsFunc(scores, func(s score) bool { return !s.absolute && s.applies(v) }) {
		return v.bestOf(v.feasible())
	}
	v.fleet.index.Work += len(v.fleet.index.Hosts)
	passes, most := v.dynamicTest(), int32(-1)
	for i, total := range v.cachedScores().totals {
		if total > most && passes(v.fleet.index.Hosts[i]) {
			best, most = v.fleet.index.Hosts[i], total
		}
	}
	return best
}

// dynamicTest returns a test of whether a suitable host is feasible.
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

// absoluteTotals is totals for only the scores that do not depend on other hosts.
func (v *subject) absoluteTotals(hosts []*host) []int64 {
	return v.totalsOf(hosts, func(s *score) bool { return s.absolute }, func(Rule, []int64) {})
}
