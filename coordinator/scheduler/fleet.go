package scheduler

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/extraspec"
	"github.com/drover-kvm/drover/pkg/hazard"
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
	factsStale  bool
	topologies  map[string]*topology
	profiles    map[string]*profile
	overrides   hazard.Overrides
	cpus        map[*droverv1.CPU]cpu.CPU
	scoreCaches map[scoreCacheKey]*scoreCache
	// encodedNeeds has the part of a shape that stands for a guest's platform.
	encodedNeeds map[*droverv1.GuestPlatform]key
	// touched has, in order, the hosts whose room has changed since the oldest standing.
	touched []*host

	census *census
	// residents, migrations and bookings are by the name of the VM.
	residents  map[string][]*resident
	migrations map[string][]string
	bookings   map[string][]booking
	// closed has the hosts that a trial has taken out of service. It is nil outside a trial.
	closed map[*host]bool

	scratch struct {
		hosts           []*host
		totals, ratings []int64
		shape           key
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
			f.noteMigration(o)
			f.recount(o.GetSpec().GetVm())
		case object.Job:
			f.rebook(o, object.Steps(change.Before), object.Steps(change.After))
		case *droverv1.Host:
			f.factsStale = true
			if change.Before == nil || change.After == nil {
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
	f.census = newCensus()
	f.residents = map[string][]*resident{}
	f.migrations = map[string][]string{}
	f.factsStale = true
	f.bookings = map[string][]booking{}
	f.forgetScores()
	for _, h := range all {
		for m := range f.state.MigrationsOn(h.Name) {
			f.noteMigration(m)
		}
	}
	for vm := range f.state.VMs() {
		f.recount(vm.GetMetadata().GetName())
	}
	for name := range f.migrations {
		f.recount(name) // its VM may be gone
	}
	for job := range f.state.ActiveJobs() {
		f.rebook(job, nil, object.Steps(job))
	}
}

func (f *Fleet) readFacts() {
	f.factsStale = false
	f.topologies = map[string]*topology{}
	f.profiles = map[string]*profile{}
	f.overrides = f.state.Hazards()
	f.forgetScores()
	for _, h := range f.hosts {
		h.Host = f.state.Host(h.Name)
		h.properties = nil
		h.defaultCPU = nil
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

// noteMigration keeps track of the migrations of which an end is open.
func (f *Fleet) noteMigration(m *droverv1.Migration) {
	name, vm := m.GetMetadata().GetName(), m.GetSpec().GetVm()
	open := slices.DeleteFunc(f.migrations[vm], func(other string) bool { return other == name })
	if status := f.state.Migration(name).GetStatus(); status.GetSourceOpen() || status.GetTargetOpen() {
		open = append(open, name)
	}
	f.migrations[vm] = open
	if len(open) == 0 {
		delete(f.migrations, vm)
	}
}

// Work returns a count of the work that the fleet has done.
func (f *Fleet) Work() int { return 0 }

// Budgets returns what the disruption budgets allow.
func (f *Fleet) Budgets() *Budgets { return BudgetsOf(f.state) }

// BudgetsSoon returns what they will allow once the moves that are under way are over.
func (f *Fleet) BudgetsSoon() *Budgets { return BudgetsSoon(f.state) }
