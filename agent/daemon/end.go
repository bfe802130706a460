package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The pause after an action's failure grows by a step each time.
const (
	retryStep    = 100 * time.Millisecond
	longestRetry = time.Second
)

var errCalledOff = errors.New("the migration was called off")

// end is this host's end of one migration.
type end struct {
	*agent
	// given is the assignment as it first came. What can change is in latest.
	given  *nodev1.Handover
	uid    string
	logger hclog.Logger
	// wanted ends when the migration is called off or runs out of time.
	wanted  context.Context
	callOff context.CancelCauseFunc

	// These are guarded by the agent's lock.
	latest *nodev1.Handover
	status *nodev1.HandoverStatus
	sample *droverv1.MigrationProgress
	// The source's calls, and the answers to them. A target has them.
	prepare     *nodev1.PrepareRequest
	destination *hypervisor.Destination
	finish      *nodev1.FinishRequest
	finished    []byte
	resumeTried bool
	// bind, dismissed and sourceGone are the source's word in post-copy, and reconnected its latest try.
	bind, dismissed, sourceGone bool
	reconnected                 hypervisor.Incoming

	// The rest is the driver's own. paused is journalled with every stage.
	downtime *durationpb.Duration
	paused   bool
	// withoutPostCopy is set if the target cannot take the post-copy that the settings permit. warning then says why.
	withoutPostCopy bool
	warning         string
}

// driver carries out the actions of one role.
type driver interface {
	do(context.Context, handover.Action) handover.Event
	close()
}

func (a *agent) recoverHandovers(ctx context.Context) error {
	records, err := a.journal.Handovers()
	a.update(func() {
		for _, record := range records {
			a.startEnd(ctx, record.GetHandover(), record.GetStatus())
		}
	})
	return err
}

// assignEnds is called with the lock held. It returns the migrations that can be forgotten: those
// that are over here, and that the leader no longer lists because both ends have told it so.
func (a *agent) assignEnds(ctx context.Context, handovers []*nodev1.Handover) (forgotten []string) {
	for _, word := range a.survey.GetStrays() {
		if e := a.ends[word.GetId()]; e != nil {
			word.PeerAddress = e.latest.GetPeerAddress()
			e.follow(word)
		}
	}
	listed := map[string]bool{}
	for _, h := range handovers {
		listed[h.GetId()] = true
		if e := a.ends[h.GetId()]; e != nil {
			e.follow(h)
		} else if !h.GetClosed() {
			a.startEnd(ctx, h, &nodev1.HandoverStatus{Id: h.GetId()})
		}
	}
	for id, e := range a.ends {
		if !listed[id] && a.survey == nil && handover.Over(e.status.GetStage()) {
			delete(a.ends, id)
			forgotten = append(forgotten, id)
		}
	}
	return forgotten
}

// handingOver is called with the lock held.
func (a *agent) handingOver(uid string) bool {
	for _, e := range a.ends {
		if e.uid == uid && !handover.Over(e.status.GetStage()) {
			return true
		}
	}
	return false
}

func (a *agent) startEnd(ctx context.Context, h *nodev1.Handover, status *nodev1.HandoverStatus) {
	e := &end{agent: a, given: h, uid: h.GetVm().GetUid(), status: status, paused: status.GetPaused(), logger: a.logger.With("vm", h.GetVm().GetName(), "peer", h.GetPeer())}
	e.wanted, e.callOff = context.WithCancelCause(ctx)
	e.follow(h)
	a.ends[h.GetId()] = e
	a.dropStray(e.uid)
	w := a.workers[e.uid]

	a.tasks.Go(func() {
		defer a.stale.raise() // it may have taken or freed space
		defer a.relist.raise()
		defer e.callOff(nil)
		defer time.AfterFunc(h.GetTimeout().AsDuration(), func() { e.callOff(errors.New("it ran out of time")) }).Stop()
		if w != nil {
			w.finishStep()
		}
		var d driver = &target{end: e, lastHope: time.Now()}
		if h.GetRole() == nodev1.Role_ROLE_SOURCE {
			s := newSource(e)
			watching, stop := context.WithCancel(ctx)
			defer stop()
			a.tasks.Go(func() { s.endIfHung(watching) })
			d = s
		}
		machine, start := handover.Start(h, status.GetStage(), a.journal.ID())
		e.drive(ctx, machine, start, d)
	})
}

// finishStep waits for a step that began before the worker knew to stand aside.
func (w *worker) finishStep() {
	w.stepping.Lock()
	defer w.stepping.Unlock()
}

