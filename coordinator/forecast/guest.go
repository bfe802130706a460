package forecast

import (
	"cmp"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Move is a migration to forecast.
type Move struct {
	VM             *droverv1.VirtualMachine
	Source, Target *state.Host
	// Memory is the guest's size, and 0 for a VM that is stopped.
	Memory quantity.Bytes
	// Copied has the pools whose disks are copied, each with their size at the VM's last boot.
	Copied []*droverv1.Pool
	// DiskSize is what those disks can hold.
	DiskSize quantity.Bytes
	Settings *droverv1.MigrationSettings
	// Reading and Probed are what has just been measured of the guest and the link, if anything.
	Reading *droverv1.Reading
	Probed  uint64

	overrides hazard.Overrides
}

// NewMove returns a move of which nothing has been measured.
func NewMove(s *state.State, vm *droverv1.VirtualMachine, source, target string, copied []*droverv1.Pool) Move {
	m := Move{VM: vm, Source: s.Host(source), Target: s.Host(target), Copied: copied, overrides: s.Hazards()}
	if vm.GetStatus().GetHost() != "" {
		m.Memory, _ = quantity.ParseBytes(s.Hardware(vm).GetMemory())
	}
	for _, disk := range s.Hardware(vm).GetDisks() {
		for _, pool := range copied {
			if pool.GetName() == disk.GetPool() {
				size, _ := quantity.ParseBytes(cmp.Or(disk.GetSize(), state.Setting[*droverv1.Image](s, disk.GetImage()).GetSpec().GetSize()))
				m.DiskSize += size
			}
		}
	}
	return m
}

func (m Move) route() route { return route{m.Source.Name, m.Target.Name} }

// onRecord returns the size of the disks to copy, as they were when the guest booted.
func (m Move) onRecord() (bytes quantity.Bytes) {
	for _, pool := range m.Copied {
		size, _ := quantity.ParseBytes(pool.GetSize())
		bytes += size
	}
	return bytes
}

func allocatedIn(reading *droverv1.Reading, copied []*droverv1.Pool) (bytes float64, known bool) {
	for _, pool := range copied {
		allocated, measured := reading.GetDiskBytes()[pool.GetName()]
		if !measured {
			return 0, false
		}
		bytes += float64(allocated)
	}
	return bytes, true
}

// guest is what a migration has to carry.
type guest struct {
	memory, used float64
	// disks is their size, and allocated the part of that which is not holes.
	disks, allocated float64
	written          []point
	// pace is a factor on how fast it writes.
	pace float64

	// reading is what the figures come from, or nil. fresh is set if it has just been taken.
	reading                           *droverv1.Reading
	fresh                             bool
	usedKnown, writesKnown, diskKnown bool
}

// point is how much a guest writes to in some time.
type point struct{ time, bytes float64 }

// guestOf goes by a fresh reading, else by the one that the VM keeps, else by its last move since it booted.
func (h *History) guestOf(m Move) guest {
	last := h.lastOf[m.VM.GetMetadata().GetUid()]
	if last == nil || last.migration.GetSpec().GetVm() != m.VM.GetMetadata().GetName() ||
		last.end < secondsOf(m.VM.GetStatus().GetStartTime()) {
		last = new(sample)
	}
	before := last.migration.GetStatus()
	g := guest{memory: float64(m.Memory), pace: 1, fresh: m.Reading != nil}
	g.reading = cmp.Or(m.Reading, m.VM.GetStatus().GetReading(), before.GetEstimate().GetReading())

	g.used = g.memory
	if g.reading != nil && g.reading.UsedBytes != nil {
		g.used, g.usedKnown = min(float64(g.reading.GetUsedBytes()), g.memory), true
	} else if before != nil && before.GetSettings().GetCompression() != Zstd {
		g.used, g.usedKnown, g.fresh = min(float64(before.GetProgress().GetSentBytes()), g.memory), true, false
	}
	g.written = pointsOf(g.reading)
	if rate := before.GetProgress().GetDirtyBytesPerSecond(); g.written == nil && rate > 0 {
		g.written, g.fresh = []point{{1, float64(rate)}}, false
	}
	g.writesKnown = g.written != nil || m.Memory == 0
	g.usedKnown = g.usedKnown || m.Memory == 0

	g.allocated, g.diskKnown = allocatedIn(g.reading, m.Copied)
	if !g.diskKnown {
		g.allocated = float64(m.onRecord())
	}
	g.disks = max(float64(m.DiskSize), g.allocated)
	return g
}

func pointsOf(reading *droverv1.Reading) (points []point) {
	for _, look := range reading.GetWritten() {
		if time := look.GetWithin().AsDuration().Seconds(); time > 0 && (points == nil || time > points[len(points)-1].time) {
			points = append(points, point{time, float64(look.GetBytes())})
		}
	}
	return points
}

// writes returns how much of its memory the guest writes to in some time.
func (g *guest) writes(time float64) float64 {
	time *= g.pace
	var from point
	var slope, earlierSlope float64
	for _, to := range g.written {
		earlierSlope, slope = slope, max(to.bytes-from.bytes, 0)/(to.time-from.time)
		if time <= to.time {
			return from.bytes + slope*(time-from.time)
		}
		from = to
	}
	// Beyond the last look, a guest that was finding fewer and fewer new pages is taken to go on slowing down.
	if slope < earlierSlope {
		slope *= slope / earlierSlope
	}
	return min(from.bytes+slope*(time-from.time), max(g.used, from.bytes))
}
