// Package converge steers a live migration from samples of its progress. It does no I/O.
//
// Pre-copy sends memory in passes. Each pass sends what the guest wrote during the previous one, and the migration ends once a
// pass fits into the allowed downtime. The only sign of convergence that holds for every guest is that the passes shrink: the
// dirty rate says little about a guest that rewrites the same pages. While the passes do not shrink, this package escalates:
//
//	raise the downtime, in steps → let QEMU throttle, if permitted → post-copy, if permitted → give up
package converge

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// The allowed downtime rises in this many steps, as in Nova, and each is given stepTime to work.
	downtimeSteps = 10
	stepTime      = 400 * time.Millisecond

	// A pass has shrunk if it is less than this fraction of the smallest pass so far.
	shrinkage = 0.9
	// A remedy has failed if no pass has shrunk for this many passes and this long.
	stuckPasses = 2
	stuckTime   = 4 * time.Second

	fullThrottle = 99
	// throttlePasses is how many passes QEMU may take to raise its throttle, which it reconsiders every second pass.
	throttlePasses = 6

	// If post-copy is permitted, it begins at the latest when this fraction of the time allowed has gone.
	postCopyAt = 0.8
	// smoothing is the time over which the rate of sending is averaged.
	smoothing = 2 * time.Second
)

// Sample is a reading of the hypervisor's counters. Sent counts a page each time that it is sent.
type Sample struct {
	Memory, Disk Bytes
	// Pass counts from 1.
	Pass      uint64
	DirtyRate uint64
	Throttle  uint32
}

// Bytes is how far something has been copied.
type Bytes struct{ Total, Remaining, Sent uint64 }

// Order is what to do after a sample. The zero value is to carry on.
type Order struct {
	// Downtime, unless it is 0, is the downtime to allow from now on.
	Downtime time.Duration
	PostCopy bool
	// GiveUp, unless it is "", is the reason to abort the migration.
	GiveUp string
}

// Pilot steers one migration.
type Pilot struct {
	settings *droverv1.MigrationSettings

	last    Sample
	elapsed time.Duration
	rate    float64
	// progressAt is when the copying last made progress. leastDisk is the least that has ever been left of the disks.
	progressAt time.Duration
	leastDisk  uint64

	// smallest is the size of the smallest pass. lastGain is when that pass began, or when the throttle last rose.
	smallest uint64
	lastGain moment
	step     int
	stepAt   time.Duration
	// passSize is how much there was to send when the present pass began.
	passSize uint64
}

type moment struct {
	elapsed time.Duration
	pass    uint64
}

// NewPilot returns a Pilot for settings whose defaults have been filled in.
func NewPilot(settings *droverv1.MigrationSettings) *Pilot { return &Pilot{settings: settings} }

// Observe records a sample, taken at the given time since the copying began.
func (p *Pilot) Observe(s Sample, elapsed time.Duration) {
	if interval := elapsed - p.elapsed; interval > 0 {
		sent := float64(s.Memory.Sent+s.Disk.Sent) - float64(p.last.Memory.Sent+p.last.Disk.Sent)
		p.rate += (max(sent, 0)/interval.Seconds() - p.rate) * min(interval.Seconds()/min(elapsed, smoothing).Seconds(), 1)
	}
	// For disks, only a new low counts as progress. A guest that writes as fast as they are copied keeps bytes flowing for ever.
	if s.Memory.Sent > p.last.Memory.Sent || s.Disk.Total > 0 && (p.last.Disk.Total == 0 || s.Disk.Remaining < p.leastDisk) {
		p.progressAt, p.leastDisk = elapsed, s.Disk.Remaining
	}
	if s.Pass > p.last.Pass {
		p.passSize = s.Memory.Remaining
		if p.last.Pass == 0 || float64(p.passSize) < shrinkage*float64(p.smallest) {
			p.smallest, p.lastGain = p.passSize, moment{elapsed, s.Pass}
		}
	}
	if s.Throttle > p.last.Throttle {
		p.lastGain = moment{elapsed, s.Pass}
	}
	p.last, p.elapsed = s, elapsed
}

