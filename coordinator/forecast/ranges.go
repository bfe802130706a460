package forecast

import (
	"cmp"
	"math"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// judged is how many of the latest forecasts give the spread.
	judged = 40
	// Until there are any, a time and a pause are taken to have these spreads. That counts for as much as firstWeight forecasts.
	firstTimeSpread, firstPauseSpread, firstWeight = 0.2, 0.35, 2.0
	// worstError bounds the error that one forecast adds, so that a link that has changed once does not widen every range for long.
	worstError = 0.7
	// A range reaches this many spreads below and above the forecast. Delays are likelier than their opposite.
	spreadsBelow, spreadsAbove = 2.0, 2.4

	// drift is the factor by which the link and the guest may differ from what was measured. Near the point at which a migration no
	// longer converges, that matters more than past errors say.
	drift = 1.15
	// staleDrift is the same for a guest that has not just been read.
	staleDrift = 1.5
)

// Miss is how far a forecast was from the outcome.
type Miss struct {
	// Time and Pause are the outcome divided by the forecast. Pause is 0 if either is not known.
	Time, Pause float64
	// TimeWithin and PauseWithin are set for an outcome within its range.
	TimeWithin, PauseWithin bool
}

// Compare returns the error of the forecast that a migration keeps. It reports false unless that has one and succeeded.
func Compare(m *droverv1.Migration) (f Miss, ok bool) {
	e := m.GetStatus().GetEstimate()
	if !succeeded(m) || e.GetDuration().AsDuration() <= 0 {
		return f, false
	}
	inside := func(seconds float64, r *droverv1.Range) bool {
		return r.GetLow().AsDuration().Seconds() <= seconds && seconds <= r.GetHigh().AsDuration().Seconds()
	}
	took, paused := max(recorded(m), 0)+clientTime, m.GetStatus().GetDowntime().AsDuration().Seconds()
	f.Time, f.TimeWithin = took/e.GetDuration().AsDuration().Seconds(), inside(took, e.GetDurationRange())
	if e.GetDowntime().AsDuration() > 0 {
		f.Pause, f.PauseWithin = paused/e.GetDowntime().AsDuration().Seconds(), inside(paused, e.GetDowntimeRange())
	}
	return f, true
}

// knowledge tells apart the forecasts whose errors are not alike.
type knowledge struct{ probed bool }

// spread is the root mean square of the logarithms of past errors.
type spread struct{ time, pause float64 }

func (h *History) spreadOf(k knowledge) spread {
	if known, ok := h.spreads[k]; ok {
		return known
	}
	times, pauses := newSquares(firstTimeSpread), newSquares(firstPauseSpread)
	for _, s := range h.moves.all {
		// A forecast that lacked a fact has had its range widened for that, and says little about one that has them all.
		e := s.migration.GetStatus().GetEstimate()
		f, ok := Compare(s.migration)
		if !ok || e.GetUnknown() != nil || k.probed != (s.probed > 0) {
			continue
		}
		times.add(f.Time)
		pauses.add(f.Pause)
		if times.count >= judged+firstWeight {
			break
		}
	}
	h.spreads[k] = spread{times.spread(), pauses.spread()}
	return h.spreads[k]
}

type squares struct{ sum, count float64 }

func newSquares(first float64) squares { return squares{firstWeight * first * first, firstWeight} }

func (s *squares) add(ratio float64) {
	if ratio > 0 {
		miss := min(math.Abs(math.Log(ratio)), worstError)
		s.sum += miss * miss
		s.count++
	}
}

// spread is larger while it rests on few errors, which may be small by luck.
func (s *squares) spread() float64 { return math.Sqrt(s.sum/s.count) * (1 + 1/s.count) }

type interval struct{ low, high float64 }

func around(value, spread float64) interval {
	return interval{value * math.Exp(-spreadsBelow*spread), value * math.Exp(spreadsAbove*spread)}
}

func (i *interval) include(value float64) { i.low, i.high = min(i.low, value), max(i.high, value) }

func (i *interval) proto() *droverv1.Range {
	return &droverv1.Range{Low: duration(i.low), High: duration(i.high)}
}

// rangesOf returns the ranges of a course's time and pause: what past errors call for, and at least the best and the worst case.
func (h *History) rangesOf(o outlook, c course, probed bool) (total, pause interval) {
	past := h.spreadOf(knowledge{probed})
	total, pause = around(o.total(c), past.time), around(c.pause, past.pause)
	for _, other := range []outlook{o.bestCase(), o.worstCase()} {
		extreme := other.play()
		total.include(other.total(extreme))
		if extreme.finishes() {
			pause.include(extreme.pause)
		} else {
			pause.include(other.link.beyondCopy() + o.settings.GetMaxDowntime().AsDuration().Seconds())
		}
	}
	return total, pause
}

func (o outlook) guestDrift() float64 {
	if o.guest.fresh {
		return drift
	}
	return staleDrift
}

func (o outlook) bestCase() outlook {
	// A guest of unknown use may have only booted, and a link of unknown speed may have 10 Gbit/s.
	const leastUsed, fastest = 0.1, 10 * gigabit
	l, g := *o.link, &o.guest
	l.rate = max(l.rate*drift, l.before)
	if l.assumed {
		l.rate, l.setup = max(l.rate, fastest), l.setup/2
	}
	g.pace /= o.guestDrift()
	if !g.usedKnown {
		g.used *= leastUsed
	} else if !g.fresh {
		g.used /= staleDrift
	}
	o.link, o.shrunk = &l, o.shrunk/2
	return o
}

func (o outlook) worstCase() outlook {
	l, g := *o.link, &o.guest
	l.rate /= drift
	if l.before > 0 {
		l.rate = min(l.rate, l.before)
	}
	if l.assumed {
		l.rate, l.setup = l.rate/2, 2*l.setup
	}
	g.pace *= o.guestDrift()
	if !g.fresh {
		g.used = min(g.used*staleDrift, g.memory)
	}
	if !g.writesKnown {
		g.written = []point{{1, min(l.rate, cmp.Or(limitOf(o.settings), l.rate)) / 3}}
	}
	if !g.diskKnown {
		g.allocated = g.disks
	}
	o.link, o.shrunk = &l, min(o.shrunk*staleDrift, 1)
	return o
}
