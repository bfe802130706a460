// Package migration runs this host's end of each migration, as its source or as its target.
//
// The decisions are made by the state machines of package handover. This package carries out their actions against
// libvirt, storage and the other host, and journals each stage before anything depends on it. After a crash it continues
// every hand-over from the journal, even without a leader. While a hand-over is under way, the VM's worker stands aside.
package migration

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/survival"
	"github.com/drover-kvm/drover/agent/vm"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Config is what Ends is made from.
type Config struct {
	Hypervisor  hypervisor.Hypervisor
	Host        *host.Host
	Store       *storage.Store
	Workers     *vm.Workers
	Journal     *journal.Journal
	Certificate *host.QEMUCertificate
	Watches     *survival.Watches
	// Address is where this host's QEMU receives guests.
	Address hypervisor.Address
	// DialHost connects to another host's agent.
	DialHost func(name, address string) (*grpc.ClientConn, error)
	// BeforeStep, if it is set, is called before each step of a hand-over, so that a test can stop the agent there.
	BeforeStep func(ctx context.Context, step string)
	Logger     hclog.Logger
	// Changed is called whenever the result of Statuses or Progress may have changed.
	Changed func()
}

// Ends is the set of this host's ends of migrations. It is safe for concurrent use.
type Ends struct {
	config Config
	tasks  sync.WaitGroup

	// mu guards the map, and the shared part of each end. It may be held while calling Workers, but not the other way round.
	mu   wait.Monitor
	ends map[string]*end // by the migration's UID
}

// NewEnds returns a set without any end.
func NewEnds(config Config) *Ends {
	return &Ends{config: config, mu: wait.Monitor{OnUpdate: config.Changed}, ends: map[string]*end{}}
}

// Wait returns when every end has stopped. They stop with the context that was passed to Recover or Assign.
func (es *Ends) Wait() { es.tasks.Wait() }

// Recover continues the hand-overs in the journal. Call it before any VM is assigned to a worker.
func (es *Ends) Recover(ctx context.Context) error {
	records, err := es.config.Journal.Handovers()
	es.mu.Update(func() {
		for _, record := range records {
			es.start(ctx, record.GetHandover(), record.GetStatus())
		}
	})
	return err
}

// Assign takes on new assignments. Call it before the workers get them, so that no worker acts on a domain that is
// being handed over. It returns the migrations that the journal can forget: those that are over here, and that the
// leader has stopped listing because both ends have reported so.
func (es *Ends) Assign(ctx context.Context, assignments *nodev1.Assignments) (forgotten []string) {
	es.mu.Update(func() {
		for _, advice := range assignments.GetSurvey().GetStrays() {
			if e := es.ends[advice.GetId()]; e != nil {
				advice.PeerAddress = e.latest.GetPeerAddress()
				e.follow(advice)
			}
		}
		listed := map[string]bool{}
		for _, h := range assignments.GetHandovers() {
			listed[h.GetId()] = true
			if e := es.ends[h.GetId()]; e != nil {
				e.follow(h)
			} else if !h.GetClosed() {
				es.start(ctx, h, &nodev1.HandoverStatus{Id: h.GetId()})
			}
		}
		for id, e := range es.ends {
			e.noteStopOrder(assignments.GetVms())
			if !listed[id] && assignments.GetSurvey() == nil && e.over() {
				delete(es.ends, id)
				forgotten = append(forgotten, id)
			}
		}
	})
	return forgotten
}

// sorted returns the ends in the order of their IDs. The caller holds mu.
func (es *Ends) sorted() (ends []*end) {
	for _, id := range slices.Sorted(maps.Keys(es.ends)) {
		ends = append(ends, es.ends[id])
	}
	return ends
}

// Statuses returns how far each end has come.
func (es *Ends) Statuses() (statuses []*nodev1.HandoverStatus) {
	es.mu.Lock()
	defer es.mu.Unlock()
	for _, e := range es.sorted() {
		statuses = append(statuses, e.status)
	}
	return statuses
}

// Progress returns the latest sample of each migration that has one, by its UID.
func (es *Ends) Progress() map[string]*droverv1.MigrationProgress {
	es.mu.Lock()
	defer es.mu.Unlock()
	samples := map[string]*droverv1.MigrationProgress{}
	for id, e := range es.ends {
		if e.sample != nil {
			samples[id] = e.sample
		}
	}
	return samples
}

// UnderWay returns the number of ends that are not over.
func (es *Ends) UnderWay() (n int) {
	for _, status := range es.Statuses() {
		if !handover.Over(status.GetStage()) {
			n++
		}
	}
	return n
}

// AddToInventory is a vm.ListHandovers.
func (es *Ends) AddToInventory(inventory *nodev1.Inventory) (busy map[string]bool) {
	es.mu.Lock()
	defer es.mu.Unlock()
	busy = map[string]bool{}
	for _, e := range es.sorted() {
		inventory.Handovers = append(inventory.Handovers, &nodev1.Handover{
			Id: e.given.GetId(), Role: e.given.GetRole(), Peer: e.given.GetPeer(), Vm: &nodev1.Assignment{Name: e.given.GetVm().GetName()},
		})
		inventory.Stages = append(inventory.Stages, e.status.GetStage())
		busy[e.uid] = busy[e.uid] || !e.over()
	}
	return busy
}

// AwaitSwitchOvers waits until no guest is paused for its switch-over, or until ctx ends.
func (es *Ends) AwaitSwitchOvers(ctx context.Context) {
	es.awaitNone(ctx, func(e *end) bool {
		stage := e.status.GetStage()
		return stage == handover.FinishAsked && e.status.GetDowntime() == nil || stage == handover.MayHaveRun
	})
}

// AwaitPostCopies waits until no guest depends on both of its hosts, or until ctx ends. The agent calls it before it stops.
func (es *Ends) AwaitPostCopies(ctx context.Context) {
	var warn sync.Once
	es.awaitNone(ctx, func(e *end) bool {
		if !handover.InPostCopy(e.status.GetStage()) {
			return false
		}
		warn.Do(func() { e.logger.Warn("waiting for a post-copy to end before stopping") })
		return true
	})
}

func (es *Ends) awaitNone(ctx context.Context, matches func(*end) bool) {
	_ = es.mu.Await(ctx, func() bool { return !slices.ContainsFunc(es.sorted(), matches) }) // the callers go on either way
}
