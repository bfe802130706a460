package scheduler

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/extraspec"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Fleet is a state, indexed for deciding. It holds nothing that does not follow from the state, and
// builds each part when it is first needed. Even a question changes it, so it is for one goroutine.
type Fleet struct {
	state    *state.State
	revision uint64

	// hosts is by name, and nil until it is needed.
	hosts  []*host
	byName map[string]*host
	// factsStale is set when hosts have changed, or anything else that profiles depend on.
	factsStale bool
	topologies map[string]*topology
	profiles   map[string]*profile
	cpus       map[*droverv1.CPU]cpu.CPU
	standings  map[standingKey]*standing
	// touched has, in order, the hosts whose room has changed since the oldest standing.
	touched []*host

	census *census
	// residents, moves and bookings are by the name of the VM.
	residents map[string][]*resident
	moves     map[string][]string
	bookings  map[string][]booking
	// closed has the hosts that a trial has taken out of service. It is nil outside a trial.
	closed map[*host]bool

	scratch struct {
		hosts           []*host
		totals, ratings []int64
	}
}

// host is small, as every decision reads every one.
type host struct {
	index int32
	free  quantity.Resources
	// perCPU and perByte turn amounts into shares of what it can allocate.
	perCPU, perByte float32
	*facts
}

type facts struct {
	// Host's Used is out of date. host.free is not.
	*state.Host
	residents []*resident
	// properties and defaultCPU come from its aggregates.
	properties map[string][]string
	defaultCPU *droverv1.HostAggregateSpec
}

// Of returns the fleet of a state.
func Of(s *state.State) *Fleet { return &Fleet{state: s, revision: s.Revision()} }

// State returns the state that the fleet is at.
func (f *Fleet) State() *state.State { return f.state }

// Size returns the number of hosts.
func (f *Fleet) Size() int { f.ready(); return len(f.hosts) }

// Follow moves the fleet on to a later state of the same history, given the changes between the two.
// If those are not all of them, it starts afresh.
func (f *Fleet) Follow(s *state.State, changes ...state.Change) {
	if f.revision+uint64(len(changes)) != s.Revision() {
		f.hosts = nil
	}
	f.state, f.revision = s, s.Revision()
	for _, change := range changes {
		if f.hosts == nil {
			return
		}
		switch o := cmp.Or(change.After, change.Before).(type) {
		case *droverv1.VirtualMachine:
			f.recount(o.GetMetadata().GetName())
		case *droverv1.Migration:
			f.noteMove(o)
			f.recount(o.GetSpec().GetVm())
		case object.Job:
			f.rebook(o, object.Steps(change.Before), object.Steps(change.After))
		case *droverv1.Host:
			if f.factsStale = true; change.Before == nil || change.After == nil {
				f.hosts = nil
			}
		default:
			f.factsStale = true
		}
	}
}

// ready builds whatever is missing or stale.
func (f *Fleet) ready() {
	if f.hosts == nil {
		f.build()
	}
	if f.factsStale {
		f.readFacts()
	}
}

func (f *Fleet) build() {
	all := slices.Collect(f.state.Hosts())
	dense := make([]host, len(all))
	f.hosts, f.byName = make([]*host, len(all)), make(map[string]*host, len(all))
	for i, h := range all {
		dense[i] = host{index: int32(i), facts: &facts{Host: h}}
		f.hosts[i], f.byName[h.Name] = &dense[i], &dense[i]
	}
	f.census, f.residents, f.moves, f.factsStale = newCensus(), map[string][]*resident{}, map[string][]string{}, true
	f.bookings = map[string][]booking{}
	f.forgetStandings()
	for _, h := range all {
		for m := range f.state.MigrationsOn(h.Name) {
			f.noteMove(m)
		}
	}
	for vm := range f.state.VMs() {
		f.recount(vm.GetMetadata().GetName())
	}
	for name := range f.moves {
		f.recount(name) // its VM may be gone
	}
	for job := range f.state.ActiveJobs() {
		f.rebook(job, nil, object.Steps(job))
	}
}

func (f *Fleet) readFacts() {
	f.factsStale, f.topologies, f.profiles = false, map[string]*topology{}, map[string]*profile{}
	f.forgetStandings()
	for _, h := range f.hosts {
		h.Host, h.properties, h.defaultCPU = f.state.Host(h.Name), nil, nil
		h.free = h.Free()
		h.perCPU, h.perByte = 1/float32(max(h.Allocatable.CPU, 1)), 1/float32(max(h.Allocatable.Memory, 1))
	}
	for aggregate := range state.All[*droverv1.HostAggregate](f.state) {
		for _, name := range aggregate.GetSpec().GetHosts() {
			if h := f.byName[name]; h != nil {
				h.join(aggregate.GetSpec())
			}
		}
	}
}

func (h *host) join(aggregate *droverv1.HostAggregateSpec) {
	if h.properties == nil {
		h.properties = map[string][]string{}
	}
	for key, property := range aggregate.GetProperties() {
		h.properties[key] = append(h.properties[key], extraspec.Values(property)...)
	}
	if h.defaultCPU == nil && aggregate.GetDefaultCpuMode() != 0 {
		h.defaultCPU = aggregate
	}
}

// noteMove keeps track of the migrations of which an end is open.
func (f *Fleet) noteMove(m *droverv1.Migration) {
	name, vm := m.GetMetadata().GetName(), m.GetSpec().GetVm()
	moves := slices.DeleteFunc(f.moves[vm], func(other string) bool { return other == name })
	if status := f.state.Migration(name).GetStatus(); status.GetSourceOpen() || status.GetTargetOpen() {
		moves = append(moves, name)
	}
	if f.moves[vm] = moves; len(moves) == 0 {
		delete(f.moves, vm)
	}
}

// topology numbers the values that a label has on the hosts: its domains.
type topology struct {
	key string
	// domainOf is by the index of the host, and noDomain for one without the label.
	domainOf []int32
	values   []string
}

const noDomain = -1

func (f *Fleet) topology(key string) *topology {
	if t := f.topologies[key]; t != nil {
		return t
	}
	t, numbers := &topology{key: key, domainOf: make([]int32, len(f.hosts))}, map[string]int32{}
	for i, h := range f.hosts {
		value, ok := h.Label(key)
		if _, seen := numbers[value]; ok && !seen {
			numbers[value], t.values = int32(len(t.values)), append(t.values, value)
		}
		if t.domainOf[i] = noDomain; ok {
			t.domainOf[i] = numbers[value]
		}
	}
	f.topologies[key] = t
	return t
}

// perDomain is a number for each domain of a topology.
type perDomain struct {
	*topology
	n []int32
}

func (f *Fleet) perDomain(key string) perDomain {
	t := f.topology(key)
	return perDomain{t, make([]int32, len(t.values))}
}

// add counts what is on hosts into their domains, that many times.
func (p perDomain) add(counts *perHost, times int32) {
	for _, c := range counts.entries {
		if domain := p.domainOf[c.host]; domain != noDomain {
			p.n[domain] += times * c.n
		}
	}
}

// at returns the number for a host's domain, or false if it is in none.
func (p perDomain) at(h *host) (int32, bool) {
	if domain := p.domainOf[h.index]; domain != noDomain {
		return p.n[domain], true
	}
	return 0, false
}

// where names a host's domain: "zone=rack1".
func (t *topology) where(h *host) string { return t.key + "=" + t.values[t.domainOf[h.index]] }
