package model

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// idleCPUs is what a guest uses until SetLoad says otherwise.
const idleCPUs = 0.01

// load is a guest's appetite for CPUs, and what it has had since its domain was made.
type load struct {
	cpus      float64
	ran, wait time.Duration
}

// SetLoad has a guest want some CPUs from now on, on whichever host it runs.
func (f *Fleet) SetLoad(uuid string, cpus float64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.loads == nil {
		f.loads = map[string]float64{}
	}
	f.loads[uuid] = cpus
}

// shareCPUs brings the counters up to date. Guests that want more than the host has all go short alike, and wait for the rest.
func (h *Host) shareCPUs() {
	now := time.Now()
	elapsed := now.Sub(h.counted)
	if h.counted.IsZero() {
		elapsed = 0
	}
	h.counted = now
	wanted := 0.0
	for _, d := range h.domains {
		d.load.cpus = 0
		if !d.state.Paused {
			d.load.cpus = max(h.fleet.loads[d.uuid], idleCPUs)
		}
		wanted += d.load.cpus
	}
	served := min(1, float64(h.facts.CPUs)/max(wanted, idleCPUs))
	for _, d := range h.domains {
		want := float64(elapsed) * d.load.cpus
		d.load.ran += time.Duration(want * served)
		d.load.wait += time.Duration(want * (1 - served))
	}
	h.cpuTime += time.Duration(float64(elapsed) * wanted * served)
}

// GuestCounters implements hypervisor.Hypervisor. A guest uses half of its memory.
func (h *Host) GuestCounters(_ context.Context, uuid string) (hypervisor.GuestCounters, error) {
	return ask(h, uuid, func(d *domain) (hypervisor.GuestCounters, error) {
		h.shareCPUs()
		return hypervisor.GuestCounters{CPU: d.load.ran, CPUWait: d.load.wait, Memory: d.size / 2, Disks: new(hypervisor.DiskCounters)}, nil
	})
}

// HostCounters implements hypervisor.Hypervisor. The host itself uses nothing.
func (h *Host) HostCounters() (counters hypervisor.HostCounters, _ error) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	h.shareCPUs()
	counters.CPU = h.cpuTime
	for _, d := range h.domains {
		counters.Memory += d.size / 2
	}
	return counters, nil
}
