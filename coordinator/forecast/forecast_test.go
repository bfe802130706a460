package forecast_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (w *world) near(what string, got, want float64) {
	w.Helper()
	if math.Abs(got/want-1) > 0.1 {
		w.Errorf("%s is %.3f, want about %.3f", what, got, want)
	}
}

// estimate forecasts a move from a to b, of a guest that has just been read.
func (w *world) estimate(r *droverv1.Reading, changes ...func(*forecast.Move)) *droverv1.Estimate {
	m, h := w.move("a", "b"), w.history()
	m.Reading = r
	for _, change := range changes {
		change(&m)
	}
	h.Tune(m)
	return h.Estimate(m)
}

func (w *world) rateIs(want float64, basis string) {
	w.Helper()
	e := w.estimate(nil)
	w.near("the rate", float64(e.GetBytesPerSecond())/mebibyte, want)
	if !strings.Contains(e.GetBasis(), basis) {
		w.Errorf("the basis is %q, want %q", e.GetBasis(), basis)
	}
}

func with(settings string) func(*forecast.Move) {
	return func(m *forecast.Move) {
		given := new(droverv1.MigrationSettings)
		if err := manifest.Unmarshal("settings", []byte(settings), given); err != nil {
			panic(err)
		}
		given.MaxDowntime = m.Settings.GetMaxDowntime()
		m.Settings = given
	}
}

func TestTheNearestMovesGiveTheRate(t *testing.T) {
	w := newWorld(t)
	w.rateIs(112, "assumed")
	w.moved("c", "d", 50)
	w.rateIs(50, "of other hosts")
	w.moved("a", "c", 200)
	w.rateIs(200, "of one of these hosts")
	w.moved("b", "a", 400)
	w.moved("a", "d", 20)
	w.rateIs(400, "1 move between these hosts")
}

func TestOnlyAMoveThatHadTheLinkSaysHowFastThatIs(t *testing.T) {
	w := newWorld(t)
	w.moved("a", "b", 400)
	w.moved("a", "b", 3).Phase = droverv1.MigrationPhase_MIGRATION_PHASE_FAILED
	w.moved("a", "b", 10).Settings.Bandwidth = "10Mi"
	w.rateIs(400, "1 move between")
	w.moved("a", "b", 800).Settings.Bandwidth = "800Mi"
	w.rateIs(800, "at least")

	w = newWorld(t)
	began := w.now
	w.moved("a", "b", 200)
	w.now = began
	w.moved("a", "c", 200)
	w.rateIs(400, "1 move between")
}

func TestALinkWhoseSpeedHasChangedIsFollowed(t *testing.T) {
	w := newWorld(t)
	for range 8 {
		w.moved("a", "b", 1000)
	}
	idle := reading(4096, 0, 0)
	w.near("the time", w.estimate(idle).GetDuration().AsDuration().Seconds(), 5.3)
	tested := w.estimate(idle, func(m *forecast.Move) { m.Probed = 100 * mebibyte })
	w.near("the time after a test of the link", tested.GetDuration().AsDuration().Seconds(), 42.2)

	w.moved("a", "b", 100)
	w.rateIs(100, "1 move")
	if low := w.estimate(idle).GetDurationRange().GetLow().AsDuration().Seconds(); low > 6 {
		t.Errorf("one slow move may be chance, yet the range begins at %.1f s", low)
	}
	w.moved("a", "b", 100)
	if low := w.estimate(idle).GetDurationRange().GetLow().AsDuration().Seconds(); low < 15 {
		t.Errorf("after two slow moves the range begins at %.1f s", low)
	}
	faster := w.estimate(idle, func(m *forecast.Move) { m.Probed = 170 * mebibyte })
	w.near("the rate after a test finds the link faster", float64(faster.GetBytesPerSecond())/mebibyte, 170)
}

