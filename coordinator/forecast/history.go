package forecast

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// In this package, times are in seconds, sizes in bytes and rates in bytes a second, all as float64.
const mebibyte = 1 << 20

// neighbours is how many moves before and after one are searched for those that ran beside it.
const neighbours = 8

// History is what a state's past moves have shown. It caches what it works out, so only one goroutine may use it at a time.
type History struct {
	// moves and canaries are newest first, and so is each list of theirs.
	moves, canaries samples
	// lastOf has each VM's last move, by its UID.
	lastOf map[string]*sample
	// zstdFailed has the hosts whose last compressed migration failed of zstd, as with a QEMU built without it.
	zstdFailed map[string]bool

	costs   map[string]costs
	links   map[route]*link
	spreads map[knowledge]spread
}

type route struct{ source, target string }

// samples is a list, and its parts by host.
type samples struct {
	all      []*sample
	from, to map[string][]*sample
}

// sample is a move or a canary that succeeded.
type sample struct {
	route
	// migration is nil for a canary.
	migration *droverv1.Migration
	// end is in seconds since 1970.
	end float64
	// setup is all of its time but the copying, which lasts until the guest runs on the target.
	setup, copying, pause float64
	// sent crossed the link. empty is the memory that was only looked at.
	sent, empty float64
	// disks is the size of the disks that were copied, holes included.
	disks float64
	// limit and probed are 0 if it had none.
	limit, probed float64
	// sharing is how many moves had the link, on average.
	sharing float64
}

// Learn reads the history of a state.
func Learn(s *state.State) *History {
	h := &History{
		lastOf: map[string]*sample{}, zstdFailed: map[string]bool{},
		costs: map[string]costs{}, links: map[route]*link{}, spreads: map[knowledge]spread{},
	}
	past, count := s.History()
	moves := make([]sample, 0, count)
	for m := range past {
		status := m.GetStatus()
		if status.GetSettings().GetCompression() == Zstd && status.GetAbort() == droverv1.AbortReason_ABORT_REASON_UNSPECIFIED {
			failed := !succeeded(m) && strings.Contains(status.GetMessage(), "zstd")
			h.zstdFailed[status.GetSource()], h.zstdFailed[status.GetTarget()] = failed, failed
		}
		// The figures of a post-copy end at the switch, and a stopped VM's disks go through the agents and not through QEMU.
		if succeeded(m) && !status.GetPostCopy() && !status.GetCold() && status.GetProgress().GetElapsed().AsDuration() > 0 {
			moves = append(moves, sampleOf(m))
		}
	}
	var canaries []sample
	for r := range state.All[*droverv1.Rehearsal](s) {
		if figures := r.GetStatus().GetCanary(); figures.GetCopying().AsDuration() > 0 {
			canaries = append(canaries, sample{
				route: route{r.GetSpec().GetSource(), r.GetSpec().GetTarget()}, end: secondsOf(r.GetStatus().GetEndTime()),
				setup: figures.GetSetup().AsDuration().Seconds(), copying: figures.GetCopying().AsDuration().Seconds(),
				pause: figures.GetDowntime().AsDuration().Seconds(), sent: float64(figures.GetSentBytes()),
				limit: limitOf(r.GetStatus().GetSettings()),
			})
		}
	}
	h.moves, h.canaries = arrange(moves), arrange(canaries)
	for _, move := range slices.Backward(h.moves.all) {
		h.lastOf[move.migration.GetStatus().GetVmUid()] = move
	}
	return h
}

// Alters reports whether a change may alter what Learn finds.
func Alters(change state.Change) bool {
	switch after := change.After.(type) {
	case *droverv1.Migration:
		return after.GetStatus().GetEndTime() != nil
	case *droverv1.Rehearsal:
		return after.GetStatus().GetCanary() != nil
	default:
		return change.Kind == state.KindMigration || change.Kind == state.KindRehearsal
	}
}

func succeeded(m *droverv1.Migration) bool {
	return m.GetStatus().GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED
}

func limitOf(settings *droverv1.MigrationSettings) float64 {
	if settings.GetBandwidth() == "" {
		return 0
	}
	limit, _ := quantity.ParseBytes(settings.GetBandwidth())
	return float64(limit)
}

