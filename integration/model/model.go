// Package model is a hypervisor that runs no guests, for simulation and scale.
//
// It behaves as libvirt does wherever safety depends on that. The contract tests show so by running
// against both. Nothing in it happens by itself: memory moves when Pump is called, so a caller with one
// goroutine gets the same history every time.
package model

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Fleet is hosts that can migrate domains to each other.
type Fleet struct {
	// Observe, if it is set, is told of each change as it happens. It must not call the fleet.
	Observe func(Change)
	// Link, if it is set, makes memory take time to copy. Otherwise one Pump moves it all.
	Link Link

	mu    sync.Mutex
	hosts map[string]*Host
	boots uint64
	// loads has the CPUs that each guest wants, by its UUID.
	loads map[string]float64
}

// Memory tells which state of a guest a copy holds.
type Memory struct {
	// Boot is unique in the fleet, and Runs counts how often that boot has begun to execute.
	Boot, Runs uint64
}

// Host is a hypervisor.Hypervisor: one process's access to a machine's libvirt.
type Host struct {
	*machine
	// closed is set once that process has died.
	closed bool
}

type machine struct {
	fleet   *Fleet
	address string
	facts   *hypervisor.Facts
	// domains has the oldest first.
	domains []*domain
	down    bool
	// connections is what the agent has open.
	connections []connection
	watcher     *watcher
	// fate is that of the guests that migrate here.
	fate Fate
	// cpuTime is what its guests had used by the time counted.
	cpuTime time.Duration
	counted time.Time
}

type connection interface{ close() }

type watcher struct {
	events chan hypervisor.Event
	lost   chan struct{}
}

type domain struct {
	uuid, name, definition, mark string
	state                        hypervisor.State
	memory                       Memory
	// size is that of the memory, in bytes.
	size uint64
	// incoming is set until its migration is finished, and whole once it has all of its memory.
	incoming, whole bool
	// busy is set if the guest writes to its memory as fast as a migration copies it.
	busy bool
	// zstd is set if it expects compressed memory.
	zstd bool
	job  *outgoing

	fate     Fate
	hasAgent bool
	// answers counts those of its balloon driver.
	answers uint64
	load    load
}

// Add returns a new host, which the others reach at an address.
func (f *Fleet) Add(address string, facts *hypervisor.Facts) *Host {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.hosts == nil {
		f.hosts = map[string]*Host{}
	}
	f.hosts[address] = &Host{machine: &machine{fleet: f, address: address, facts: facts}}
	return f.hosts[address]
}

var (
	errUnsupported = errors.New("the model hypervisor has no guests to do that with")
	errMigrating   = errors.New("the domain is being migrated")
	errHung        = fmt.Errorf("%w: its QEMU does not answer", hypervisor.ErrUnavailable)
)

// call runs f as a call to libvirt.
func call[T any](h *Host, f func() (T, error)) (T, error) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	if h.down || h.closed {
		var none T
		return none, fmt.Errorf("%w: it is down", hypervisor.ErrUnavailable)
	}
	return f()
}

func ask[T any](h *Host, uuid string, f func(*domain) (T, error)) (T, error) {
	return call(h, func() (T, error) {
		if d := h.find(uuid); d != nil {
			return f(d)
		}
		var none T
		return none, hypervisor.ErrNoDomain
	})
}

func (h *Host) act(uuid string, f func(*domain) error) error {
	_, err := ask(h, uuid, func(d *domain) (struct{}, error) { return struct{}{}, f(d) })
	return err
}

// command is act for a call that needs an answer from QEMU.
func (h *Host) command(uuid string, f func(*domain) error) error {
	return h.act(uuid, func(d *domain) error {
		if d.state.Hung {
			return errHung
		}
		return f(d)
	})
}

func (h *Host) find(uuid string) *domain {
	if i := slices.IndexFunc(h.domains, func(d *domain) bool { return d.uuid == uuid }); i >= 0 {
		return h.domains[i]
	}
	return nil
}

func (h *Host) has(d *domain) bool { return slices.Contains(h.domains, d) }

// add makes a paused domain.
func (h *Host) add(definition string) (*domain, error) {
	var read struct {
		Name     string `xml:"name"`
		UUID     string `xml:"uuid"`
		MiB      uint64 `xml:"memory"`
		Metadata struct {
			XML string `xml:",innerxml"`
		} `xml:"metadata"`
	}
	if err := xml.Unmarshal([]byte(definition), &read); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(h.domains, func(d *domain) bool { return d.uuid == read.UUID || d.name == read.Name }) {
		return nil, fmt.Errorf("domain %q already exists", read.Name)
	}
	d := &domain{
		uuid: read.UUID, name: read.Name, definition: definition, mark: read.Metadata.XML,
		size: read.MiB << 20, state: hypervisor.State{Paused: true},
	}
	h.domains = append(h.domains, d)
	h.observe(Change{Kind: Made}, d)
	h.tell(hypervisor.Event{UUID: d.uuid})
	return d, nil
}

func (h *Host) remove(d *domain, end hypervisor.End) {
	if !h.has(d) {
		return
	}
	h.domains = slices.DeleteFunc(h.domains, func(other *domain) bool { return other == d })
	h.observe(Change{Kind: Ended, End: end}, d)
	if job := d.job; job != nil {
		job.fail("the domain is not running")
		if job.copy != nil && job.copy.state.PostCopy {
			job.copy.state.Broken = true
		}
	}
	h.tell(hypervisor.Event{UUID: d.uuid, End: &end})
}

func (h *Host) run(d *domain) {
	if d.state.Paused {
		h.observe(Change{Kind: Ran}, d)
		d.state.Paused, d.state.Held = false, false
		d.memory.Runs++
		h.tell(hypervisor.Event{UUID: d.uuid})
		h.meetFate(d)
	}
}

// tell sends an event to the watcher. If that has fallen far behind, it is disconnected, so it never misses an event unawares.
func (h *Host) tell(event hypervisor.Event) {
	if h.watcher == nil {
		return
	}
	select {
	case h.watcher.events <- event:
	default:
		h.loseWatcher()
	}
}

func (h *Host) loseWatcher() {
	if h.watcher != nil {
		close(h.watcher.lost)
		h.watcher = nil
	}
}

// Watch implements hypervisor.Hypervisor, for one caller at a time.
func (h *Host) Watch(ctx context.Context, subscribed func(), changed func(hypervisor.Event)) error {
	const backlog = 64
	w, err := call(h, func() (*watcher, error) {
		h.loseWatcher()
		h.watcher = &watcher{make(chan hypervisor.Event, backlog), make(chan struct{})}
		return h.watcher, nil
	})
	if err != nil {
		return err
	}
	subscribed()
	for {
		select {
		case event := <-w.events:
			changed(event)
		case <-w.lost:
			return fmt.Errorf("%w: it closed the connection", hypervisor.ErrUnavailable)
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", hypervisor.ErrUnavailable, ctx.Err())
		}
	}
}