func (e *end) follow(h *nodev1.Handover) {
	if e.latest = h; h.GetAbort() || h.GetWriteOff() || h.GetVerdict() == droverv1.Verdict_VERDICT_STAYED {
		e.callOff(errCalledOff)
	}
}

// drive runs a machine to its end. If the agent stops first, the journal has all that the next needs.
func (e *end) drive(ctx context.Context, machine handover.Machine, p handover.Progress, d driver) {
	defer d.close()
	for p.Next != handover.Stop && pause(ctx, min(time.Duration(p.Retries)*retryStep, longestRetry)) {
		if e.config.BeforeStep != nil {
			e.config.BeforeStep(ctx, point(p))
		}
		var event handover.Event
		began := time.Now()
		if p.Next == handover.Record {
			event = outcome(e.journal.RecordHandover(&storev1.HandoverRecord{Handover: e.given, Status: e.describe(p.Recording, p.Problem)}))
		} else {
			event = d.do(ctx, p.Next)
		}
		if ctx.Err() != nil {
			return
		}
		e.logger.Debug("a step of a migration", "step", point(p), "outcome", event.Outcome, "took", time.Since(began))
		next := machine(p, event)
		if event.Problem != "" && (p.Retries == 0 || event.Problem != p.Problem && p.Next == handover.Feed) {
			e.logger.Warn("a step of a migration failed", "step", p.Next, "error", event.Problem)
		} else if next.Stage != p.Stage {
			e.logger.Info("migration", "stage", next.Stage.String())
		}
		p = next
		e.update(func() {
			e.status = e.describe(p.Stage, p.Problem)
			e.status.CannotTell = p.CannotTell
			if !handover.Over(p.Stage) {
				return
			}
			e.dropStray(e.uid)
			if w := e.workers[e.uid]; w != nil {
				w.poke()
			}
		})
	}
}

// point names the step that comes next, for tests.
func point(p handover.Progress) string {
	if p.Next == handover.Record {
		return p.Recording.String()
	}
	return string(p.Next)
}

func (e *end) describe(stage handover.Stage, problem string) *nodev1.HandoverStatus {
	status := &nodev1.HandoverStatus{Id: e.given.GetId(), Stage: stage, Error: problem, Downtime: e.downtime, Paused: e.paused, Warning: e.warning}
	if handover.Over(stage) {
		status.Progress = e.sample
	}
	return status
}

// mode is the same at both ends.
func (e *end) mode() hypervisor.Mode {
	settings := e.given.GetSettings()
	mode := hypervisor.Mode{Connections: settings.GetParallelConnections(), Throttling: settings.GetAllowThrottling(), PostCopy: settings.GetAllowPostCopy() && !e.withoutPostCopy}
	for _, disk := range e.volumes(true) {
		if target := e.targetOf(disk); target != "" {
			mode.Disks = append(mode.Disks, target)
		}
	}
	return mode
}

// relayedVerdict returns what the leader has heard from the other end.
func (e *end) relayedVerdict() droverv1.Verdict {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest.GetVerdict()
}

// writtenOff reports whether the leader has said that nothing more will be heard of the other end.
func (e *end) writtenOff() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest.GetWriteOff()
}

func outcome(err error) handover.Event {
	switch {
	case err == nil:
		return handover.Event{Outcome: handover.Done}
	case errors.Is(err, hypervisor.ErrUnavailable):
		return handover.Event{Outcome: handover.Unavailable, Problem: err.Error()}
	default:
		return handover.Event{Outcome: handover.Failed, Problem: apierror.Message(err)}
	}
}

// unlessCalledOff runs a step that is pointless, and is cut short, once the migration is called off.
func (e *end) unlessCalledOff(step func(context.Context) error) handover.Event {
	if e.wanted.Err() == nil {
		if err := step(e.wanted); e.wanted.Err() == nil {
			return outcome(err)
		}
	}
	return e.aborted()
}

// aborted gives no problem for a migration that someone else called off, as they know why.
func (e *end) aborted() handover.Event {
	event := handover.Event{Outcome: handover.Aborted}
	if cause := context.Cause(e.wanted); !errors.Is(cause, errCalledOff) {
		event.Problem = cause.Error()
	}
	return event
}

// staysPaused reports whether the guest was paused before the migration. An end that has lost its journal asks the leader.
func (e *end) staysPaused() bool {
	return e.paused || e.given.GetPaused() && e.given.GetJournalId() != e.journal.ID()
}
