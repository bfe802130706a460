// Package vm keeps each domain on a host in line with its assignment, and says what it sees.
//
// Every assigned VM has one worker, which boots, watches and stops its guest and carries out its operations.
// The package also reports the domains with Drover's mark that no one has assigned (strays), and takes an inventory of all
// domains when the leader asks for one (a survey).
//
// It guarantees that a guest boots at most once for each generation, and only on an assignment from a stream that is still up;
// that a domain is destroyed only on an explicit order; and that a worker leaves its domain alone during a hand-over.
package vm

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/diskwork"
	"github.com/drover-kvm/drover/agent/guestagent"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// Config is what Workers is made from.
type Config struct {
	Hypervisor hypervisor.Hypervisor
	Host       *host.Host
	Store      *storage.Store
	Journal    *journal.Journal
	Guests     *guestagent.Agents
	// DataDir is where the definitions that are removed from libvirt are saved.
	DataDir string
	Logger  hclog.Logger
	// BeforeStep is passed on to work on disks.
	BeforeStep func(ctx context.Context, step string)
	// Changed is called whenever the result of Report may have changed.
	Changed func()
}

// Workers is the set of a host's workers. It is safe for concurrent use.
type Workers struct {
	Inspector
	journal *journal.Journal
	guests  *guestagent.Agents
	work    diskwork.Config
	dataDir string
	logger  hclog.Logger
	tasks   sync.WaitGroup
	// relist is raised when the domains that have no worker may have changed.
	relist wait.Signal

	mu      wait.Monitor
	workers map[string]*worker // by the VM's UID
	// handovers counts the hand-overs under way, by the VM's UID.
	handovers map[string]int
	// held counts the calls to Hold that have not been released, by the VM's UID.
	held map[string]int
	// facts is nil while libvirt does not answer.
	facts *hypervisor.Facts
	// fresh is set while the assignments come from a stream that is still up.
	fresh  bool
	survey survey
	strays strays
}

// NewWorkers returns a set without any worker.
func NewWorkers(config Config) *Workers {
	return &Workers{
		Inspector: Inspector{hypervisor: config.Hypervisor, host: config.Host, store: config.Store},
		journal:   config.Journal,
		guests:    config.Guests,
		work: diskwork.Config{
			Hypervisor: config.Hypervisor, Host: config.Host, Store: config.Store, Journal: config.Journal,
			Guests: config.Guests, BeforeStep: config.BeforeStep, Changed: config.Changed,
		},
		dataDir:   config.DataDir,
		logger:    config.Logger,
		mu:        wait.Monitor{OnUpdate: config.Changed},
		workers:   map[string]*worker{},
		handovers: map[string]int{},
		held:      map[string]int{},
		strays:    strays{outdated: map[string]bool{}},
	}
}

// Wait returns when every worker has ended. They end with the context that was passed to Assign.
func (ws *Workers) Wait() { ws.tasks.Wait() }

// Assign takes on new assignments. A VM that they leave out loses its worker, and its domain is not touched.
func (ws *Workers) Assign(ctx context.Context, assignments *nodev1.Assignments) {
	ws.mu.Update(func() {
		ws.fresh = true
		ws.survey.follow(assignments)
		if ws.survey.order == nil {
			ws.setWorkers(ctx, assignments.GetVms())
		} else {
			ws.relist.Raise()
		}
	})
}

// LeaderLost records that the stream from which the assignments came has ended. No guest boots or resumes until the next Assign.
func (ws *Workers) LeaderLost() {
	ws.mu.Update(func() {
		ws.fresh = false
		ws.strays.rollCall, ws.strays.answered = 0, 0 // each stream numbers its own roll calls
	})
}

// setWorkers starts and retires workers. The caller holds mu.
func (ws *Workers) setWorkers(ctx context.Context, vms []*nodev1.Assignment) {
	assigned := map[string]bool{}
	for _, vm := range vms {
		assigned[vm.GetUid()] = true
		if ws.workers[vm.GetUid()] == nil {
			ws.startWorker(ctx, vm)
		}
		ws.workers[vm.GetUid()].assign(vm)
	}
	for uid, w := range ws.workers {
		if assigned[uid] {
			continue
		}
		w.retire()
		delete(ws.workers, uid)
		if w.shared.vm.GetAction() == nodev1.Action_ACTION_WORK {
			continue
		}
		ws.strays.drop(uid)
		if !hasEnded(w.shared.seen) {
			ws.relist.Raise()
		}
	}
}

