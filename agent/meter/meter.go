// Package meter measures what a host and its guests use.
//
// It turns counters into a sample for the leader every ten seconds, and keeps the counters themselves for Prometheus. A guest that
// cannot be read is left out, and delays the others by a few seconds at most.
package meter

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	interval = 10 * time.Second
	// firstInterval follows a reading that had none before it, so that a new guest soon has figures.
	firstInterval = 2 * time.Second
	guestTimeout  = 3 * time.Second
	guestsAtOnce  = 4
)

// Source is the part of a hypervisor that a Meter reads.
type Source interface {
	GuestCounters(ctx context.Context, uuid string) (hypervisor.GuestCounters, error)
	HostCounters() (hypervisor.HostCounters, error)
}

// Meter measures one host. It is safe for concurrent use.
type Meter struct {
	Source Source
	// Guests returns the name of each VM that runs on the host, by its UID.
	Guests func() map[string]string
	Logger hclog.Logger

	mu sync.Mutex
	// latest and sample are replaced, never changed.
	latest reading
	sample *nodev1.LoadSample
}

// reading is the counters of a host and of its guests, by UID. The zero value is no reading.
type reading struct {
	time   time.Time
	host   hypervisor.HostCounters
	guests map[string]guestReading
}

type guestReading struct {
	hypervisor.GuestCounters
	name string
	time time.Time
	// disksTime is when Disks was read, which may have been for an earlier reading.
	disksTime time.Time
}

// Sample returns the latest, or nil. It returns the same pointer until there is a newer one.
func (m *Meter) Sample() *nodev1.LoadSample {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sample
}

// Run measures until ctx ends.
func (m *Meter) Run(ctx context.Context) {
	var before reading
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		now, err := m.read(ctx, before)
		if err != nil {
			m.Logger.Warn("cannot measure the host's load", "error", err)
			pause = 10 * interval
			continue
		}
		sample := now.since(before)
		m.mu.Lock()
		m.latest, m.sample = now, sample
		m.mu.Unlock()
		before, pause = now, interval
		if sample == nil || len(sample.GetGuests()) < len(now.guests) {
			pause = firstInterval
		}
	}
}

func (m *Meter) read(ctx context.Context, before reading) (now reading, err error) {
	now.guests = map[string]guestReading{}
	var mu sync.Mutex
	var readers errgroup.Group
	readers.SetLimit(guestsAtOnce)
	for uid, name := range m.Guests() {
		readers.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, guestTimeout)
			defer cancel()
			counters, err := m.Source.GuestCounters(ctx, uid)
			if err != nil {
				m.Logger.Debug("cannot measure a guest", "vm", name, "error", err)
				return nil
			}
			guest := guestReading{GuestCounters: counters, name: name, time: time.Now(), disksTime: time.Now()}
			if last := before.guests[uid]; counters.Disks == nil && last.Process == counters.Process {
				guest.Disks, guest.disksTime = last.Disks, last.disksTime
			}
			mu.Lock()
			defer mu.Unlock()
			now.guests[uid] = guest
			return nil
		})
	}
	_ = readers.Wait() // none fails
	now.time = time.Now()
	now.host, err = m.Source.HostCounters()
	return now, err
}

// since returns nil if there is no earlier reading.
func (r reading) since(before reading) *nodev1.LoadSample {
	if before.time.IsZero() {
		return nil
	}
	elapsed := r.time.Sub(before.time)
	sample := &nodev1.LoadSample{
		Milliseconds: uint32(elapsed.Milliseconds()), Cpu: milliCPU(before.host.CPU, r.host.CPU, elapsed),
		Memory: r.host.Memory, Pressure: r.host.Pressure,
	}
	for uid, guest := range r.guests {
		if last, known := before.guests[uid]; known && last.Process == guest.Process {
			sample.Guests = append(sample.Guests, guest.since(last, uid))
		}
	}
	return sample
}

func (g guestReading) since(last guestReading, uid string) *nodev1.GuestLoad {
	elapsed := g.time.Sub(last.time)
	load := &nodev1.GuestLoad{
		Uid: uid, Cpu: milliCPU(last.CPU, g.CPU, elapsed), CpuWait: milliCPU(last.CPUWait, g.CPUWait, elapsed),
		Memory: g.Memory, Swapped: g.Swapped,
	}
	traffic := &droverv1.Traffic{
		NetworkIn: perSecond(last.NetworkIn, g.NetworkIn, elapsed), NetworkOut: perSecond(last.NetworkOut, g.NetworkOut, elapsed),
	}
	if elapsed := g.disksTime.Sub(last.disksTime); last.Disks != nil {
		traffic.DiskRead = perSecond(last.Disks.Read, g.Disks.Read, elapsed)
		traffic.DiskWrite = perSecond(last.Disks.Written, g.Disks.Written, elapsed)
	}
	if traffic.GetNetworkIn()|traffic.GetNetworkOut()|traffic.GetDiskRead()|traffic.GetDiskWrite() != 0 {
		load.Traffic = traffic
	}
	return load
}

// perSecond returns 0 for a counter that has fallen, as one does when a device is unplugged.
func perSecond(before, after uint64, elapsed time.Duration) uint64 {
	if after <= before || elapsed <= 0 {
		return 0
	}
	return uint64(float64(after-before)/elapsed.Seconds() + 0.5)
}

func milliCPU(before, after, elapsed time.Duration) uint32 {
	return uint32(perSecond(uint64(before.Milliseconds()), uint64(after.Milliseconds()), elapsed))
}
