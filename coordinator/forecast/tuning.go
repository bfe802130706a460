package forecast

import (
	"cmp"
	"math"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The kinds of compression, by shorter names.
const (
	Uncompressed = droverv1.Compression_COMPRESSION_NONE
	Zstd         = droverv1.Compression_COMPRESSION_ZSTD
)

const (
	// defaultStall is KubeVirt's, and defaultDowntime is Nova's.
	defaultStall    = 150 * time.Second
	defaultDowntime = 500 * time.Millisecond

	// streamRate and zstdRate are what one connection, and so one CPU, is taken to encrypt and to compress. Both are on the low side.
	streamRate = 400 * mebibyte
	zstdRate   = 200 * mebibyte
	// usualShrinkage is what zstd is taken to leave of a guest's memory, until a move has shown it.
	usualShrinkage = 0.6

	mostStreams = 8
)

// Settings completes the settings that were asked for from the cluster's and the defaults. It leaves to Tune what depends on the hosts,
// which includes the downtime of a VM with a longest pause, and it leaves out the default of the completion timeout.
func Settings(s *state.State, vm *droverv1.VirtualMachine, asked *droverv1.MigrationSettings) *droverv1.MigrationSettings {
	settings := &droverv1.MigrationSettings{AllowThrottling: new(false), AllowPostCopy: new(false)}
	cluster := s.Config().GetSpec().GetMigration()
	proto.Merge(settings, cluster)
	proto.Merge(settings, asked)
	// Merge would mix the seconds of one duration with the nanoseconds of another.
	settings.StallTimeout = cmp.Or(asked.GetStallTimeout(), cluster.GetStallTimeout(), durationpb.New(defaultStall))
	settings.CompletionTimeout = cmp.Or(asked.GetCompletionTimeout(), cluster.GetCompletionTimeout())
	settings.MaxDowntime = asked.GetMaxDowntime()
	if !LimitsPause(vm) {
		settings.MaxDowntime = cmp.Or(settings.GetMaxDowntime(), cluster.GetMaxDowntime(), durationpb.New(defaultDowntime))
	}
	return settings
}

// Tune chooses what a live move's settings leave open: the connections, the compression, and the downtime that keeps to the VM's longest
// pause. It takes out what the hosts cannot use, and reports that.
func (h *History) Tune(m Move) hazard.Report {
	hazards := hazard.Move{Live: true, Memory: m.Memory, Source: m.Source.Facts(), Target: m.Target.Facts(), Overrides: m.overrides}
	settings, l := m.Settings, h.linkOf(m.route())
	chooseStreams, chooseCompression := settings.ParallelConnections == nil, settings.GetCompression() == 0
	report := hazards.Tune(settings)
	chooseStreams = chooseStreams && settings.GetParallelConnections() > 1
	chooseCompression = chooseCompression && hazards.CanCompress(settings) && !h.zstdFailed[m.Source.Name] && !h.zstdFailed[m.Target.Name]
	if LimitsPause(m.VM) && settings.GetMaxDowntime() == nil {
		settings.MaxDowntime = durationpb.New(max(downtimeFor(m.VM, l), leastDowntime))
	}

	most := settings.GetParallelConnections()
	if chooseStreams {
		// Half of the smaller host's CPUs are left to its guests.
		most = int32(min(max(int64(min(m.Source.Capacity.CPU, m.Target.Capacity.CPU))/2000, hazard.DefaultConnections), mostStreams))
	}
	rate := min(l.rate, cmp.Or(limitOf(settings), l.rate))
	use := func(compression droverv1.Compression) {
		settings.Compression = compression
		busy := rate / streamRate
		if compression == Zstd {
			busy = rate / h.shrinkageOf(m.VM) / zstdRate
		}
		if chooseStreams {
			// One more than are kept busy, so that the next move finds out whether the link has more to give.
			settings.ParallelConnections = new(int32(min(max(math.Floor(busy+0.5)+1, hazard.DefaultConnections), float64(most))))
		}
	}
	use(cmp.Or(settings.GetCompression(), Uncompressed))
	if !chooseCompression {
		return report
	}
	// The link is the limit if it is known to carry less than half of what the CPUs can compress.
	linkIsLimit := (!l.assumed || rate < l.rate) && 2*rate <= float64(most)*zstdRate
	if linkIsLimit || LimitsPause(m.VM) && rate < float64(most)*zstdRate && h.outlookOf(m).play().ending != Converges {
		use(Zstd)
	}
	return report
}

// shrinkageOf returns what compression left of a VM's memory in its last move, if that shows it.
func (h *History) shrinkageOf(vm *droverv1.VirtualMachine) float64 {
	last := h.lastOf[vm.GetMetadata().GetUid()]
	if last == nil {
		return usualShrinkage
	}
	status := last.migration.GetStatus()
	used := float64(status.GetEstimate().GetReading().GetUsedBytes())
	if status.GetSettings().GetCompression() != Zstd || used == 0 {
		return usualShrinkage
	}
	return min(max(float64(status.GetProgress().GetSentBytes())/used, 0.05), 1)
}
