// Package model is a hypervisor that runs no guests, for simulation and scale.
//
// It behaves as libvirt does wherever safety hangs on that, which its contract tests show by running
// against both. Nothing in it happens by itself: memory moves when Pump is called, so a caller with one
// goroutine gets the same history every time.
package model

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Fleet is hosts that can migrate domains to each other.
type Fleet struct {
	// Ran, if set, is told whenever a copy of a guest begins to execute. It may not call the fleet.
	Ran func(host, uuid string, memory Memory)
	// Link, if it is set, makes memory take time to copy. Otherwise one Pump moves it all.
	Link Link

	mu    sync.Mutex
	hosts map[string]*Host
	boots uint64
}

// Memory tells which state of a guest a copy holds.
type Memory struct {
	// Boot is unique in the fleet, and Runs counts how often that boot has begun to execute.
	Boot, Runs uint64
}

// Host is a hypervisor.Hypervisor.
type Host struct {
	fleet   *Fleet
	address string
	facts   *hypervisor.Facts
	// domains is in the order of their making.
	domains []*domain
	down    bool
	// connections is what the agent has open.
	connections []connection
	watcher     *watcher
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
	// incoming is set until it is finished, and whole once it has all of its memory.
	incoming, whole bool
	job             *outgoing
}

// Add returns a new host, which the others reach at an address.
func (f *Fleet) Add(address string, facts *hypervisor.Facts) *Host {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.hosts == nil {
		f.hosts = map[string]*Host{}
	}
	f.hosts[address] = &Host{fleet: f, address: address, facts: facts}
	return f.hosts[address]
}

var errUnsupported = errors.New("the model hypervisor has no guests to do that with")

