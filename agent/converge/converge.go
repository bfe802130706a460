// Package converge steers a live migration from samples of its progress. It does no I/O.
//
// Pre-copy sends memory in passes, each of which has what the guest wrote during the last. It ends
// once a pass fits into the allowed downtime. Whether the passes shrink is the one sign that holds
// for every guest: a rate of dirtying says little of one that rewrites the same pages. While they do
// not, it escalates:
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

	// A pass has shrunk if it is less than this part of the smallest so far.
	shrinkage = 0.9
	// A remedy has failed after this many passes, and this long, without that.
	stuckPasses = 2
	stuckTime   = 4 * time.Second

	fullThrottle = 99
	// throttlePasses is how many passes QEMU may take to raise its throttle. It looks at every second one.
	throttlePasses = 6

	// With post-copy permitted, this part of the time is left for it to begin.
	lastResort = 0.8
	// smoothing is the time over which the rate of sending is averaged.
	smoothing = 2 * time.Second
)

// Sample is the hypervisor's counters. Sent includes repeats.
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
	// Downtime is set when more is to be allowed.
	Downtime time.Duration
	PostCopy bool
	// GiveUp says why to.
	GiveUp string
}

// Pilot steers one migration.
type Pilot struct {
	settings *droverv1.MigrationSettings

	last    Sample
	elapsed time.Duration
	rate    float64
	// movedAt is when the copying last got anywhere, and leastDisk the least of the disks that was left.
	movedAt   time.Duration
	leastDisk uint64

	// smallest is the size of the smallest pass. hope is when that was, or the throttle last rose.
	smallest uint64
	hope     moment
	step     int
	stepAt   time.Duration
	// passSize is what the present pass began with.
	passSize uint64
}

type moment struct {
	elapsed time.Duration
	pass    uint64
}

// NewPilot takes settings with their defaults filled in.
func NewPilot(settings *droverv1.MigrationSettings) *Pilot { return &Pilot{settings: settings} }

// Observe takes in a sample from that long after the copying began.
func (p *Pilot) Observe(s Sample, elapsed time.Duration) {
	if interval := elapsed - p.elapsed; interval > 0 {
		sent := float64(s.Memory.Sent+s.Disk.Sent) - float64(p.last.Memory.Sent+p.last.Disk.Sent)
		p.rate += (max(sent, 0)/interval.Seconds() - p.rate) * min(interval.Seconds()/min(elapsed, smoothing).Seconds(), 1)
	}
	// A guest that writes to its disks as fast as they are copied keeps the bytes flowing for ever.
	if s.Memory.Sent > p.last.Memory.Sent || s.Disk.Total > 0 && (p.last.Disk.Total == 0 || s.Disk.Remaining < p.leastDisk) {
		p.movedAt, p.leastDisk = elapsed, s.Disk.Remaining
	}
	if s.Pass > p.last.Pass {
		if p.passSize = s.Memory.Remaining; p.last.Pass == 0 || float64(p.passSize) < shrinkage*float64(p.smallest) {
			p.smallest, p.hope = p.passSize, moment{elapsed, s.Pass}
		}
	}
	if s.Throttle > p.last.Throttle {
		p.hope = moment{elapsed, s.Pass}
	}
	p.last, p.elapsed = s, elapsed
}

// Steer returns what the samples so far call for.
func (p *Pilot) Steer() Order {
	stall, completion := p.settings.GetStallTimeout().AsDuration(), p.settings.GetCompletionTimeout().AsDuration()
	switch {
	case p.elapsed-p.movedAt >= stall:
		return Order{GiveUp: fmt.Sprintf("the copying has made no progress for %s", stall)}
	case p.last.Pass == 0:
		return Order{}
	case p.settings.GetAllowPostCopy() && p.elapsed.Seconds() >= lastResort*completion.Seconds():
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

func (p *Pilot) downtime() time.Duration {
	return max(p.settings.GetMaxDowntime().AsDuration()*time.Duration(p.step)/downtimeSteps, time.Millisecond)
}

func (p *Pilot) stuck() bool {
	passes := uint64(stuckPasses)
	if p.settings.GetAllowThrottling() && p.last.Throttle < fullThrottle {
		passes = throttlePasses
	}
	return p.last.Pass-p.hope.pass >= passes && p.elapsed-max(p.hope.elapsed, p.stepAt) >= stuckTime
}

func (p *Pilot) whyStuck() string {
	needed := time.Duration(float64(p.passSize) / max(p.rate, 1) * float64(time.Second)).Round(100 * time.Millisecond)
	remedy := "allow throttling or post-copy"
	if p.settings.GetAllowThrottling() {
		remedy = "throttling did not help, so allow post-copy"
	}
	return fmt.Sprintf("the guest writes to its memory as fast as the link carries it: at %.0f MiB/s the last %d MiB would pause it for %s, and %s is allowed; %s, or more downtime",
		p.rate/(1<<20), p.passSize>>20, needed, p.downtime(), remedy)
}

// Progress describes the last sample for people. Any activity but the ones of pre-copy is given.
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
