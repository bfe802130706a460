package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/coordinator/scheduler/shapekey"
	"github.com/drover-kvm/drover/coordinator/scheduler/verdict"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/usage"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The index's types, by shorter names.
type (
	host     = index.Host
	resident = index.Resident
)

// Fleet answers scheduling questions about one state, and follows that state as it changes. It builds its index and its
// caches when they are first needed. Even a question changes it, so only one goroutine may use it at a time.
type Fleet struct {
	state    *state.State
	revision uint64
	index    *index.Index
	ledger   *disruption.Ledger

	// profiles is by shape. It and the three fields after it last for one epoch of the index.
	epoch     int
	profiles  map[string]*profile
	classes   index.Classifier
	overrides hazard.Overrides
	verdicts  *verdict.Book

	// scoreCaches last for one version of the index. touched lists the hosts whose room has changed since the oldest was made.
	version     int
	scoreCaches map[scoreCacheKey]*scoreCache
	touched     []*host

	// The state keeps one copy of each CPU and platform, so these are looked up by their addresses.
	cpus         boundedCache[*droverv1.CPU, cpu.CPU]
	encodedNeeds boundedCache[*droverv1.GuestPlatform, shapekey.Key]

	// history is nil until it is needed, and again once a migration has ended. asked is set by Ask.
	history *forecast.History
	asked   *droverv1.MigrationSettings

	// usage is the measured load, or nil.
	usage *usage.Snapshot

	// closed has the hosts that a trial has taken out of service. It is nil outside a trial.
	closed map[*host]bool
	// lenient is set by IgnoreVerdicts.
	lenient bool

	scratch struct {
		hosts           []*host
		totals, ratings []int64
		shape           shapekey.Key
	}
}

// Of returns the fleet of a state.
func Of(s *state.State) *Fleet {
	f := &Fleet{state: s, revision: s.Revision(), index: index.New(s), ledger: disruption.NewLedger(s), usage: s.Usage()}
	f.index.OnRoomChange = f.touch
	return f
}

// State returns the state that the fleet is at.
func (f *Fleet) State() *state.State { return f.state }

// Size returns the number of hosts.
func (f *Fleet) Size() int { return f.state.HostCount() }

// Work returns how much the fleet has done since it was made, in units of about 10 ns.
func (f *Fleet) Work() int { return f.index.Work }

// Budgets returns what the disruption budgets allow now.
func (f *Fleet) Budgets() *disruption.Budgets { return f.ledger.Now() }

// BudgetsSoon returns what they will allow once the moves that are under way are over.
func (f *Fleet) BudgetsSoon() *disruption.Budgets { return f.ledger.Soon() }

// Follow moves the fleet on to a later state of the same history, given the changes between the two. If some are missing,
// it starts afresh.
func (f *Fleet) Follow(s *state.State, changes ...state.Change) {
	complete := f.revision+uint64(len(changes)) == s.Revision()
	if !complete || slices.ContainsFunc(changes, forecast.Alters) {
		f.history = nil
	}
	if complete {
		f.index.Follow(s, changes)
		f.ledger.Follow(s, changes)
	} else {
		f.index.Reset(s)
		f.ledger = disruption.NewLedger(s)
	}
	f.state, f.revision = s, s.Revision()
}

// Prepare builds the index, and drops the caches that are out of date. Every question does this first, so call it only
// to do that work at a better time.
func (f *Fleet) Prepare() {
	f.index.Build()
	if f.epoch != f.index.Epoch() {
		f.epoch = f.index.Epoch()
		f.profiles, f.classes = map[string]*profile{}, index.Classifier{}
		f.overrides, f.verdicts = f.state.Hazards(), verdict.Read(f.state)
	}
	if f.version != f.index.Version() {
		f.version = f.index.Version()
		f.forgetScores()
	}
}

// boundedCache remembers the results of a function, and forgets them all when it has too many.
type boundedCache[K comparable, V any] map[K]V

func (c *boundedCache[K, V]) get(k K, compute func(K) V) V {
	value, known := (*c)[k]
	if !known {
		if len(*c) == maxProfiles || *c == nil {
			*c = boundedCache[K, V]{}
		}
		value = compute(k)
		(*c)[k] = value
	}
	return value
}