// call runs f as a call to libvirt.
func call[T any](h *Host, f func() (T, error)) (T, error) {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	if h.down {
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
	d := &domain{uuid: read.UUID, name: read.Name, definition: definition, size: read.MiB << 20, mark: read.Metadata.XML, state: hypervisor.State{Paused: true}}
	h.domains = append(h.domains, d)
	h.tell(hypervisor.Event{UUID: d.uuid})
	return d, nil
}

func (h *Host) remove(d *domain, end hypervisor.End) {
	if !h.has(d) {
		return
	}
	h.domains = slices.DeleteFunc(h.domains, func(other *domain) bool { return other == d })
	if d.job != nil {
		d.job.fail("the domain is not running")
	}
	h.tell(hypervisor.Event{UUID: d.uuid, End: &end})
}

func (h *Host) run(d *domain) {
	if d.state.Paused {
		if h.fleet.Ran != nil {
			h.fleet.Ran(h.address, d.uuid, d.memory)
		}
		d.state.Paused, d.state.Held = false, ""
		d.memory.Runs++
		h.tell(hypervisor.Event{UUID: d.uuid})
	}
}

// tell loses contact with a watcher that has fallen far behind, rather than an event.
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
	for subscribed(); ; {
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

// Facts implements hypervisor.Hypervisor.
func (h *Host) Facts(context.Context) (*hypervisor.Facts, error) {
	return call(h, func() (*hypervisor.Facts, error) { return h.facts, nil })
}

func (d *domain) marked() bool {
	return strings.Contains(d.mark, hypervisor.MarkNamespace) && strings.Contains(d.mark, d.uuid)
}

// Foreign implements hypervisor.Hypervisor.
func (h *Host) Foreign(context.Context) ([]hypervisor.ForeignDomain, error) {
	return call(h, func() (found []hypervisor.ForeignDomain, _ error) {
		for _, d := range h.domains {
			if !d.marked() {
				found = append(found, hypervisor.ForeignDomain{Name: d.name, UUID: d.uuid, Running: true})
			}
		}
		return found, nil
	})
}

// Marked implements hypervisor.Hypervisor.
func (h *Host) Marked(context.Context) ([]hypervisor.MarkedDomain, error) {
	return call(h, func() (found []hypervisor.MarkedDomain, _ error) {
		for _, d := range h.domains {
			listed := hypervisor.MarkedDomain{Name: d.name, UUID: d.uuid, State: droverv1.StrayState_STRAY_STATE_ACTIVE}
			if d.state.PostCopy || d.state.Paused && d.state.Held == "" {
				listed.State = droverv1.StrayState_STRAY_STATE_IN_TRANSIT
			}
			if d.marked() {
				found = append(found, listed)
			}
		}
		slices.SortFunc(found, func(a, b hypervisor.MarkedDomain) int { return cmp.Compare(a.UUID, b.UUID) })
		return found, nil
	})
}

// Definition implements hypervisor.Hypervisor.
func (h *Host) Definition(ctx context.Context, uuid string) (string, error) { return h.XML(ctx, uuid) }

// Details implements hypervisor.Hypervisor.
func (h *Host) Details(_ context.Context, uuid string) (hypervisor.Details, error) {
	return ask(h, uuid, func(d *domain) (hypervisor.Details, error) { return hypervisor.Details{XML: d.definition}, nil })
}

// DisksFull implements hypervisor.Hypervisor. They never are.
func (h *Host) DisksFull(_ context.Context, uuid string) (bool, error) {
	return ask(h, uuid, func(*domain) (bool, error) { return false, nil })
}

// Pause implements hypervisor.Hypervisor.
func (h *Host) Pause(_ context.Context, uuid string) error {
	return h.act(uuid, func(d *domain) error {
		if d.incoming || d.job != nil || d.state.PostCopy {
			return errors.New("the domain is being migrated")
		}
		d.state.Paused, d.state.Held = true, held
		h.tell(hypervisor.Event{UUID: d.uuid})
		return nil
	})
}

// Create implements hypervisor.Hypervisor.
func (h *Host) Create(_ context.Context, definition string) error {
	definition, err := withLiveCPU(definition, h.facts)
	if err != nil {
		return err
	}
	_, err = call(h, func() (*domain, error) {
		d, err := h.add(definition)
		if err == nil {
			h.fleet.boots++
			d.memory, d.whole, d.state.Held = Memory{Boot: h.fleet.boots}, true, held
		}
		return d, err
	})
	return err
}

// held is what libvirt makes of a domain that was asked for paused.
const held = "through libvirt"

// State implements hypervisor.Hypervisor.
func (h *Host) State(_ context.Context, uuid string) (hypervisor.State, error) {
	return ask(h, uuid, func(d *domain) (hypervisor.State, error) {
		state := d.state
		if state.Held != "" {
			state.Condition = droverv1.ConditionType_CONDITION_TYPE_PAUSED
		} else if state.Paused {
			state.Condition = droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT
		}
		return state, nil
	})
}

// XML implements hypervisor.Hypervisor.
func (h *Host) XML(_ context.Context, uuid string) (string, error) {
	return ask(h, uuid, func(d *domain) (string, error) { return d.definition, nil })
}

// Mark implements hypervisor.Hypervisor.
func (h *Host) Mark(_ context.Context, uuid, mark string) error {
	return h.act(uuid, func(d *domain) error {
		if d.mark == "" {
			d.definition = strings.Replace(d.definition, "</uuid>", "</uuid><metadata>"+mark+"</metadata>", 1)
		} else {
			d.definition = strings.Replace(d.definition, d.mark, mark, 1)
		}
		d.mark = mark
		return nil
	})
}

// Resume implements hypervisor.Hypervisor.
func (h *Host) Resume(_ context.Context, uuid string) error {
	return h.act(uuid, func(d *domain) error {
		if d.state.Paused && (d.incoming || d.state.PostCopy || d.job != nil) {
			return errors.New("the domain is being migrated")
		}
		h.run(d)
		return nil
	})
}

// Shutdown implements hypervisor.Hypervisor. The guest obeys at once.
func (h *Host) Shutdown(_ context.Context, uuid string) error {
	return h.act(uuid, func(d *domain) error {
		if !d.state.Paused {
			h.remove(d, hypervisor.End{ShutDown: true, Cause: "the guest shut down"})
		}
		return nil
	})
}

// Destroy implements hypervisor.Hypervisor.
func (h *Host) Destroy(_ context.Context, uuid string) error {
	return h.act(uuid, func(d *domain) error {
		h.remove(d, hypervisor.End{Cause: "the domain was destroyed through libvirt"})
		return nil
	})
}

// LimitMemory implements hypervisor.Hypervisor.
func (h *Host) LimitMemory(_ context.Context, uuid string, _ int64) error {
	return h.act(uuid, func(*domain) error { return nil })
}

// Reboot implements hypervisor.Hypervisor.
func (h *Host) Reboot(_ context.Context, uuid string, _ bool) error {
	return h.act(uuid, func(*domain) error { h.tell(hypervisor.Event{UUID: uuid, Rebooted: true}); return nil })
}

// DirtyRate implements hypervisor.Hypervisor.
func (h *Host) DirtyRate(_ context.Context, uuid string) (uint64, error) {
	return ask(h, uuid, func(*domain) (uint64, error) { return 0, nil })
}

// Console implements hypervisor.Hypervisor by refusing, as do the methods below.
func (*Host) Console(context.Context, string, bool, io.Reader, io.Writer) error {
	return errUnsupported
}

// DiskSize implements hypervisor.Hypervisor.
func (*Host) DiskSize(context.Context, string, string) (uint64, error) { return 0, errUnsupported }

// Examine implements hypervisor.Hypervisor.
func (*Host) Examine(context.Context, string) (*hypervisor.Examined, error) {
	return nil, errUnsupported
}

// Claim implements hypervisor.Hypervisor.
func (*Host) Claim(context.Context, string, string, func(string) error) error { return errUnsupported }

// Disown implements hypervisor.Hypervisor.
func (*Host) Disown(context.Context, string, string, bool) error { return errUnsupported }

// Wake implements hypervisor.Hypervisor.
func (*Host) Wake(context.Context, string) error { return errUnsupported }

// Undefine implements hypervisor.Hypervisor.
func (*Host) Undefine(context.Context, string, func(string) error) error { return errUnsupported }