func TestACanaryTeachesTheLinkOnlyIfItSentEnough(t *testing.T) {
	w := newWorld(t)
	figures := &droverv1.CanaryFigures{Setup: seconds(3), Copying: seconds(2.2), SentBytes: 3 * mebibyte, Downtime: seconds(0.02)}
	w.past = append(w.past, &droverv1.Rehearsal{
		Metadata: &droverv1.ObjectMeta{Name: "r"}, Spec: &droverv1.RehearsalSpec{Source: "a", Target: "b"},
		Status: &droverv1.RehearsalStatus{Canary: figures, EndTime: timestamppb.New(w.now)},
	})
	w.rateIs(112, "assumed")
	figures.SentBytes = 48 * mebibyte
	w.rateIs(24, "1 canary")
	w.near("the time", w.estimate(reading(240, 0, 0)).GetDuration().AsDuration().Seconds(), 3.3+0.2+10+1.5)
	pause := func() float64 { return w.estimate(reading(240, 0, 0)).GetDowntime().AsDuration().Seconds() }
	short := pause()
	figures.Downtime = seconds(0.3)
	w.near("what a canary with a long last copy adds to the pause", pause()-short, 0.02)
}

func TestTheGuestDecidesHowTheCopyingEnds(t *testing.T) {
	w := newWorld(t)
	w.moved("a", "b", 100)
	for _, c := range []struct {
		name     string
		guest    *droverv1.Reading
		settings string
		want     droverv1.Ending
	}{
		{"a few pages written very fast", reading(1000, 5000, 4), "{}", forecast.Converges},
		{"many pages written slowly", reading(1000, 30, 1000), "{}", forecast.Converges},
		{"many written fast", reading(1000, 200, 500), "{}", forecast.Stuck},
		{"the same, throttled", reading(1000, 200, 500), "{allowThrottling: true}", forecast.Throttled},
		{"the same, with post-copy", reading(1000, 200, 500), "{allowPostCopy: true}", forecast.PostCopy},
		{"a limit that the guest outruns", reading(1000, 30, 1000), "{bandwidth: 20Mi}", forecast.Stuck},
		{"too little time", reading(1000, 0, 0), "{completionTimeout: 5s}", forecast.Late},
		{"too little time, with post-copy", reading(1000, 0, 0), "{completionTimeout: 5s, allowPostCopy: true}", forecast.PostCopy},
	} {
		e := w.estimate(c.guest, with(c.settings))
		givenUp := c.want == forecast.Stuck || c.want == forecast.Late
		if e.GetEnding() != c.want || (e.GetDuration() == nil) != givenUp || (e.GetDowntime() == nil) != givenUp {
			t.Errorf("%s: want %s, got %v", c.name, c.want, e)
		}
	}
}

func TestOnlyWhatIsInUseIsSent(t *testing.T) {
	w := newWorld(t)
	w.moved("a", "b", 100)
	r := reading(500, 0, 0)
	r.DiskBytes = map[string]uint64{"local": 300 * mebibyte}
	disk := func(m *forecast.Move) {
		m.Copied, m.DiskSize = []*droverv1.Pool{{Name: "local", Size: "1Gi"}}, 10*quantity.GiB
	}
	e := w.estimate(r, disk)
	w.near("what is sent", float64(e.GetSentBytes())/mebibyte, 800)
	if e.GetBytes() != 5<<30 || e.GetUnknown() != nil {
		t.Errorf("bytes must still be the sizes on record, and nothing is unknown: %v", e)
	}
	limited := w.estimate(r, disk, with("{bandwidth: 50Mi}"))
	w.near("the time under a limit, which holes count against", limited.GetDuration().AsDuration().Seconds(), 10240/50+10+3)
}

func width(e *droverv1.Estimate) float64 {
	return e.GetDurationRange().GetHigh().AsDuration().Seconds() / e.GetDurationRange().GetLow().AsDuration().Seconds()
}

func TestRangesFollowPastErrorsAndWhatIsUnknown(t *testing.T) {
	after := func(miss float64) *world {
		w := newWorld(t)
		for i := range 20 {
			w.moved("a", "b", 100).Estimate = &droverv1.Estimate{Duration: seconds(42.2 * math.Pow(miss, float64(i%2*2-1)))}
		}
		return w
	}
	idle := reading(4096, 0, 0)
	exact, erratic := width(after(1.01).estimate(idle)), width(after(1.4).estimate(idle))
	if exact > 1.5 || erratic < 1.4*1.4 {
		t.Errorf("the ranges span factors of %.2f after good forecasts, and %.2f after bad ones", exact, erratic)
	}
	olderAgent := after(1.01).estimate(&droverv1.Reading{Written: []*droverv1.Written{{Within: seconds(1)}}})
	if width(olderAgent) < 3*exact || !slices.Equal(olderAgent.GetUnknown(), []string{"the memory in use"}) {
		t.Errorf("with only a dirty rate, the forecast is %v", olderAgent)
	}
}

