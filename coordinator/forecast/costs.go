package forecast

import (
	"cmp"
	"math"
)

// costs is the time that a source's copying takes beside sending.
type costs struct {
	// start is for opening the connections and for the hand-over. diskStart is what copying disks adds to that.
	start, diskStart float64
	// perEmpty is for finding that a byte of memory is zero.
	perEmpty float64
}

// usualCosts holds until moves show otherwise.
var usualCosts = costs{start: 0.2, diskStart: 0.25, perEmpty: 1.0 / (2500 * mebibyte)}

const (
	// anchor is what it costs the fit to take a cost e times away from the usual one, in units of one sample's relative error.
	anchor = 0.06
	// fading is the weight of a sample to that of the next newer one.
	fading = 0.93
	// noise is the relative error below which the fit is one of least squares. Above it, an outlier pulls no harder than any other sample.
	noise = 0.05
	// leastOwn is how many moves a source needs for costs of its own.
	leastOwn = 4
)

// besideSending returns the part of a sample's copying in which the link was not the limit.
func (c costs) besideSending(s *sample) float64 {
	if s.disks > 0 {
		return c.start + c.diskStart + c.perEmpty*s.empty
	}
	return c.start + c.perEmpty*s.empty
}

// costsOf returns the costs of a source, or the fleet's if it has sent too few guests.
func (h *History) costsOf(source string) costs {
	moves := h.moves.from[source]
	if len(moves) < leastOwn {
		source, moves = "", h.moves.all
	}
	c, known := h.costs[source]
	if !known {
		c = fitCosts(moves[:min(len(moves), lookBack)])
		h.costs[source] = c
	}
	return c
}

// fitCosts finds the costs, and the hosts' top rate, that best explain some moves. No move shows any of them alone, and a few moves
// cannot tell them apart, so each is drawn towards its usual value.
func fitCosts(moves []*sample) costs {
	var rates []float64
	for _, s := range moves {
		rates = append(rates, usualCosts.rateOf(s))
	}
	likelyRate := median(rates)
	// The unknowns are the logarithms of the factors on the usual values.
	var unknowns [4]float64
	candidate := func() (costs, float64) {
		return costs{
			usualCosts.start * math.Exp(unknowns[0]), usualCosts.diskStart * math.Exp(unknowns[1]), usualCosts.perEmpty * math.Exp(unknowns[2]),
		}, likelyRate * math.Exp(unknowns[3])
	}
	misfit := func() float64 {
		c, top := candidate()
		total, weight := anchor*(unknowns[0]*unknowns[0]+unknowns[1]*unknowns[1]+unknowns[2]*unknowns[2]), 1.0
		for _, s := range moves {
			rate := min(top, cmp.Or(s.probed, top)) / s.sharing
			expected := c.besideSending(s) + max(s.sent/rate, s.timeAtLimit())
			total += weight * math.Sqrt((expected-s.copying)*(expected-s.copying)/(expected*s.copying)+noise*noise)
			weight *= fading
		}
		return total
	}
	least := misfit()
	for step := 0.8; step > 0.03 && likelyRate > 0; step *= 0.7 {
		for i := range unknowns {
			for _, change := range []float64{step, -step} {
				unknowns[i] += change
				if now := misfit(); now < least {
					least = now
					break
				}
				unknowns[i] -= change
			}
		}
	}
	c, _ := candidate()
	return c
}

// timeAtLimit returns how long a sample's limit on bandwidth alone made it send. QEMU applies that to the holes of disks too.
func (s *sample) timeAtLimit() float64 {
	if s.limit == 0 {
		return 0
	}
	if s.migration == nil {
		return s.sent / s.limit
	}
	return (float64(s.migration.GetStatus().GetProgress().GetSentBytes()) + s.disks) / s.limit
}

// sending returns how long a sample sent for. The costs are only typical, so some of the time is always left for that.
func (c costs) sending(s *sample) float64 { return max(s.copying-c.besideSending(s), s.copying/5) }

// rateOf returns what the link carried during a sample, with the moves beside it.
func (c costs) rateOf(s *sample) float64 { return s.sent * s.sharing / c.sending(s) }
