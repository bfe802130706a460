// Package survival watches a guest that has just migrated to this host, and says whether it lived.
//
// A watch only reads: it never changes a domain, and nothing on this host acts on its result. It calls a guest dead only
// on a panic, on the failure of its QEMU, or if what answered before the move stays silent after it. Any doubt is Unknown.
// Watches are not journalled. An agent that restarts has missed what happened meanwhile, and answers Unknown.
//
// The judgement is the pure function in judge.go.
package survival

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	readingInterval = 500 * time.Millisecond
	// readingTimeout keeps a libvirt that hangs from prolonging a watch.
	readingTimeout = 5 * time.Second
)

// Config is what Watches is made from.
type Config struct {
	Hypervisor hypervisor.Hypervisor
	Logger     hclog.Logger
	// Changed is called whenever the result of Results may have changed.
	Changed func()
}

// Watches is the set of a host's watches. It is safe for concurrent use, and none of its methods but Wait blocks.
type Watches struct {
	config Config
	tasks  sync.WaitGroup

	// mu guards the map and each watch.
	mu      sync.Mutex
	watches map[string]*watch // by the migration's UID
}

type watch struct {
	Arrival
	evidence evidence
	// stop is nil until the readings have begun.
	stop context.CancelFunc
	// ordered is set while the leader asks for the result.
	ordered bool
	result  *droverv1.Survival
}

// Arrival is a guest that is about to run on this host.
type Arrival struct {
	// Migration and VM are UIDs, and Name is the VM's.
	Migration, VM, Name string
	Signs               *nodev1.GuestSigns
	// PostCopy is set if the guest runs before it has all of its memory.
	PostCopy bool
}

// NewWatches returns a set without any watch.
func NewWatches(config Config) *Watches {
	return &Watches{config: config, watches: map[string]*watch{}}
}

// Wait returns when every watch has stopped. They stop with the context that was passed to Begin or Assign.
func (ws *Watches) Wait() { ws.tasks.Wait() }

// Expect begins to collect a guest's events. Call it before the guest can run. A second call for a migration does nothing.
func (ws *Watches) Expect(arrival Arrival) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.watches[arrival.Migration] == nil {
		ws.watches[arrival.Migration] = &watch{Arrival: arrival, evidence: evidence{agentAnsweredBefore: arrival.Signs.GetAgentAnswered()}}
	}
}

// Begin starts the readings of an expected guest. Call it when the guest has been resumed, and has all of its memory.
func (ws *Watches) Begin(ctx context.Context, migration string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.watches[migration]; w != nil {
		w.PostCopy = false
		ws.start(ctx, w)
	}
}

// Excuse says that whatever happens to a guest from now on may have another cause than its move.
func (ws *Watches) Excuse(migration, cause string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.watches[migration]; w != nil {
		w.note(interrupted, cause)
	}
}

// LibvirtLost says that events may be missed from now on.
func (ws *Watches) LibvirtLost() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.watches {
		w.note(interrupted, "the target's agent lost touch with libvirt during the watch")
	}
}

// DomainChanged takes one of libvirt's events.
func (ws *Watches) DomainChanged(event hypervisor.Event) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.watches {
		switch end := event.End; {
		case w.VM != event.UUID:
		case event.Panicked:
			w.note(panicked, "")
		case event.Rebooted:
			w.note(wasReset, "")
		case end == nil:
		case end.Failed && w.PostCopy:
			w.note(ended, "its QEMU ended during post-copy, as it also does if the source or the link fails")
		case end.Failed:
			w.note(qemuFailed, "")
		default:
			w.note(ended, end.Cause)
		}
	}
}

// note keeps only the first incident. What follows a reset, for one, happens to another boot.
func (w *watch) note(what incident, cause string) {
	if w.evidence.incident == 0 {
		w.evidence.incident, w.evidence.cause = what, cause
	}
}

