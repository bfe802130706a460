package converge_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/converge"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const mib = 1 << 20

// guest is a model of QEMU's pre-copy. Its amounts are in MiB, and its rates in MiB a second.
type guest struct {
	memory, hot, dirtying, link float64
	// ignoresThrottle is set for a guest that throttling does not slow down.
	ignoresThrottle bool
}

// migrate returns how a migration ends, when, and the most downtime that was allowed.
func (g guest) migrate(t *testing.T, throttling, postCopy bool) (end string, elapsed, downtime time.Duration) {
	t.Helper()
	const tick = 200 * time.Millisecond
	pilot := converge.NewPilot(&droverv1.MigrationSettings{
		MaxDowntime: durationpb.New(500 * time.Millisecond), StallTimeout: durationpb.New(time.Minute),
		CompletionTimeout: durationpb.New(time.Hour),
		AllowThrottling:   &throttling, AllowPostCopy: &postCopy,
	})
	sample, remaining, dirty := converge.Sample{Pass: 1}, g.memory, 0.0
	for elapsed := tick; elapsed < time.Hour; elapsed += tick {
		slowed := 1 - float64(sample.Throttle)/100
		if g.ignoresThrottle {
			slowed = 1
		}
		sending := tick.Seconds()
		if g.link*sending > remaining {
			sending = remaining / g.link
		}
		remaining, dirty = remaining-g.link*tick.Seconds(), min(dirty+g.dirtying*slowed*sending, g.hot)
		if remaining <= 0 {
			if dirty <= g.link*downtime.Seconds() {
				return "converged", elapsed, downtime
			}
			remaining, dirty = dirty, 0
			sample.Pass++
			if throttling && sample.Pass%2 == 1 {
				sample.Throttle = min(sample.Throttle+20, 99)
			}
		}
		sample.Memory = converge.Bytes{
			Total: uint64(g.memory * mib), Remaining: uint64(remaining * mib), Sent: sample.Memory.Sent + uint64(g.link*tick.Seconds()*mib),
		}
		pilot.Observe(sample, elapsed)
		switch order := pilot.Steer(); {
		case order.GiveUp != "":
			return order.GiveUp, elapsed, downtime
		case order.PostCopy:
			return "post-copy", elapsed, downtime
		case order.Downtime > downtime+50*time.Millisecond:
			t.Errorf("the downtime leaps from %s to %s", downtime, order.Downtime)
		case order.Downtime > 0:
			downtime = order.Downtime
		}
	}
	return "it never ends", time.Hour, downtime
}

func TestItEscalatesOnlyAsFarAsItMustAndMay(t *testing.T) {
	busy := guest{memory: 1024, hot: 256, dirtying: 300, link: 100}
	idle := guest{memory: 1024, hot: 1, dirtying: 1, link: 100}
	smallHotSet := guest{memory: 1024, hot: 28, dirtying: 900, link: 100}
	slowToShrink := guest{memory: 8192, hot: 8192, dirtying: 85, link: 100}
	relentless := busy
	relentless.ignoresThrottle = true
	for name, c := range map[string]struct {
		guest
		throttling, postCopy bool
		end                  string
		within, downtime     time.Duration
	}{
		"idle":                    {idle, true, true, "converged", 11 * time.Second, 50 * time.Millisecond},
		"a small hot set":         {smallHotSet, false, true, "converged", 15 * time.Second, 300 * time.Millisecond},
		"slow to shrink":          {slowToShrink, false, true, "converged", 10 * time.Minute, 500 * time.Millisecond},
		"busy":                    {busy, false, false, "allow throttling or post-copy", 25 * time.Second, 500 * time.Millisecond},
		"busy, throttled":         {busy, true, true, "converged", time.Minute, 500 * time.Millisecond},
		"busy, with post-copy":    {busy, false, true, "post-copy", 25 * time.Second, 500 * time.Millisecond},
		"relentless":              {relentless, true, false, "throttling did not help", time.Minute, 500 * time.Millisecond},
		"relentless, post-copied": {relentless, true, true, "post-copy", time.Minute, 500 * time.Millisecond},
		"a dead link":             {guest{memory: 1024}, false, true, "no progress for 1m", 61 * time.Second, 50 * time.Millisecond},
	} {
		end, elapsed, downtime := c.migrate(t, c.throttling, c.postCopy)
		if !strings.Contains(end, c.end) || elapsed > c.within || downtime != c.downtime {
			t.Errorf("%s: %q after %s, with %s allowed", name, end, elapsed, downtime)
		}
	}
}
