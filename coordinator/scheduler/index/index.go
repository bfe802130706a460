// Package index keeps a cluster's hosts and VMs in the form that the scheduler's rules read.
//
// An Index holds nothing that does not follow from a state. It follows that state from change to change, at a cost that
// depends on the change and not on the size of the cluster. A planner may also add and remove residents, to see what the
// rules would say, provided that it undoes that afterwards.
//
// Even a question changes an Index, so only one goroutine may use it at a time.
package index

import (
	"cmp"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Index is a state, arranged for scheduling. Call Build before reading from it.
type Index struct {
	// Hosts is sorted by name. It is nil until Build.
	Hosts []*Host
	// OnRoomChange is called whenever a host gains or loses a resident.
	OnRoomChange func(*Host)
	// Work counts what has been done with the index. One unit takes about 10 ns. Unlike time, it is the same on every machine.
	Work int

	state  *state.State
	byName map[string]*Host
	// events lists what has happened to hosts since the epoch began. A Memo from an earlier epoch starts afresh.
	events         []hostEvent
	epoch, version int
	topologies     map[string]*topologyMemo

	census
	// residents, migrations and bookings are by the name of the VM.
	residents  map[string][]*Resident
	migrations map[string][]string
	bookings   map[string][]booking
}

// New returns the index of a state. It builds nothing yet.
func New(s *state.State) *Index { return &Index{state: s} }

// Host returns the host with a name, or nil.
func (x *Index) Host(name string) *Host { return x.byName[name] }

// Version changes whenever a host or a setting does. It does not change when VMs come and go.
func (x *Index) Version() int { return x.version }

// Reset moves the index to any other state. The next Build starts afresh.
func (x *Index) Reset(s *state.State) { x.state, x.Hosts = s, nil }

// Follow moves the index on to a later state, given all the changes between the two.
func (x *Index) Follow(s *state.State, changes []state.Change) {
	sameCatalogs := s.SameCatalogs(x.state)
	x.state = s
	if x.Hosts == nil {
		return
	}
	if !sameCatalogs {
		x.readAllHosts()
	}
	// Hosts come first, because a VM may be on one that is new.
	for _, change := range changes {
		switch o := cmp.Or(change.After, change.Before).(type) {
		case *droverv1.Host:
			x.followHost(o.GetMetadata().GetName())
		case *droverv1.HostAggregate:
			x.followAggregate(change)
		case *droverv1.ClusterConfig, *droverv1.ClosedPair:
			x.newEpoch()
		case *droverv1.Rehearsal:
			if state.HasVerdict(o) {
				x.newEpoch()
			}
		}
	}
	for _, change := range changes {
		switch o := cmp.Or(change.After, change.Before).(type) {
		case *droverv1.VirtualMachine:
			x.recount(o.GetMetadata().GetName())
		case *droverv1.Migration:
			x.noteMigration(o)
			x.recount(o.GetSpec().GetVm())
		case object.Job:
			x.rebook(o, object.Steps(change.Before), object.Steps(change.After))
		}
	}
}

// Build indexes the state, unless that has been done.
func (x *Index) Build() {
	if x.Hosts != nil {
		return
	}
	// Every decision reads every host, so they lie side by side in memory.
	dense := make([]Host, x.state.HostCount())
	x.Hosts, x.byName = make([]*Host, 0, len(dense)), make(map[string]*Host, len(dense))
	for stored := range x.state.Hosts() {
		h := &dense[len(x.Hosts)]
		*h = newHost(stored, len(x.Hosts))
		x.Hosts, x.byName[h.Name] = append(x.Hosts, h), h
	}
	x.readAllHosts()
	x.census = newCensus()
	x.residents = map[string][]*Resident{}
	x.migrations = map[string][]string{}
	x.bookings = map[string][]booking{}
	for _, h := range x.Hosts {
		for m := range x.state.MigrationsOn(h.Name) {
			x.noteMigration(m)
		}
	}
	for vm := range x.state.VMs() {
		x.recount(vm.GetMetadata().GetName())
	}
	for name := range x.migrations {
		x.recount(name) // its VM may be gone
	}
	for job := range x.state.ActiveJobs() {
		x.rebook(job, nil, object.Steps(job))
	}
}
