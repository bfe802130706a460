package leader

import (
	"cmp"
	"context"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
)

const (
	tickInterval = time.Second
	callsPerTurn = 512
	// reviewInterval is how often blocked drains are planned again, if anything has changed.
	reviewInterval = 5 * time.Second
)

// round is a turn, and all who wait for its commit.
type round struct {
	*txn.Turn
	calls []*call
	// greet has the sessions that are due their first assignments.
	greet  []*session
	ticked bool
	// outcome receives the result of the commit, once the calls have been answered.
	outcome chan error
}

func (r *round) full() bool { return r != nil && (r.Full() || len(r.calls) == callsPerTurn) }

func (r *round) writes() bool { return r != nil && len(r.Entry().GetCommands()) > 0 }

func (r *round) answer(err error) {
	for _, c := range r.calls {
		c.answer <- cmp.Or(err, c.err)
	}
}

// run takes turns until the term ends. At most one commit is under way, and none begins after one has failed. So a
// decision that builds on an earlier entry takes effect, and is told to anyone, only if that entry does.
func (t *Term) run(ctx context.Context) (err error) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	defer func() { err = cmp.Or(t.abandon(), err) }()
	t.settleAll = true
	t.fences.resume(ctx, t.replica.State())
	for err == nil {
		calls, news, ticks := t.calls, t.agents.news, ticker.C
		if t.open.full() {
			calls = nil
			news = nil
			ticks = nil
		}
		var outcome chan error
		if t.committing != nil {
			outcome = t.committing.outcome
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case r := <-t.restores:
			return t.replace(ctx, r)
		case first := <-calls:
			t.decide(first, false)
		case <-news:
			t.decide(nil, false)
		case <-ticks:
			t.decide(nil, true)
		case err = <-outcome:
			err = t.afterCommit(ctx, err)
		}
		if err == nil && t.committing == nil && t.open != nil {
			t.commit()
		}
	}
	return err
}

// abandon waits for the commit that is under way, and turns away the calls that came after it.
func (t *Term) abandon() (err error) {
	if t.committing != nil {
		err = <-t.committing.outcome
	}
	if t.open != nil {
		t.open.answer(ErrOver)
	}
	return err
}

// decide adds whatever has arrived to the open round.
func (t *Term) decide(next *call, tick bool) {
	if t.open == nil {
		base := t.replica.State()
		if t.committing.writes() {
			base = t.committing.State()
		}
		t.open = &round{Turn: t.newTurn(base), outcome: make(chan error, 1)}
	}
	r := t.open
	r.greet = append(r.greet, t.takeReports(r.Turn)...)
	if tick {
		r.ticked = true
		t.noticeSilence(r.Turn)
		t.check("act on deadlines", control.Tick(r.Turn))
		t.review(r.Turn)
	}
	t.advanceRollCall(r.Turn, tick)
	if t.settleAll {
		t.settle(r.Turn) // before the calls, so that VMs which have waited get the room first
	}
	if next == nil {
		next = t.nextCall()
	}
	for ; next != nil; next = t.nextCall() {
		next.err, r.calls = next.run(r.Turn), append(r.calls, next)
	}
	t.settle(r.Turn)
}

// nextCall returns nil if none waits, or if it should go on waiting.
func (t *Term) nextCall() *call {
	if t.open.full() {
		return nil
	}
	select {
	case next := <-t.calls:
		return next
	default:
		return nil
	}
}

func (t *Term) commit() {
	r := t.open
	t.open, t.committing = nil, r
	go func() {
		var err error
		// Even a refusal must come from a real leader, so a turn without writes is confirmed with a quorum.
		switch began := time.Now(); {
		case r.writes():
			err = t.replica.Commit(r.Turn)
			if err == nil {
				t.metrics.Committed(r.Changes(), time.Since(began))
			}
		case len(r.calls) > 0 || len(r.greet) > 0:
			err = t.replica.VerifyLeader()
		}
		r.answer(err)
		r.outcome <- err
	}()
}

// afterCommit starts the next commit, and then acts on the one that has finished: it instructs agents, runs fences and
// begins plans.
func (t *Term) afterCommit(ctx context.Context, err error) error {
	r, committed := t.committing, t.replica.State()
	t.committing = nil
	if err != nil {
		return err
	}
	if t.open != nil {
		t.commit()
	}
	t.log(r.Turn)
	if r.ticked || r.greet != nil && t.roster.Load() == nil || t.filesChanged(committed) {
		t.updateRoster(committed)
	}
	t.agents.instruct(committed, r.Changes(), r.greet)
	t.fences.follow(ctx, committed, r.Changes())
	if r.State().Term() != r.Base().Term() { // the epoch or the restoration has changed
		t.settleAll = true
		t.agents.revisit(committed, t.agents.connected())
	} else if r.ticked {
		t.agents.revisit(committed, restore.Revisited(committed))
	}
	t.planNext(ctx, committed, r.Changes())
	if t.rollCall.due(committed) || t.backlog.Unfinished() && !committed.Restoring() {
		t.agents.wake()
	}
	return nil
}

func (t *Term) review(turn *txn.Turn) {
	if t.backlog.ReviewDue && time.Since(t.lastReview) >= reviewInterval {
		t.backlog.ReviewDue, t.lastReview = false, time.Now()
		jobctl.Review(turn)
	}
}

func (t *Term) settle(turn *txn.Turn) {
	_, err := control.Settle(turn, t.settleAll)
	t.check("place VMs", err)
	t.settleAll = false
}

// check logs a decision that the state refused. Nothing of it was committed.
func (t *Term) check(what string, err error) {
	if err != nil {
		t.logger.Error("cannot "+what, "error", err)
	}
}

func (t *Term) log(turn *txn.Turn) {
	for _, command := range turn.Entry().GetCommands() {
		for _, event := range command.GetEvents() {
			t.logger.Info(event.GetReason(), "kind", object.Noun(event.GetKind()), "name", event.GetName(), "detail", event.GetMessage(),
				"user", cmp.Or(event.GetUser(), "-"))
		}
		for _, line := range command.GetAudit() {
			t.logger.Info("audit", "user", line.GetUser(), "method", line.GetReason(), "kind", spelling.Of(line.GetKind()), "name", line.GetName(),
				"detail", line.GetMessage())
		}
	}
}