// startWorker is called with mu held.
func (ws *Workers) startWorker(ctx context.Context, vm *nodev1.Assignment) {
	ctx, retire := context.WithCancel(ctx)
	w := &worker{
		Inspector: ws.Inspector,
		set:       ws,
		uid:       vm.GetUid(),
		logger:    ws.logger.With("vm", vm.GetName()),
		wake:      make(chan struct{}, 1),
		alive:     ctx,
		retire:    retire,
		stepping:  wait.NewSlowLock(),
	}
	ws.workers[w.uid] = w
	if vm.GetAction() != nodev1.Action_ACTION_WORK {
		ws.strays.drop(w.uid)
	}
	ws.tasks.Go(func() { w.run(ctx) })
}

// PruneJournal removes the records of the VMs that have no worker.
func (ws *Workers) PruneJournal() error { return ws.journal.KeepVMs(ws.Has) }

// Has reports whether a VM is assigned to this host.
func (ws *Workers) Has(uid string) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return ws.workers[uid] != nil
}

// Count returns the number of assigned VMs.
func (ws *Workers) Count() int {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return len(ws.workers)
}

// Running returns the name of each VM whose domain was last seen to exist, by its UID.
func (ws *Workers) Running() map[string]string {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	names := map[string]string{}
	for uid, w := range ws.workers {
		if w.shared.seen.GetState() == nodev1.DomainState_DOMAIN_STATE_RUNNING {
			names[uid] = cmp.Or(w.shared.vm.GetVm(), w.shared.vm.GetName())
		}
	}
	return names
}

// Report returns a report with the VMs, the strays and the inventory, and the latest roll call that it answers.
func (ws *Workers) Report() (report *nodev1.Report, rollCall uint64) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	report = &nodev1.Report{Inventory: ws.survey.inventory, Strays: ws.strays.list}
	for _, w := range ws.workers {
		if w.shared.seen != nil {
			report.Vms = append(report.Vms, w.shared.seen)
		}
	}
	slices.SortFunc(report.GetVms(), func(x, y *nodev1.Observation) int { return cmp.Compare(x.GetUid(), y.GetUid()) })
	return report, ws.strays.answered
}

// LibvirtReady gives the workers the host's latest facts. If libvirt was down, each looks at its domain again.
func (ws *Workers) LibvirtReady(facts *hypervisor.Facts) {
	ws.mu.Update(func() {
		if ws.facts == nil {
			ws.pokeAll()
		}
		ws.facts = facts
	})
}

// LibvirtLost withdraws everything that was reported about domains, because it can no longer be confirmed.
func (ws *Workers) LibvirtLost() {
	ws.mu.Update(func() {
		ws.facts = nil
		ws.survey.inventory = nil
		ws.strays.list = nil
		for _, w := range ws.workers {
			w.shared.seen = nil
		}
	})
}

// LookAgain has every worker look at its domain.
func (ws *Workers) LookAgain() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.pokeAll()
}

func (ws *Workers) pokeAll() {
	for _, w := range ws.workers {
		w.poke()
	}
}

// DomainChanged passes one of libvirt's events to the domain's worker.
func (ws *Workers) DomainChanged(event hypervisor.Event) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w, lifecycle := ws.workers[event.UUID], !event.Edited && !event.Rebooted
	switch {
	case lifecycle && !ws.accountedFor(event.UUID):
		// The domain is a stray or a foreign one.
		ws.host.Refresh()
		ws.relist.Raise()
		return
	case w == nil:
		return
	case lifecycle:
		w.shared.ending = event.End
	case event.Rebooted:
		w.shared.rebooted, w.shared.wasReset = w.shared.vm.GetPendingReboot(), true
	}
	w.poke()
}

// BeginHandover makes a VM's worker, present or future, leave the domain alone until EndHandover. It does not block.
// The caller must call awaitWorker, which waits for a step that is already under way, before it touches the domain.
func (ws *Workers) BeginHandover(uid string) (awaitWorker func()) {
	var w *worker
	ws.mu.Update(func() {
		ws.handovers[uid]++
		ws.strays.drop(uid)
		w = ws.workers[uid]
	})
	return func() {
		if w != nil {
			w.stepping.Lock()
			defer w.stepping.Unlock()
		}
	}
}

// EndHandover gives a domain back to its worker, if it has one.
func (ws *Workers) EndHandover(uid string) {
	ws.mu.Update(func() {
		ws.handovers[uid]--
		if ws.handovers[uid] == 0 {
			delete(ws.handovers, uid)
		}
		ws.strays.drop(uid)
		if w := ws.workers[uid]; w != nil {
			w.poke()
		}
	})
	ws.relist.Raise()
	ws.guests.CatchUp(uid)
}
