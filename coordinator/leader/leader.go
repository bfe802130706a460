// Package leader runs the cluster for as long as this coordinator leads it.
//
// One goroutine takes turns. In each it hands calls, agents' reports and the time to package
// control, commits the resulting entry, and only then answers callers and instructs agents. Whatever
// arrives during one commit shares the next. Liveness and progress stay here, in memory, and never
// reach the log.
package leader

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/fence"
	"github.com/drover-kvm/drover/coordinator/metrics"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	tickInterval = time.Second
	callsPerTurn = 512
	// reviewInterval is how often blocked drains are planned again, if anything has changed.
	reviewInterval = 5 * time.Second
)

// Office is this coordinator's place as leader, which is vacant most of the time on most of them.
type Office struct {
	Replica *replica.Replica
	// APIAddress is where others are told to reach its holder.
	APIAddress string
	Fencing    fence.File
	Metrics    *metrics.Metrics
	Logger     hclog.Logger

	current atomic.Pointer[Term]
}

// Pulse returns once the leader's goroutine has taken a call, if this coordinator leads.
func (o *Office) Pulse(ctx context.Context) {
	if t := o.Current(); t != nil {
		_, _ = Do(ctx, t, func(*control.Turn) (*struct{}, error) { return nil, nil }) // a refusal is a sign of life too
	}
}

// Current returns the term, or nil if this coordinator does not lead.
func (o *Office) Current() *Term { return o.current.Load() }

// Lead runs one term, until ctx ends or a commit fails.
func (o *Office) Lead(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	t := &Term{replica: o.Replica, logger: o.Logger, metrics: o.Metrics, calls: make(chan *call), restores: make(chan *restore), over: make(chan struct{})}
	t.fences = &fences{term: t, file: o.Fencing, tries: map[string]*try{}}
	defer t.fences.running.Wait()
	defer cancel()
	t.agents, t.fleet = newAgents(o.Replica.State(), time.Now(), o.Metrics.Agents), scheduler.Of(o.Replica.State())
	defer close(t.over)

	turn := t.newTurn()
	err := turn.OpenTerm(o.Replica.Name(), o.APIAddress)
	if err == nil {
		err = o.Replica.Commit(turn)
	}
	if err == nil {
		o.Logger.Info("leading", "revision", o.Replica.State().Revision())
		o.current.Store(t)
		go t.keepBalance(ctx)
		err = t.run(ctx)
		o.current.Store(nil)
	}
	o.Logger.Info("no longer leading", "reason", err)
}

// Term is one unbroken spell of leadership.
type Term struct {
	replica  *replica.Replica
	logger   hclog.Logger
	metrics  *metrics.Metrics
	agents   *agents
	fleet    *scheduler.Fleet
	fences   *fences
	calls    chan *call
	restores chan *restore
	over     chan struct{}

	// roster is replaced whenever it changes.
	roster atomic.Pointer[nodev1.Roster]

	// placeAll is set while some pending VMs may not have been tried against the present state.
	placeAll bool
	// These are of the last review.
	reviewTime     time.Time
	reviewRevision uint64
}

type call struct {
	run    func(*control.Turn) error
	err    error
	answer chan error
}

// ErrOver is the error of whatever outlasts its term.
var ErrOver = apierror.New(apierror.NoLeader, "the leader has changed")

// Over is closed when the term ends.
func (t *Term) Over() <-chan struct{} { return t.over }

// Read returns a state that holds every change acknowledged before the call.
func (t *Term) Read() (*state.State, error) {
	if err := t.replica.VerifyLeader(); err != nil {
		return nil, err
	}
	return t.replica.State(), nil
}

type userKey struct{}

// WithUser has what is decided for a call put down to a user.
func WithUser(ctx context.Context, user pki.Identity) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

func userOf(ctx context.Context) pki.Identity {
	user, _ := ctx.Value(userKey{}).(pki.Identity)
	return user
}