func secondsOf(t *timestamppb.Timestamp) float64 {
	return float64(t.GetSeconds()) + float64(t.GetNanos())/1e9
}

func newestFirst(a, b *sample) int { return cmp.Compare(b.end, a.end) }

// recorded returns the time from a migration's creation to its end.
func recorded(m *droverv1.Migration) float64 {
	return secondsOf(m.GetStatus().GetEndTime()) - secondsOf(m.GetMetadata().GetCreationTimestamp())
}

func sampleOf(m *droverv1.Migration) sample {
	status, progress := m.GetStatus(), m.GetStatus().GetProgress()
	reading, memory := status.GetEstimate().GetReading(), float64(progress.GetSentBytes())
	s := sample{
		route: route{status.GetSource(), status.GetTarget()}, migration: m, end: secondsOf(status.GetEndTime()),
		copying: progress.GetElapsed().AsDuration().Seconds(), pause: status.GetDowntime().AsDuration().Seconds(),
		disks: float64(progress.GetDiskTotalBytes()), limit: limitOf(status.GetSettings()),
		probed: float64(status.GetEstimate().GetProbedBytesPerSecond()),
	}
	s.setup = max(recorded(m)-s.copying, 0)
	s.empty = max(float64(progress.GetTotalBytes())-cmp.Or(float64(reading.GetUsedBytes()), memory), 0)
	s.sent = memory
	// QEMU counts the holes of a disk as sent.
	if allocated, known := allocatedIn(reading, status.GetCopiedPools()); known {
		s.sent += allocated
	} else {
		s.sent += float64(progress.GetDiskSentBytes())
	}
	return s
}

func arrange(list []sample) samples {
	arranged := samples{all: make([]*sample, len(list)), from: map[string][]*sample{}, to: map[string][]*sample{}}
	for i := range list {
		arranged.all[len(list)-1-i] = &list[i]
	}
	slices.SortStableFunc(arranged.all, newestFirst)
	for i, s := range arranged.all {
		arranged.from[s.source] = append(arranged.from[s.source], s)
		arranged.to[s.target] = append(arranged.to[s.target], s)
		var out, in float64
		for _, other := range arranged.all[max(i-neighbours, 0):min(i+neighbours+1, len(list))] {
			overlap := s.overlap(other)
			if overlap > 0 && other.source == s.source {
				out += overlap
			}
			if overlap > 0 && other.target == s.target {
				in += overlap
			}
		}
		s.sharing = max(out, in, 1)
	}
	return arranged
}

// overlap returns the part of a sample's copying during which another's went on too.
func (s *sample) overlap(other *sample) float64 {
	later := other.end - s.end
	return max(min(0, later)-max(-s.copying, later-other.copying), 0) / s.copying
}

// nearness is how much a sample has to do with a route. Less is nearer.
type nearness int

const (
	samePair nearness = iota
	sameHost
	anyHost
)

// lookBack is how many samples of each nearness are looked at.
const lookBack = 24

// near returns the newest samples of one nearness. A link is taken to be as fast both ways.
func (list samples) near(r route, n nearness) []*sample {
	if n == anyHost {
		return list.all[:min(len(list.all), lookBack)]
	}
	var found []*sample
	collect := func(candidates []*sample, wanted func(*sample) bool) {
		before := len(found)
		for _, s := range candidates {
			if len(found)-before == lookBack {
				break
			} else if wanted(s) {
				found = append(found, s)
			}
		}
	}
	if n == samePair {
		collect(list.to[r.target], func(s *sample) bool { return s.source == r.source })
		collect(list.from[r.target], func(s *sample) bool { return s.target == r.source })
	} else {
		collect(list.from[r.source], func(*sample) bool { return true })
		collect(list.to[r.target], func(s *sample) bool { return s.source != r.source })
	}
	slices.SortStableFunc(found, newestFirst)
	return found[:min(len(found), lookBack)]
}

func (list samples) has(host string) bool { return list.from[host] != nil || list.to[host] != nil }

// median returns 0 for no values. It reorders them.
func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}