func TestAGuestThatWasNotReadIsAsInItsLastMove(t *testing.T) {
	w := newWorld(t)
	w.moved("b", "a", 100).Estimate = &droverv1.Estimate{Reading: reading(1000, 0, 0)}
	last := w.past[0].(*droverv1.Migration)
	last.Spec.Vm, last.Status.VmUid = "db", "db"
	w.near("what is sent", float64(w.estimate(nil).GetSentBytes())/mebibyte, 1000)
	w.vm.Status.StartTime = timestamppb.New(w.now.Add(time.Second))
	w.near("what is sent after another boot", float64(w.estimate(nil).GetSentBytes())/mebibyte, 4096)
}

func TestStreamsAndCompressionFollowTheLinkAndTheCPUs(t *testing.T) {
	for _, c := range []struct {
		rate                    float64
		cpus, libvirt, settings string
		want                    string
	}{
		{0, "32", "11.3.0", "{}", "2 NONE"},
		{0, "32", "11.3.0", "{bandwidth: 50Mi}", "2 ZSTD"},
		{110, "32", "9.0.0", "{}", "2 NONE"},
		{110, "32", "11.3.0", "{}", "2 ZSTD"},
		{280, "32", "11.3.0", "{}", "3 ZSTD"},
		{280, "4", "11.3.0", "{}", "2 NONE"},
		{110, "32", "11.3.0", "{compression: none}", "2 NONE"},
		{110, "32", "11.3.0", "{parallelConnections: 1}", "1 NONE"},
		{110, "32", "11.3.0", "{allowPostCopy: true}", "1 NONE"},
		{1100, "32", "11.3.0", "{}", "4 NONE"},
		{1100, "6", "11.3.0", "{}", "3 NONE"},
		{1100, "32", "11.3.0", "{parallelConnections: 6}", "6 NONE"},
		{1100, "32", "9.0.0", "{compression: zstd}", "4 NONE warned"},
		{5000, "64", "11.3.0", "{}", "8 NONE"},
	} {
		w := newWorld(t)
		w.hosts["a"].LibvirtVersion, w.hosts["b"].LibvirtVersion, w.hosts["b"].Capacity.Cpu = "11.3.0", c.libvirt, c.cpus
		if c.rate > 0 {
			w.moved("a", "b", c.rate)
		}
		if got := w.tuned(c.settings); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func (w *world) tuned(settings string) string {
	m := w.move("a", "b")
	with(settings)(&m)
	report := w.history().Tune(m)
	choice := fmt.Sprint(m.Settings.GetParallelConnections(), " ", strings.TrimPrefix(m.Settings.GetCompression().String(), "COMPRESSION_"))
	if strings.Contains(report.Warning("b"), "memory is not compressed") {
		return choice + " warned"
	}
	return choice
}

func TestZstdIsNotChosenForAnOlderAgentOrAfterItHasFailed(t *testing.T) {
	w := newWorld(t)
	w.hosts["a"].LibvirtVersion, w.hosts["b"].LibvirtVersion = "11.3.0", "11.3.0"
	w.moved("a", "b", 110)
	w.hosts["b"].AgentVersion = "the first release"
	older := w.tuned("{}")
	w.hosts["b"].AgentVersion = ""
	failure := w.moved("a", "b", 110)
	failure.Phase, failure.Settings.Compression = droverv1.MigrationPhase_MIGRATION_PHASE_FAILED, forecast.Zstd
	failure.Progress, failure.Message = nil, "its pool is full"
	givenUp := w.tuned("{}")
	failure.Message = "Parameter 'multifd-compression' does not accept value 'zstd'"
	if failed := w.tuned("{}"); older != "2 NONE" || givenUp != "2 ZSTD" || failed != "2 NONE" {
		t.Errorf("got %s for an older agent, %s after another failure, and %s after one of zstd", older, givenUp, failed)
	}
}

func TestALongestPauseIsKeptOrRefused(t *testing.T) {
	w := newWorld(t)
	w.moved("a", "b", 100) // its pause was 90 ms
	objection := func(bears float64, r *droverv1.Reading, asked *droverv1.MigrationSettings) string {
		w.vm.Spec.MaxPause, w.vm.Status.Reading = seconds(bears), r
		s := w.state()
		return forecast.Learn(s).JudgePauses(s, s.VM("db"), asked).Objection(s.Host("b"))
	}
	busy := reading(1000, 500, 60)
	for want, got := range map[string]string{
		"the hand-over alone can pause the guest for 135ms, and it bears 50ms": objection(0.05, nil, nil),
		"writes to 60 MiB in a second, so at 100 MiB/s it would be paused for": objection(0.3, busy, nil),
		"ask for at most 165ms": objection(0.3, nil, &droverv1.MigrationSettings{MaxDowntime: seconds(0.5)}),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	for name, got := range map[string]string{
		"an idle guest":                      objection(0.3, reading(1000, 0, 0), nil),
		"post-copy":                          objection(0.3, busy, &droverv1.MigrationSettings{AllowPostCopy: new(true)}),
		"throttling":                         objection(0.3, busy, &droverv1.MigrationSettings{AllowThrottling: new(true)}),
		"a pause above the cluster's 500 ms": objection(1, busy, nil),
	} {
		if got != "" {
			t.Errorf("%s is refused: %s", name, got)
		}
	}
	w.vm.Spec.MaxPause = seconds(0.3)
	m := w.move("a", "b")
	w.history().Tune(m)
	w.near("the allowed downtime", m.Settings.GetMaxDowntime().AsDuration().Seconds(), 0.165)
}

func TestAPlanKeepsToTheLimitsAndSharesLinks(t *testing.T) {
	total := func(job forecast.Job, routes ...string) float64 {
		w := newWorld(t)
		w.moved("a", "b", 400)
		plan := new(droverv1.Plan)
		for _, route := range routes {
			plan.Steps = append(plan.Steps, &droverv1.Step{Vm: "db", Action: droverv1.Action_ACTION_MIGRATE, Source: route[:1], Target: route[1:]})
		}
		w.history().TimePlan(w.state(), plan, job, forecast.Readings{"db": reading(4096, 0, 0)})
		likely, expected := plan.GetDuration().AsDuration(), plan.GetDurationRange()
		if expected.GetLow().AsDuration() >= likely || expected.GetHigh().AsDuration() <= likely {
			t.Errorf("%v: the range of %s is %v", routes, likely, expected)
		}
		return likely.Seconds()
	}
	const fixed, sending = 1.24, 10.24
	for name, c := range map[string][2]float64{
		"one move":                         {total(forecast.Drain, "ab"), fixed + sending},
		"two drains on links of their own": {total(forecast.Drain, "ab", "cd"), fixed + sending},
		"two drains to one host":           {total(forecast.Drain, "ab", "cb"), fixed + 2*sending},
		"a job's first guest goes alone":   {total(forecast.Rebalance, "ab", "cd"), 2*(fixed+sending) + 2},
		"the next two share their link":    {total(forecast.Drain, "ab", "ac", "ad"), 2*fixed + 3*sending + 2},
		"and a fourth waits for the limit": {total(forecast.Drain, "ab", "ac", "ad", "ab"), 3*fixed + 4*sending + 2},
	} {
		if math.Abs(c[0]-c[1]) > 0.3 {
			t.Errorf("%s: got %.2f s, want %.2f s", name, c[0], c[1])
		}
	}
}

// BenchmarkLearn is what the first migration after another's end adds to the leader's turn, with a full history.
func BenchmarkLearn(b *testing.B) {
	w := newWorld(b)
	for i := range 1000 {
		w.moved(string(rune('a'+i%4)), string(rune('a'+(i+1)%4)), float64(100+i%7))
	}
	s, m := w.state(), w.move("a", "b")
	for b.Loop() {
		forecast.Learn(s).Estimate(m)
	}
}
