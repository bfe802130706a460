package forecast

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// clientTime is what the command adds to the time that a Migration records: starting, connecting and hearing of the end.
const clientTime = 0.04

// outlook is what a forecast of one move is made from.
type outlook struct {
	guest    guest
	link     *link
	settings *droverv1.MigrationSettings
	// shrunk is what compression leaves of a byte.
	shrunk float64
}

func (h *History) outlookOf(m Move) outlook {
	o := outlook{guest: h.guestOf(m), link: h.linkOf(m.route()), settings: m.Settings, shrunk: h.shrinkageOf(m.VM)}
	if m.Probed > 0 {
		o.link = o.link.tested(float64(m.Probed))
	}
	return o
}

func (o outlook) play() course { return play(&o.guest, o.link, o.settings, o.shrunk) }

// total returns a move's time as its user sees it.
func (o outlook) total(c course) float64 {
	if o.guest.memory == 0 {
		return clientTime + canarySetup + c.copying // no QEMU is started
	}
	return clientTime + o.link.setup + c.copying
}

// Estimate forecasts a move, whose settings are complete.
func (h *History) Estimate(m Move) *droverv1.Estimate {
	o := h.outlookOf(m)
	c := o.play()
	e := &droverv1.Estimate{
		Bytes: uint64(m.Memory + m.onRecord()), BytesPerSecond: uint64(max(o.link.rate, 1)), Basis: o.link.basis, Ending: c.ending,
		SentBytes: uint64(c.sent), Reading: m.Reading, ProbedBytesPerSecond: m.Probed, Unknown: o.unknown(),
	}
	if limit := limitOf(m.Settings); limit > 0 && limit < o.link.rate {
		e.BytesPerSecond, e.Basis = uint64(limit), "the limit on bandwidth"
	}
	if m.Reading.GetWritten() != nil {
		e.DirtyBytesPerSecond = new(uint64(o.guest.writes(1)))
	}
	unaided := o
	unaided.settings = &droverv1.MigrationSettings{
		Bandwidth: m.Settings.GetBandwidth(), MaxDowntime: m.Settings.GetMaxDowntime(),
		ParallelConnections: new(m.Settings.GetParallelConnections()), Compression: m.Settings.GetCompression(),
	}
	e.Converges = c.ending == Converges || unaided.play().finishes()
	if !c.finishes() {
		return e
	}
	total, pause := h.rangesOf(o, c, m.Probed > 0)
	e.Duration, e.DurationRange = duration(o.total(c)), total.proto()
	if m.Memory > 0 {
		e.Downtime, e.DowntimeRange = duration(c.pause), pause.proto()
	}
	return e
}

// unknown names what a forecast has had to do without.
func (o outlook) unknown() (facts []string) {
	for _, fact := range []struct {
		known bool
		name  string
	}{
		{!o.link.assumed, "the speed of the link"},
		{o.guest.usedKnown, "the memory in use"},
		{o.guest.writesKnown, "how fast the guest writes"},
		{o.guest.diskKnown, "how full its disks are"},
	} {
		if !fact.known {
			facts = append(facts, fact.name)
		}
	}
	return facts
}

// duration keeps three digits, and none below a millisecond.
func duration(seconds float64) *durationpb.Duration {
	const longest = 1e9 // a time.Duration holds no more
	d, unit := time.Duration(min(seconds, longest)*float64(time.Second)), time.Millisecond
	for d >= 1000*unit && unit < time.Second {
		unit *= 10
	}
	return durationpb.New(d.Round(unit))
}