// Assign takes on new assignments. It forgets each watch whose migration the leader lists neither as a hand-over nor as a watch.
func (ws *Watches) Assign(ctx context.Context, assignments *nodev1.Assignments) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for id, w := range ws.watches {
		w.evidence.disturbed = w.evidence.disturbed || slices.ContainsFunc(assignments.GetVms(), w.isDisturbedBy)
		w.ordered = slices.ContainsFunc(assignments.GetWatches(), func(order *nodev1.WatchOrder) bool { return order.GetId() == id })
		if w.ordered || slices.ContainsFunc(assignments.GetHandovers(), func(h *nodev1.Handover) bool { return h.GetId() == id }) {
			continue
		}
		if w.stop != nil {
			w.stop()
		}
		delete(ws.watches, id)
	}
	for _, order := range assignments.GetWatches() {
		if w := ws.watches[order.GetId()]; w != nil {
			ws.start(ctx, w) // a guest that was lost in post-copy never came to Begin
		} else {
			missed := &droverv1.Survival{Outcome: unknown, Message: "the target's agent restarted, and may have missed what happened"}
			ws.watches[order.GetId()] = &watch{ordered: true, result: missed}
		}
	}
}

func (w *watch) isDisturbedBy(vm *nodev1.Assignment) bool {
	operation := vm.GetOperation()
	rebooting := object.UnderWay(operation) && (operation.GetAction().GetReboot() != nil || operation.GetAction().GetReset_() != nil)
	return vm.GetUid() == w.VM && (rebooting || vm.GetPendingReboot() != "" || vm.GetAction() == nodev1.Action_ACTION_STOP)
}

// Results returns those of the leader's orders that have been answered.
func (ws *Watches) Results() (results []*nodev1.WatchResult) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(ws.watches)) {
		if w := ws.watches[id]; w.ordered && w.result != nil {
			results = append(results, &nodev1.WatchResult{Id: id, Survival: w.result})
		}
	}
	return results
}

// start begins the readings, unless they have begun or are not needed. The caller holds mu.
func (ws *Watches) start(ctx context.Context, w *watch) {
	if w.stop != nil || w.result != nil {
		return
	}
	ctx, stop := context.WithCancel(ctx)
	w.stop = stop
	ws.tasks.Go(func() {
		defer stop()
		ws.read(ctx, w)
	})
	if w.evidence.agentAnsweredBefore {
		ws.tasks.Go(func() { ws.askAgent(ctx, w) })
	}
}

// read takes readings until they allow a judgement.
func (ws *Watches) read(ctx context.Context, w *watch) {
	for began := time.Now(); wait.Sleep(ctx, readingInterval); {
		asking, cancel := context.WithTimeout(ctx, readingTimeout)
		vitals, err := ws.config.Hypervisor.Vitals(asking, w.VM)
		cancel()

		ws.mu.Lock()
		e := &w.evidence
		e.elapsed = time.Since(began)
		// If the domain is gone, an event says why.
		if err == nil && vitals.State.Hung {
			e.hung = true
		} else if err == nil {
			e.readings = append(e.readings, reading{e.elapsed, vitals})
		}
		result := judge(e)
		w.result = result
		ws.mu.Unlock()

		if result != nil {
			ws.config.Logger.Info("watched a guest after its migration",
				"vm", w.Name, "outcome", spelling.Of(result.GetOutcome()), "seen", result.GetMessage())
			ws.config.Changed()
			return
		}
	}
}

// askAgent asks until the guest's agent answers. It is apart from read because libvirt waits seconds for an agent that is silent.
func (ws *Watches) askAgent(ctx context.Context, w *watch) {
	// An answer from the first moments would say nothing of a guest that fails a little later.
	for pause := shortestWatch - readingInterval; wait.Sleep(ctx, pause); pause = readingInterval {
		reply, err := ws.config.Hypervisor.AskAgent(ctx, w.VM)
		if err != nil {
			continue
		}
		ws.mu.Lock()
		w.evidence.agent = reply
		ws.mu.Unlock()
		if reply == hypervisor.AgentAnswered {
			return
		}
	}
}