// Do has decide called in a turn, and returns its result once that turn is committed.
func Do[R any](ctx context.Context, t *Term, decide func(*control.Turn) (*R, error)) (*R, error) {
	var result *R
	c := &call{answer: make(chan error, 1), run: func(turn *control.Turn) (err error) {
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

func (t *Term) newTurn() *control.Turn {
	return control.NewTurn(t.replica.State(), t.fleet, time.Now(), Seed())
}

// Seed returns the randomness that package control is given.
func Seed() (seed [32]byte) {
	rand.Read(seed[:])
	return seed
}

func (t *Term) run(ctx context.Context) error {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	t.placeAll = true
	t.fences.resume(ctx, t.replica.State())
	for {
		var first *call
		tick := false
		select {
		case <-ctx.Done():
			return ctx.Err()
		case first = <-t.calls:
		case r := <-t.restores:
			return t.replace(r)
		case <-t.agents.news:
		case <-ticker.C:
			tick = true
		}
		if err := t.takeTurn(ctx, first, tick); err != nil {
			return err
		}
	}
}

func (t *Term) takeTurn(ctx context.Context, first *call, tick bool) error {
	turn, before := t.newTurn(), t.replica.State().Term()
	greet := t.takeReports(turn)
	if tick {
		t.noticeSilence(turn)
		t.check("act on deadlines", turn.Tick())
		t.review(turn)
	}
	if t.placeAll {
		t.place(turn, true)
	}
	calls := t.takeCalls(turn, first)
	t.place(turn, false)

	// A refusal, like an instruction, is only as good as the leader that gives it.
	var err error
	switch {
	case len(turn.Entry().GetCommands()) > 0:
		began := time.Now()
		if err = t.replica.Commit(turn); err == nil {
			t.metrics.Committed(turn.Changes(), time.Since(began))
		}
	case len(calls) > 0 || len(greet) > 0:
		err = t.replica.VerifyLeader()
	}
	for _, c := range calls {
		if err != nil {
			c.err = err
		}
		c.answer <- c.err
	}
	if err != nil {
		return err
	}
	committed := t.replica.State()
	t.log(turn)
	if tick || greet != nil && t.roster.Load() == nil {
		t.callRoll(committed)
	}
	t.agents.instruct(committed, turn.Changes(), greet)
	t.fences.follow(ctx, committed, turn.Changes())
	if committed.Term() != before { // the epoch or the restoration has changed
		t.placeAll = true
		t.agents.revisit(committed, t.agents.connected())
	} else if tick {
		t.agents.revisit(committed, control.Surveyed(committed))
	}
	return nil
}

func (t *Term) review(turn *control.Turn) {
	if revision := turn.State().Revision(); revision != t.reviewRevision && time.Since(t.reviewTime) >= reviewInterval && !turn.Full() {
		t.reviewTime, t.reviewRevision = time.Now(), revision
		t.check("review drains", turn.Review())
	}
}

func (t *Term) takeCalls(turn *control.Turn, next *call) (calls []*call) {
	for {
		if next != nil {
			next.err = next.run(turn)
			calls = append(calls, next)
		}
		if turn.Full() || len(calls) == callsPerTurn {
			return calls
		}
		select {
		case next = <-t.calls:
		default:
			return calls
		}
	}
}

func (t *Term) place(turn *control.Turn, everything bool) {
	unfinished, err := turn.Settle(everything)
	t.check("place VMs", err)
	if t.placeAll = unfinished || t.placeAll && !everything; t.placeAll {
		t.agents.wake()
	}
}

// check logs a decision that the state refused. Nothing of it was committed.
func (t *Term) check(what string, err error) {
	if err != nil {
		t.logger.Error("cannot "+what, "error", err)
	}
}

func (t *Term) log(turn *control.Turn) {
	for _, command := range turn.Entry().GetCommands() {
		for _, event := range command.GetEvents() {
			t.logger.Info(event.GetReason(), "kind", object.Noun(event.GetKind()), "name", event.GetName(), "detail", event.GetMessage(), "user", cmp.Or(event.GetUser(), "-"))
		}
		for _, line := range command.GetAudit() {
			t.logger.Info("audit", "user", line.GetUser(), "method", line.GetReason(), "kind", spelling.Of(line.GetKind()), "name", line.GetName(), "detail", line.GetMessage())
		}
	}
}
