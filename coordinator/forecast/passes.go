package forecast

import (
	"cmp"
	"math"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The ways in which the copying ends, by shorter names.
const (
	Converges = droverv1.Ending_ENDING_CONVERGES
	Throttled = droverv1.Ending_ENDING_THROTTLED
	PostCopy  = droverv1.Ending_ENDING_POST_COPY
	Stuck     = droverv1.Ending_ENDING_STUCK
	Late      = droverv1.Ending_ENDING_LATE
)

// How the source's agent steers. These repeat agent/converge, which a coordinator may not import. A test compares the two.
const (
	downtimeSteps  = 10
	stepTime       = 0.4
	shrinkage      = 0.9
	stuckPasses    = 2
	throttlePasses = 6
	stuckTime      = 4.0
	postCopyAt     = 0.8
	sampleInterval = 0.2
)

// How QEMU behaves, with the settings that the agent gives it.
const (
	firstThrottle, throttleStep, fullThrottle = 0.3, 0.2, 0.99
	// QEMU judges the throttle at most once in throttlePeriod, and raises it when the guest has twice written more than throttleAt of
	// what was sent.
	throttlePeriod, throttleAt = 1.0, 0.5
	// QEMU looks for newly written pages as soon as the rest of a pass would fit into the allowed downtime. It sends in bursts, so on
	// average this part of that amount is still left then.
	leftAtSync = 0.5
	// shortestPass is one of those bursts.
	shortestPass = 0.05
)

// mostPasses ends the play of a migration that gains too slowly to be worth following.
const mostPasses = 2000

// course is how a migration goes.
type course struct {
	ending droverv1.Ending
	// copying lasts until the guest runs on the target with all of its memory, or the migration is given up.
	copying float64
	// pause is that of the guest or, if the migration is stuck, what it would have to be.
	pause float64
	// sent crosses the link.
	sent float64
}

func (c course) finishes() bool { return c.ending != Stuck && c.ending != Late }

// flight is a migration that is being played through.
type flight struct {
	course
	guest    *guest
	link     *link
	settings *droverv1.MigrationSettings
	// shrunk is the bytes on the link for each of memory. rate is in bytes of memory, and unlimited is that without the limit on
	// bandwidth, which holds neither in the pause nor in post-copy.
	shrunk, rate, unlimited float64

	// left is the memory to send in this pass.
	left float64
	pass int
	// steppingFrom is when the allowed downtime rises for the first time.
	steppingFrom float64
	// smallest is the smallest pass so far. gainAt and gainPass are when that began, or when the throttle last rose.
	smallest, gainAt float64
	gainPass         int

	throttle, judgedAt float64
	outruns            int
}

// play follows a migration pass by pass.
func play(g *guest, l *link, settings *droverv1.MigrationSettings, shrunk float64) course {
	limit := cmp.Or(limitOf(settings), math.Inf(1))
	f := flight{guest: g, link: l, settings: settings, shrunk: 1, rate: min(l.rate, limit), unlimited: l.rate}
	deadline := cmp.Or(settings.GetCompletionTimeout().AsDuration().Seconds(), math.Inf(1)) - l.setup
	if g.memory == 0 {
		f.course = course{ending: Converges, copying: g.allocated / f.rate, sent: g.allocated}
	} else {
		if settings.GetCompression() == Zstd {
			compressing := float64(max(settings.GetParallelConnections(), 1)) * zstdRate
			f.shrunk, f.rate, f.unlimited = shrunk, min(f.rate/shrunk, compressing), min(l.rate/shrunk, compressing)
		}
		f.copying = l.start
		if g.disks > 0 {
			f.copying += l.diskStart + max(g.allocated/l.rate, g.disks/limit)
			f.sent = g.allocated
		}
		f.copyMemory(deadline)
	}
	if f.ending != PostCopy && f.ending != Stuck && f.copying > deadline {
		f.ending = Late
	}
	return f.course
}

func (f *flight) send(bytes, rate float64) float64 {
	f.copying += bytes / rate
	f.sent += bytes * f.shrunk
	return bytes / rate
}

func (f *flight) copyMemory(deadline float64) {
	g, began := f.guest, f.copying
	f.copying += (g.memory - g.used) * f.link.perEmpty
	f.send(g.used, f.rate)
	f.left = g.writes(f.copying - began)
	f.steppingFrom = max(f.copying+sampleInterval/2, began+stepTime)
	f.smallest, f.gainAt, f.judgedAt = g.memory, began, began

	if switchAt := max(postCopyAt*deadline, began); f.settings.GetAllowPostCopy() && f.copying > switchAt {
		f.finishByPostCopy() // the first pass goes on as post-copy, and takes as long
		return
	}
	f.pass = 1
	for {
		f.pass++
		if f.left < shrinkage*f.smallest {
			f.smallest, f.gainAt, f.gainPass = f.left, f.copying, f.pass
		}
		fits := f.rate * f.allowed()
		switch stuck := f.stuck(); {
		case f.left <= fits:
			f.pause = f.link.beyondCopy() + f.send(f.left, f.unlimited)
			f.ending = Converges
			if f.throttle > 0 {
				f.ending = Throttled
			}
			return
		case f.settings.GetAllowPostCopy() && (stuck || f.copying >= postCopyAt*deadline):
			f.finishByPostCopy()
			return
		case stuck:
			f.ending, f.pause = Stuck, f.link.beyondCopy()+f.left/f.rate
			return
		case f.copying > deadline:
			f.ending = Late
			return
		}
		f.sendPass(fits)
	}
}

func (f *flight) sendPass(fits float64) {
	sent := min(max(f.left-leftAtSync*fits, shortestPass*f.rate), f.left)
	took := f.send(sent, f.rate)
	if took < shortestPass {
		f.copying += shortestPass - took
	}
	written := f.guest.writes(took * (1 - f.throttle))
	// What the guest writes may be among the pages that are still to send, so a pass is never larger than all that it has written.
	f.left = min(f.left-sent+written, max(f.guest.writes(f.copying), written))
	if !f.settings.GetAllowThrottling() || f.copying-f.judgedAt < throttlePeriod {
		return
	}
	f.judgedAt = f.copying
	if written > throttleAt*sent {
		f.outruns++
	}
	if f.outruns == 2 && f.throttle < fullThrottle {
		f.outruns, f.gainAt, f.gainPass = 0, f.copying, f.pass
		f.throttle = min(max(f.throttle+throttleStep, firstThrottle), fullThrottle)
	}
}

func (f *flight) finishByPostCopy() {
	f.send(f.left, f.unlimited)
	f.ending, f.pause = PostCopy, f.link.beyondCopy()
}

// allowed returns the downtime that the agent allows by now.
func (f *flight) allowed() float64 {
	step := 1.0
	if f.copying >= f.steppingFrom {
		step = min(2+math.Floor((f.copying-f.steppingFrom)/stepTime), downtimeSteps)
	}
	return f.settings.GetMaxDowntime().AsDuration().Seconds() * step / downtimeSteps
}

func (f *flight) stuck() bool {
	passes := stuckPasses
	if f.settings.GetAllowThrottling() && f.throttle < fullThrottle {
		passes = throttlePasses
	}
	lastStep := f.steppingFrom + (downtimeSteps-2)*stepTime
	return f.pass > mostPasses || f.pass-f.gainPass >= passes && f.copying-max(f.gainAt, lastStep) >= stuckTime
}
