package planner

import (
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/usage"
	"github.com/drover-kvm/drover/pkg/quantity"
)

// Relief and price are both counted in CPU-seconds that guests do or do not get.
const (
	// swing is the standard deviation of a host's load about its mean, as a share of the host. It is why a host that is nearly full
	// counts as somewhat short already.
	swing = 0.1
	// A host that lacks a share of its memory is taken to lose thrashing times that share of its CPUs, as its guests wait for swap.
	thrashing = 5
	// A migration keeps a CPU busy at each end, and slows its guest by a tenth while it copies.
	copyingCPUs, slowdown = 2, 0.1
	// persistence is for how many times as long as a guest's load has been seen it is expected to last.
	persistence = 2
)

func cpus(amount quantity.MilliCPU) float64 { return float64(amount) / float64(quantity.CPU) }

// excess returns the mean of how far a load that swings about a share is above 1.
func excess(share float64) float64 {
	z := (share - 1) / swing
	return swing * (z*math.Erfc(-z/math.Sqrt2)/2 + math.Exp(-z*z/2)/math.Sqrt(2*math.Pi))
}

// shortage returns how many CPUs a host's guests can expect to go without.
func shortage(t usage.Tally) float64 {
	// A file may state only a host's memory, which makes its CPUs unlimited.
	const mostCPUs = 1024
	return min(cpus(t.Capacity.CPU), mostCPUs) * (excess(t.CPUShare()) + thrashing*excess(t.MemoryShare()))
}

// bargain is what one move would bring and cost.
type bargain struct {
	// The tallies are from before the move.
	source, target usage.Tally
	load           usage.VM
	price          forecast.Price
}

func (b bargain) sourceAfter() usage.Tally { return b.source.Minus(b.load.Claim) }
func (b bargain) targetAfter() usage.Tally { return b.target.Plus(b.load.Claim) }

// freed and taken are the CPUs of shortage that the source loses and the target gains.
func (b bargain) freed() float64 { return shortage(b.source) - shortage(b.sourceAfter()) }
func (b bargain) taken() float64 { return shortage(b.targetAfter()) - shortage(b.target) }

// hasRoom reports whether the target stays cool. Guests that are short already may also fill a target, to a little over the brim,
// if that takes on less than half of the shortage that the source loses.
// A guest that wants a whole host may overfill one that is nearly idle by more.
func (b bargain) hasRoom(limits usage.Limits) bool {
	after := b.targetAfter()
	if after.Peak() <= limits.Cool {
		return true
	}
	const brim, nearlyIdle = 1.05, 0.2
	fits := after.CPUShare() <= brim || b.target.CPUShare() <= nearlyIdle
	return b.source.Peak() > 1 && fits && after.MemoryShare() <= limits.Hot && b.taken() < b.freed()/2
}

func (b bargain) horizon() time.Duration { return persistence * b.load.Lasted }

func (b bargain) relief() float64 { return (b.freed() - b.taken()) * b.horizon().Seconds() }

func (b bargain) cost() float64 {
	wanted := cpus(b.load.Mean.CPU)
	return b.price.Duration.Seconds()*(copyingCPUs+slowdown*wanted) + b.price.Pause.Seconds()*wanted
}

// describeHeat says how much of its fuller resource a host's guests want.
func describeHeat(host string, t usage.Tally) string {
	if t.MemoryShare() > t.CPUShare() {
		return fmt.Sprintf("%s needs %.0f%% of its %.0f GiB of memory", host, 100*t.MemoryShare(), float64(t.Capacity.Memory)/(1<<30))
	}
	return fmt.Sprintf("%s needs %.0f%% of its %s CPUs", host, 100*t.CPUShare(), t.Capacity.CPU)
}

func (b bargain) describe(source, target string) string {
	share := usage.Tally.CPUShare
	if b.source.MemoryShare() > b.source.CPUShare() {
		share = func(t usage.Tally) float64 { return float64(t.Memory) / float64(max(t.Capacity.Memory, 1)) }
	}
	return fmt.Sprintf("%s; this leaves it at %.0f%% and %s at %.0f%%, and %s", describeHeat(source, b.source),
		100*share(b.sourceAfter()), target, 100*share(b.targetAfter()), b.describeTerms())
}

func (b bargain) describeTerms() string {
	return fmt.Sprintf("gains %.0f CPU-seconds in %s for a move of %s that costs %.0f",
		b.relief(), duration.HumanDuration(b.horizon()), b.price.Duration.Round(100*time.Millisecond), b.cost())
}
