package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	stayed = droverv1.Verdict_VERDICT_STAYED
	moved  = droverv1.Verdict_VERDICT_MOVED

	// waiting is the outcome of an action that has not ended.
	waiting handover.Outcome = ""
)

// end is a hand-over machine and its driver, which does what the driver in agent/migration does without ever blocking.
type end struct {
	*host
	handover.Progress
	machine       handover.Machine
	given, latest *nodev1.Handover
	uid           string
	began         time.Time
	calledOff     bool
	sending
	receiving
}

func (h *host) startEnd(given *nodev1.Handover, status *nodev1.HandoverStatus) {
	e := &end{host: h, given: given, uid: given.GetVm().GetUid(), began: h.now}
	e.machine, e.Progress = handover.Start(given, status.GetStage(), h.journal.id)
	e.follow(given)
	if e.Next == handover.Stop {
		e.Problem = status.GetError()
	}
	h.agent.ends = append(h.agent.ends, e)
}

func (h *host) end(id string) *end {
	if i := slices.IndexFunc(h.agent.ends, func(e *end) bool { return e.given.GetId() == id }); i >= 0 {
		return h.agent.ends[i]
	}
	return nil
}

func (e *end) follow(word *nodev1.Handover) {
	e.latest = word
	e.calledOff = e.calledOff || word.GetAbort() || word.GetWriteOff() || word.GetVerdict() == stayed
}

func (e *end) status(stage handover.Stage) *nodev1.HandoverStatus {
	return &nodev1.HandoverStatus{Id: e.given.GetId(), Stage: stage, Error: e.Problem, CannotTell: e.CannotTell}
}

func (e *end) isSource() bool   { return e.given.GetRole() == nodev1.Role_ROLE_SOURCE }
func (e *end) copiesDisk() bool { return len(e.given.GetCopiedPools()) > 0 }

func (e *end) step() {
	e.calledOff = e.calledOff || e.now.Sub(e.began) > e.given.GetTimeout().AsDuration()
	var result handover.Outcome
	switch {
	case e.Next == handover.Record:
		e.journal.handovers = append(slices.DeleteFunc(e.journal.handovers, func(r *record) bool {
			return r.given.GetId() == e.given.GetId()
		}), &record{e.given, e.status(e.Recording)})
		e.Seen[e.Recording.String()]++
		e.tell("%s records %s for %s", e.name, e.Recording, e.given.GetVm().GetName())
		result = handover.Done
	case e.isSource():
		result = e.asSource()
	default:
		result = e.asTarget()
	}
	if result == waiting {
		return
	}
	if e.sabotage == ErrorIsRefusal && e.Next == handover.AskFinish && result == handover.Failed {
		result = handover.Stayed
	}
	event := handover.Event{Outcome: result}
	if result == handover.Failed || result == handover.Unavailable {
		event.Problem = string(e.Next) + ": " + string(result)
	}
	e.Progress = e.machine(e.Progress, event)
	if e.Next == handover.Stop {
		e.dropOutgoing()
		e.dropIncoming()
	}
}

func outcome(err error) handover.Outcome {
	switch {
	case err == nil:
		return handover.Done
	case errors.Is(err, hypervisor.ErrUnavailable):
		return handover.Unavailable
	default:
		return handover.Failed
	}
}

func verdictOutcome(verdict droverv1.Verdict) handover.Outcome {
	return map[droverv1.Verdict]handover.Outcome{stayed: handover.Stayed, moved: handover.Moved}[verdict]
}

// destroy yields Done only when the domain is known to be gone.
func (e *end) destroy() handover.Outcome {
	if e.given.GetCold() {
		return handover.Done
	}
	if err := e.libvirt.Destroy(noWait, e.uid); !errors.Is(err, hypervisor.ErrNoDomain) {
		return outcome(err)
	}
	return handover.Done
}