// Steer returns what the samples so far call for.
func (p *Pilot) Steer() Order {
	stall, completion := p.settings.GetStallTimeout().AsDuration(), p.settings.GetCompletionTimeout().AsDuration()
	switch {
	case p.elapsed-p.progressAt >= stall:
		return Order{GiveUp: fmt.Sprintf("the copying has made no progress for %s", stall)}
	case p.last.Pass == 0:
		return Order{}
	case p.settings.GetAllowPostCopy() && p.elapsed.Seconds() >= postCopyAt*completion.Seconds():
		return Order{PostCopy: true}
	case p.step == 0 || p.step < downtimeSteps && p.last.Pass > 1 && p.elapsed-p.stepAt >= stepTime:
		p.step, p.stepAt = p.step+1, p.elapsed
		return Order{Downtime: p.downtime()}
	case p.step < downtimeSteps || !p.stuck():
		return Order{}
	case p.settings.GetAllowPostCopy():
		return Order{PostCopy: true}
	default:
		return Order{GiveUp: p.whyStuck()}
	}
}

// FirstDowntime returns the downtime to allow before the first sample.
func (p *Pilot) FirstDowntime() time.Duration { return p.downtimeAt(1) }

func (p *Pilot) downtime() time.Duration { return p.downtimeAt(p.step) }

func (p *Pilot) downtimeAt(step int) time.Duration {
	return max(p.settings.GetMaxDowntime().AsDuration()*time.Duration(step)/downtimeSteps, time.Millisecond)
}

func (p *Pilot) stuck() bool {
	passes := uint64(stuckPasses)
	if p.settings.GetAllowThrottling() && p.last.Throttle < fullThrottle {
		passes = throttlePasses
	}
	return p.last.Pass-p.lastGain.pass >= passes && p.elapsed-max(p.lastGain.elapsed, p.stepAt) >= stuckTime
}

func (p *Pilot) whyStuck() string {
	needed := time.Duration(float64(p.passSize) / max(p.rate, 1) * float64(time.Second)).Round(100 * time.Millisecond)
	remedy := "allow throttling or post-copy"
	if p.settings.GetAllowThrottling() {
		remedy = "throttling did not help, so allow post-copy"
	}
	return fmt.Sprintf("the guest writes to its memory as fast as the link carries it: "+
		"at %.0f MiB/s the last %d MiB would pause it for %s, and %s is allowed; %s, or more downtime",
		p.rate/(1<<20), p.passSize>>20, needed, p.downtime(), remedy)
}

// Progress describes the last sample for people. Pass an activity of 0 during pre-copy, and it is worked out from the sample.
func (p *Pilot) Progress(activity droverv1.Activity) *droverv1.MigrationProgress {
	s, gain := p.last, p.rate
	switch {
	case activity != 0:
	case s.Pass == 0:
		activity = droverv1.Activity_ACTIVITY_COPYING_DISKS
	case s.Throttle > 0:
		activity, gain = droverv1.Activity_ACTIVITY_THROTTLING, gain-float64(s.DirtyRate)
	default:
		activity, gain = droverv1.Activity_ACTIVITY_COPYING_MEMORY, gain-float64(s.DirtyRate)
	}
	progress := &droverv1.MigrationProgress{
		Activity: activity, Pass: s.Pass, Elapsed: durationpb.New(p.elapsed.Round(time.Millisecond)),
		TotalBytes: s.Memory.Total, RemainingBytes: s.Memory.Remaining, SentBytes: s.Memory.Sent,
		DiskTotalBytes: s.Disk.Total, DiskRemainingBytes: s.Disk.Remaining, DiskSentBytes: s.Disk.Sent,
		BytesPerSecond: uint64(p.rate), DirtyBytesPerSecond: s.DirtyRate, ThrottlePercent: s.Throttle,
	}
	if p.step > 0 {
		progress.AllowedDowntime = durationpb.New(p.downtime())
	}
	if gain > 1 && gain > (1-shrinkage)*p.rate {
		seconds := min(float64(s.Memory.Remaining+s.Disk.Remaining)/gain, 1e9)
		progress.TimeLeft = durationpb.New(time.Duration(seconds * float64(time.Second)).Round(100 * time.Millisecond))
	}
	return progress
}
