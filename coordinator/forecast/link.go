package forecast

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/pkg/spelling"
)

// What is assumed until a move or a canary has shown better.
const (
	gigabit       = 112 * mebibyte
	usualSetup    = 1.0
	usualHandover = 0.04
)

const (
	// canarySetup is what a migration takes beyond a canary's set-up: the coordinators' part, and tidying up.
	canarySetup = 0.3
	// leastSent is how much a sample must have sent for its rate to say anything.
	leastSent = 16 * mebibyte
	// queued is what waits in the sockets when the guest is paused, and has to arrive before it can run.
	queued = 5 * mebibyte

	// A figure is the median of at most enough samples. Those of hosts further off are added while there are fewer than few.
	few, enough = 3, 9
	// Two rates further apart than this factor are not those of the same link.
	sameLink = 1.6
	// A sample that sent for this part of the time that its limit called for was held back by the limit.
	heldBack = 0.75
)

// link is what is known of the way from one host to another.
type link struct {
	costs
	rate float64
	// basis says where the rate comes from.
	basis string
	// assumed is set if nothing has measured the rate. before is the rate until the latest move, if that found another, or else 0.
	assumed bool
	before  float64
	// setup is a move's time beside its copying, and handover the pause of a guest that has nothing left to send.
	setup, handover float64
	handoverAssumed bool
	// measured has the nearest samples that say what the link carries, newest first.
	measured []*sample
}

// linkOf is cached, and gives one link for all targets that have no history.
func (h *History) linkOf(r route) *link {
	if !h.moves.has(r.target) && !h.canaries.has(r.target) {
		r.target = ""
	}
	if h.links[r] == nil {
		l := &link{costs: h.costsOf(r.source)}
		h.learnRate(l, r)
		h.learnOverheads(l, r)
		h.links[r] = l
	}
	return h.links[r]
}

// onlyAtLeast reports whether something other than the link set a sample's rate: its limit, or the speed of compression.
func (l *link) onlyAtLeast(s *sample) bool {
	settings := s.migration.GetStatus().GetSettings()
	compressing := s.sent / usualShrinkage / (float64(max(settings.GetParallelConnections(), 1)) * zstdRate)
	return s.timeAtLimit() >= heldBack*l.sending(s) || settings.GetCompression() == Zstd && compressing >= heldBack*l.sending(s)
}

func (h *History) learnRate(l *link, r route) {
	l.rate, l.basis, l.assumed = gigabit, "a link of 1 Gbit/s is assumed", true
	var bounds []*sample
	for n := samePair; n <= anyHost && l.measured == nil; n++ {
		all := slices.Concat(h.moves.near(r, n), h.canaries.near(r, n))
		slices.SortStableFunc(all, newestFirst)
		for _, s := range all {
			switch {
			case s.sent < leastSent:
			case !l.onlyAtLeast(s):
				l.measured = append(l.measured, s)
			case l.measured == nil && (n == samePair || bounds == nil):
				bounds = append(bounds, s)
			}
		}
		if l.measured != nil {
			l.followRate([]string{"between these hosts", "of one of these hosts", "of other hosts"}[n])
		}
	}
	for _, s := range bounds {
		if reached := min(l.rateOf(s), cmp.Or(s.limit, l.rateOf(s))); reached > l.rate {
			l.rate, l.basis = reached, "at least, as in a move that was held back"
		}
	}
}

// followRate goes by the samples since the link's speed last changed. One sample is enough to show a change.
func (l *link) followRate(where string) {
	var rates []float64
	latest := l.rateOf(l.measured[0])
	for _, s := range l.measured[:min(len(l.measured), enough)] {
		if !within(l.rateOf(s), latest, sameLink) {
			if len(rates) == 1 {
				l.before = l.rateOf(s)
			}
			break
		}
		rates = append(rates, l.rateOf(s))
	}
	noun := "move"
	if l.measured[0].migration == nil && len(rates) == 1 {
		noun = "canary"
	}
	l.rate, l.basis, l.assumed = median(rates), fmt.Sprintf("as in %s %s", spelling.Count(len(rates), noun), where), false
}

func within(a, b, factor float64) bool { return a <= factor*b && b <= factor*a }

func (h *History) learnOverheads(l *link, r route) {
	past, beyond := h.moves, 0.0
	if len(past.all) == 0 {
		past, beyond = h.canaries, canarySetup
	}
	var nearest []*sample
	for n := samePair; n <= anyHost && len(nearest) < few; n++ {
		for _, s := range past.near(r, n) {
			if len(nearest) < enough && !slices.Contains(nearest, s) {
				nearest = append(nearest, s)
			}
		}
	}
	var setups, handovers []float64
	for _, s := range nearest {
		setups = append(setups, s.setup+beyond)
		if s.pause > 0 {
			handovers = append(handovers, l.handoverOf(s))
		}
	}
	l.setup = cmp.Or(median(setups), usualSetup)
	l.handover, l.handoverAssumed = cmp.Or(median(handovers), usualHandover), handovers == nil
}

// handoverOf takes the last copy out of a sample's pause. Nothing records that copy, so it is worked out from what the guest wrote.
func (l *link) handoverOf(s *sample) float64 {
	if s.migration == nil {
		return min(s.pause, usualHandover) // a canary's pause includes a last copy of unknown size, so it says only "at most"
	}
	status := s.migration.GetStatus()
	rate := max(l.rateOf(s), s.probed/sameLink, 1)
	allowed := status.GetProgress().GetAllowedDowntime().AsDuration().Seconds()
	written := float64(status.GetProgress().GetDirtyBytesPerSecond())
	if looks := status.GetEstimate().GetReading().GetWritten(); looks != nil {
		written = float64(looks[len(looks)-1].GetBytes())
	}
	return max(s.pause-queued/rate-min(written/rate, leftAtSync*allowed), s.pause/5)
}

// tested returns the link as a test has just found it.
//
// The test is not a migration. On a slow link the two agree, and on a fast one each is limited by CPUs in its own way. So what counts is
// how moves have compared with tests that found about the same.
func (l *link) tested(probed float64) *link {
	// A migration is no faster than the test, nor than before, unless the link has become far faster.
	guess, farFaster := probed, sameLink
	if probed > sameLink*gigabit {
		guess, farFaster = max(0.7*probed, sameLink*gigabit), 3
	}
	if !l.assumed && probed < farFaster*l.rate && l.measured[0].probed == 0 {
		guess = min(probed, l.rate)
	}
	var rates []float64
	for _, s := range l.measured {
		if within(s.probed, probed, sameLink) && len(rates) < enough {
			rates = append(rates, l.rateOf(s)*probed/s.probed)
		}
	}
	if len(rates) < few {
		rates = append(rates, guess)
	}
	now := *l
	now.rate, now.basis, now.assumed, now.before = median(rates), "by a test of the link", false, 0
	return &now
}

// beyondCopy returns the part of a pause that QEMU's allowed downtime does not cover.
func (l *link) beyondCopy() float64 { return l.handover + queued/l.rate }
