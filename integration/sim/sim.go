// Package sim searches for a history in which a hand-over goes wrong. It runs a cluster on one goroutine, so a seed
// always replays exactly.
//
// The state, the scheduler, control, the hand-over machines, the keeper of the watchdog and the domains' marks are the product's
// own, and the hypervisor is package model. In a third of the seeds the hosts fence themselves, and every clock drifts.
// The code that drives the machines is a copy of the agent's, cut into steps that never
// block. A seeded choice picks which host takes a step, which message arrives, what a user asks for and what breaks.
// The invariants are checked after each step. Then the faults stop, an operator follows the runbook, and the cluster
// has to come to rest with every guest where the record says.
//
// The rest of the agent is left out: boots are one step, and nobody pauses a guest or uses virsh. Package inprocess
// tests those with the real agent.
package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/integration/model"
)

const (
	stormSteps = 5000
	// calmRounds is how many seconds the cluster has to come to rest.
	calmRounds = 900
)

var beginning = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// Sabotage switches off a safety rule, to show that the simulation notices.
type Sabotage string

// The rules that can be switched off.
const (
	// ErrorIsRefusal has a source resume when the target does not answer.
	ErrorIsRefusal Sabotage = "an error is a refusal"
	// SilenceIsDeath takes a silent host for fenced.
	SilenceIsDeath Sabotage = "silence is death"
	// NoMargin has the leader wait for just a host's lease and the timeout of its watchdog.
	NoMargin Sabotage = "no margin for a watchdog"
)

// Result is the outcome of one seed.
type Result struct {
	// Broken is the invariant that was broken, or "".
	Broken string
	// Story has a line for everything that happened.
	Story []string
	// Seen counts the situations that came up.
	Seen map[string]int
}

type world struct {
	Result
	random   *rand.Rand
	sabotage Sabotage
	now      time.Time
	calm     bool
	// watchdogs is set if the hosts fence themselves.
	watchdogs bool
	// Until lull no new fault begins. A wait for a watchdog would otherwise seldom come to its end.
	lull time.Time

	hosts []*host
	// cut has the links that are down. A link is the names of its two ends, sorted.
	cut map[[2]string]bool
	// calls are on their way between agents, in no order.
	calls []*call
	coordinators
	users
	guests map[string]*guest
	// known has the same guests in a fixed order.
	known []*guest
	// stale describes a copy that has run with out-of-date memory, if one has.
	stale string
}

// Run plays one seed. The same seed always gives the same result.
func Run(seed uint64, sabotage Sabotage) Result {
	w := &world{
		Result: Result{Seen: map[string]int{}}, random: rand.New(rand.NewPCG(seed, 0)), sabotage: sabotage,
		now: beginning, watchdogs: seed%3 == 0, cut: map[[2]string]bool{}, guests: map[string]*guest{},
	}
	fleet := &model.Fleet{Observe: w.observe}
	for i := range 3 + w.random.IntN(2) {
		w.hosts = append(w.hosts, newHost(w, fleet, fmt.Sprint("h", i+1)))
	}
	w.state = state.New()
	w.elect()
	// A fourth host joins late, and so may be newer than a snapshot.
	for _, h := range w.hosts[:3] {
		h.powerOn()
	}
	w.storm()
	w.settle()
	return w.Result
}

func (w *world) storm() {
	// Each seed has its own few kinds of fault, as all at once would leave little to break.
	faults := slices.DeleteFunc(w.faults(), func(func()) bool { return w.chance(50) })
	if w.watchdogs {
		faults = append(faults, func() { w.victim().freezeAgent() }, func() { w.victim().stopAgent() }, w.fenceTheLiving)
	}
	faultRate := 1 + w.random.IntN(3)
	for step := 0; step < stormSteps && w.Broken == ""; step++ {
		h := pick(w, w.hosts)
		switch n := w.random.IntN(200); {
		case n < faultRate && len(faults) > 0 && !w.now.Before(w.lull):
			pick(w, faults)()
		case n < 7:
			w.repair()
		case n < 13:
			w.use()
		case n < 18:
			w.tick(time.Duration(1+w.random.IntN(3)) * time.Second)
		case n < 25:
			w.advanceFences()
		case n < 35:
			h.pump()
		case n < 55 && len(w.calls) > 0:
			w.deliver(w.random.IntN(len(w.calls)))
		case n < 100:
			h.exchange()
		default:
			h.work()
		}
		w.checkSafety()
	}
}

func (w *world) settle() {
	w.calm = true
	w.tell("the faults stop")
	unrest := "it has not begun"
	for round := 0; round < calmRounds && w.Broken == "" && unrest != ""; round++ {
		w.repairAll()
		w.followRunbook()
		for _, h := range w.hosts {
			for range 4 {
				h.exchange()
				h.work()
				w.checkSafety()
			}
			h.pump()
		}
		for len(w.calls) > 0 {
			w.deliver(0)
		}
		w.advanceFences()
		w.tick(time.Second)
		unrest = w.unrest()
	}
	if unrest != "" {
		w.describe()
		w.breaks("the cluster does not come to rest: %s", unrest)
	}
}

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

// pick returns the zero value if there is nothing to pick.
func pick[T any](w *world, from []T) (choice T) {
	if len(from) > 0 {
		choice = from[w.random.IntN(len(from))]
	}
	return choice
}

func (w *world) tell(format string, args ...any) {
	w.Story = append(w.Story, w.now.Format("04:05 ")+fmt.Sprintf(format, args...))
}

func (w *world) breaks(format string, args ...any) {
	if w.Broken == "" {
		w.Broken = fmt.Sprintf(format, args...)
		w.tell("BROKEN: %s", w.Broken)
	}
}

func link(a, b string) [2]string { return [2]string{min(a, b), max(a, b)} }

func (w *world) host(name string) *host {
	return w.hosts[slices.IndexFunc(w.hosts, func(h *host) bool { return h.name == name })]
}

func short(id string) string { before, _, _ := strings.Cut(id, "-"); return before }
