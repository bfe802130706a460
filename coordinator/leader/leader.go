// Package leader runs the cluster for as long as this coordinator leads it.
//
// One goroutine takes turns. In each it hands calls, agents' reports and the time to package
// control, commits the resulting entry, and only then answers callers and instructs agents. Whatever
// arrives during one commit is decided meanwhile, and shares the next. Liveness, progress, leases and
// measured load stay here, in memory, and never reach the log.
//
// Every caller waits for the turn, so nothing slow runs in it. Plans are made by other goroutines, on a committed state.
package leader

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/metrics"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// Office runs a Term whenever this coordinator is elected.
type Office struct {
	Replica *replica.Replica
	// APIAddress is where agents and other coordinators are told to reach this one when it leads.
	APIAddress string
	Fencing    Fencer
	Metrics    *metrics.Metrics
	Logger     hclog.Logger
	// ReadGuests, once it is set, measures the guests that a plan would migrate.
	ReadGuests atomic.Pointer[GuestReader]

	current atomic.Pointer[Term]
}

// Pulse checks that the leader's goroutine is alive. It returns once that has served an empty call, or at once if this
// coordinator does not lead.
func (o *Office) Pulse(ctx context.Context) {
	if t := o.Current(); t != nil {
		_, _ = Do(ctx, t, func(*txn.Turn) (*struct{}, error) { return nil, nil }) // a refusal is a sign of life too
	}
}

// Current returns the term, or nil if this coordinator does not lead.
func (o *Office) Current() *Term { return o.current.Load() }

// Lead runs one term, until ctx ends or a commit fails.
func (o *Office) Lead(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	t := &Term{
		office: o, replica: o.Replica, logger: o.Logger, metrics: o.Metrics,
		calls: make(chan *call), restores: make(chan *restoreCall), over: make(chan struct{}), draining: make(chan struct{}, 1),
		covering: make(chan struct{}, 1),
	}
	t.fences = &fences{term: t, fencer: o.Fencing, tries: map[string]*try{}}
	defer t.fences.running.Wait()
	defer cancel()
	t.agents = newAgents(o.Replica.State(), time.Now(), o.Metrics.Agents)
	t.fleet = scheduler.Of(o.Replica.State())
	t.fleet.Prepare() // now, so that no turn has to
	defer close(t.over)

	turn := t.newTurn(o.Replica.State())
	err := turn.OpenTerm(o.Replica.Name(), o.APIAddress)
	if err == nil && len(o.Replica.Members()) == 1 {
		err = turn.RaiseLevel(version.CurrentLevel())
	}
	if err == nil {
		err = o.Replica.Commit(turn)
	}
	if err == nil {
		o.Logger.Info("leading", "revision", o.Replica.State().Revision())
		o.current.Store(t)
		go t.renewLeases()
		go t.keepUsage()
		go t.keepBalance(ctx)
		go t.rehearseNewHosts(ctx)
		go t.raiseLevel(ctx)
		go t.applyBackupPolicies(ctx)
		go t.runMaintenances(ctx)
		err = t.run(ctx)
		o.current.Store(nil)
	}
	o.Logger.Info("no longer leading", "reason", err)
}

// Term is the time from this coordinator's election until it loses the lead.
type Term struct {
	office   *Office
	replica  *replica.Replica
	logger   hclog.Logger
	metrics  *metrics.Metrics
	agents   *agents
	fleet    *scheduler.Fleet
	fences   *fences
	calls    chan *call
	restores chan *restoreCall
	over     chan struct{}
	workers  workers
	load     load

	// roster is replaced whenever it changes.
	roster atomic.Pointer[nodev1.Roster]

	// open is the round that is being decided, on top of the one that is being committed. Either may be nil.
	open, committing *round
	rollCall         rollCall
	backlog          txn.Backlog
	// settleAll is set if the next turn has to look at every pending VM, eviction and job.
	settleAll bool
	planner   drainPlanner
	// draining has a value while a call to Drain is being served, and covering while one to RehearseFleet is.
	draining, covering chan struct{}
	lastReview         time.Time
}

type call struct {
	run    func(*txn.Turn) error
	err    error
	answer chan error
}

// ErrOver is the error of whatever outlasts its term.
var ErrOver = apierror.New(apierror.NoLeader, "the leader has changed")

// Over is closed when the term ends.
func (t *Term) Over() <-chan struct{} { return t.over }

// Read returns a state that holds every change acknowledged before the call, with the load that placements go by.
func (t *Term) Read() (*state.State, error) {
	if err := t.replica.VerifyLeader(); err != nil {
		return nil, err
	}
	return t.committed(), nil
}

// committed is Read without asking a quorum.
func (t *Term) committed() *state.State {
	if measured := t.load.forPlacement.Load(); measured != nil {
		return t.replica.State().WithUsage(measured)
	}
	return t.replica.State()
}

type userKey struct{}

// WithUser attributes the decisions of a call to a user.
func WithUser(ctx context.Context, user pki.Identity) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

func userOf(ctx context.Context) pki.Identity {
	user, _ := ctx.Value(userKey{}).(pki.Identity)
	return user
}

// Do has decide called in a turn, and returns its result once that turn is committed.
func Do[R any](ctx context.Context, t *Term, decide func(*txn.Turn) (*R, error)) (*R, error) {
	var result *R
	c := &call{answer: make(chan error, 1), run: func(turn *txn.Turn) (err error) {
		turn.As(userOf(ctx))
		defer turn.As(pki.Identity{})
		result, err = decide(turn)
		return err
	}}
	select {
	case t.calls <- c:
	case <-t.over:
		return nil, ErrOver
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case err := <-c.answer:
		if err != nil {
			return nil, err
		}
		return result, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t *Term) newTurn(base *state.State) *txn.Turn {
	t.fleet.Measure(t.load.forPlacement.Load())
	turn := txn.NewTurn(base, t.fleet, time.Now(), Seed())
	turn.Resume(&t.backlog)
	return turn
}

// Seed returns the randomness that package control is given.
func Seed() (seed [32]byte) {
	rand.Read(seed[:])
	return seed
}
