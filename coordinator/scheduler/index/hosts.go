package index

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/extraspec"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Host is a host as the rules see it. The fields that every decision reads are kept small, and the rest are in Details.
type Host struct {
	// Index is its position in Index.Hosts. It changes when a host is added or removed.
	Index int32
	// Room is what its residents leave free.
	Room quantity.Resources
	// IdlePages is the part of that memory which is in huge pages.
	IdlePages quantity.Bytes
	// parts is nil until Parts is called, and again when Reserved changes.
	parts *pinning.Room
	// PerCPU and PerByte turn amounts into shares of what it can allocate.
	PerCPU, PerByte float32
	*Details
}

// Details is the rest of a Host.
type Details struct {
	// Host is the state's. What it says is used may be out of date, so go by Room and Reserved.
	*state.Host
	Residents []*Resident
	// Reserved is the sum of the residents' named amounts.
	Reserved state.Amounts
	// Properties and DefaultCPU come from its aggregates.
	Properties map[string][]string
	DefaultCPU *droverv1.HostAggregateSpec

	tallied tallyCache
}

func newHost(stored *state.Host, position int) Host {
	return Host{Index: int32(position), Room: stored.Allocatable, Details: &Details{Host: stored}}
}

// Left returns how much of a named amount the host has not reserved.
func (h *Host) Left(name state.AmountName) int64 { return h.Offers(name) - h.Reserved[name] }

// Parts returns the CPUs, pages and devices that the host has not reserved, or nil if it has stated no topology.
func (h *Host) Parts() *pinning.Room {
	if h.parts == nil && h.Layout != nil {
		h.parts = h.Layout.Room(h.Reserved)
	}
	return h.parts
}

func (h *Host) setReserved(reserved state.Amounts) {
	h.Reserved, h.IdlePages, h.parts = reserved, h.Layout.IdlePages(reserved), nil
}

func (h *Host) read(stored *state.Host) {
	h.Room = h.Room.Plus(stored.Allocatable).Minus(h.Allocatable)
	h.Host, h.tallied = stored, tallyCache{}
	h.setReserved(h.Reserved)
	h.PerCPU, h.PerByte = 1/float32(max(h.Allocatable.CPU, 1)), 1/float32(max(h.Allocatable.Memory, 1))
}

func (x *Index) readAllHosts() {
	for _, h := range x.Hosts {
		if stored := x.state.Host(h.Name); stored != nil { // Follow removes the others
			h.read(stored)
		}
	}
	x.readAggregates(x.Hosts)
	x.newEpoch()
}

// followHost adds, updates or removes one host.
func (x *Index) followHost(name string) {
	h, stored := x.byName[name], x.state.Host(name)
	switch {
	case h == nil && stored == nil:
	case h == nil:
		at, _ := slices.BinarySearchFunc(x.Hosts, name, func(h *Host, name string) int { return cmp.Compare(h.Name, name) })
		h = new(newHost(stored, at))
		h.read(stored)
		x.Hosts, x.byName[name] = slices.Insert(x.Hosts, at, h), h
		x.renumber(at)
		x.readAggregates([]*Host{h})
		x.record(hostAdded, h)
	case stored == nil:
		delete(x.byName, name)
		for _, r := range slices.Clone(h.Residents) {
			x.recount(r.Name)
		}
		x.Hosts = slices.Delete(x.Hosts, int(h.Index), int(h.Index)+1)
		x.renumber(int(h.Index))
		x.record(hostRemoved, h)
	default:
		h.read(stored)
		x.record(hostChanged, h)
	}
}

func (x *Index) renumber(from int) {
	for i := from; i < len(x.Hosts); i++ {
		x.Hosts[i].Index = int32(i)
	}
}

// followAggregate updates the hosts that were in an aggregate before a change, or are in it afterwards.
func (x *Index) followAggregate(change state.Change) {
	before, _ := change.Before.(*droverv1.HostAggregate)
	after, _ := change.After.(*droverv1.HostAggregate)
	var members []*Host
	for _, name := range slices.Concat(before.GetSpec().GetHosts(), after.GetSpec().GetHosts()) {
		if h := x.byName[name]; h != nil {
			members = append(members, h)
			x.record(hostChanged, h)
		}
	}
	x.readAggregates(members)
}

func (x *Index) readAggregates(hosts []*Host) {
	wanted := make(map[string]*Host, len(hosts))
	for _, h := range hosts {
		wanted[h.Name] = h
		h.Properties, h.DefaultCPU = nil, nil
	}
	for aggregate := range state.All[*droverv1.HostAggregate](x.state) {
		for _, name := range aggregate.GetSpec().GetHosts() {
			if h := wanted[name]; h != nil {
				h.join(aggregate.GetSpec())
			}
		}
	}
}

func (h *Host) join(aggregate *droverv1.HostAggregateSpec) {
	if h.Properties == nil {
		h.Properties = map[string][]string{}
	}
	for key, property := range aggregate.GetProperties() {
		h.Properties[key] = append(h.Properties[key], extraspec.Values(property)...)
	}
	if h.DefaultCPU == nil && aggregate.GetDefaultCpuMode() != 0 {
		h.DefaultCPU = aggregate
	}
}
