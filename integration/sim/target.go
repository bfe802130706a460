package sim

import (
	"errors"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
)

// orphanTime is the same as the real agent's.
const orphanTime = 30 * time.Second

// receiving is a target's part of an end.
type receiving struct {
	incoming hypervisor.Incoming
	offer    hypervisor.Offer
	// asked has the calls that have arrived.
	asked                       map[handover.Action]bool
	taken, prepared, sourceGone bool
	lastHope                    time.Time
}

func (e *end) dropIncoming() {
	if e.incoming != nil {
		e.incoming.Close()
		e.incoming = nil
	}
}

func (e *end) asTarget() handover.Outcome {
	switch cold := e.given.GetCold(); e.Next {
	case handover.Wait, handover.WaitBound:
		return e.wait()
	case handover.Recall:
		return e.recall()
	case handover.Check:
		return e.check()
	case handover.Prepare:
		var err error
		if e.copiesDisk() {
			e.disks[e.uid] = e.given.GetId()
		}
		if !cold {
			e.incoming, _, err = e.libvirt.Receive(noWait, e.offer, hypervisor.Address{Host: e.name}, hypervisor.Mode{})
		}
		e.prepared = err == nil
		return outcome(err)
	case handover.Finish:
		if cold {
			return handover.Done
		}
		_, err := e.incoming.Finish(noWait, nil)
		return outcome(err)
	case handover.Pull:
		return e.pull()
	case handover.Resume:
		return e.resume()
	default:
		e.dropIncoming()
		result := e.destroy()
		if result == handover.Done && e.disks[e.uid] == e.given.GetId() {
			delete(e.disks, e.uid)
		}
		return result
	}
}

func (e *end) wait() handover.Outcome {
	switch bound := e.Next == handover.WaitBound; {
	case e.asked[askPull]:
		return handover.PostCopying
	case e.asked[handover.AskFinish] && (e.incoming != nil || e.given.GetCold()):
		return handover.FinishWanted
	case e.asked[handover.AskFinish], bound && (e.asked[handover.AskSettle] || e.latest.GetWriteOff() || e.latest.GetVerdict() == stayed):
		return handover.Aborted
	case bound:
		return waiting
	case e.asked[handover.AskBind]:
		return handover.PostCopyWanted
	case e.asked[handover.AskPrepare] && !e.taken:
		e.taken = true
		return handover.PrepareWanted
	case e.calledOff:
		return handover.Aborted
	default:
		return waiting
	}
}

func (e *end) recall() handover.Outcome {
	switch state, err := e.libvirt.State(noWait, e.uid); {
	case state.PostCopy:
		return handover.PostCopying
	case errors.Is(err, hypervisor.ErrUnavailable):
		return handover.Unavailable
	case e.latest.GetVerdict() != 0:
		return verdictOutcome(e.latest.GetVerdict())
	case err != nil && e.latest.GetStray():
		return handover.Moved
	case err != nil:
		return handover.Gone
	case !state.Paused || state.Held:
		return handover.Moved
	default:
		return handover.Failed
	}
}

func (e *end) check() handover.Outcome {
	_, hasDisk := e.disks[e.uid]
	switch _, err := e.libvirt.State(noWait, e.uid); {
	case e.calledOff:
		return handover.Aborted
	case err == nil || e.copiesDisk() && hasDisk:
		return handover.Failed
	case errors.Is(err, hypervisor.ErrNoDomain):
		return handover.Done
	default:
		return outcome(err)
	}
}

func (e *end) keepCopy() {
	if e.disks[e.uid] == e.given.GetId() {
		e.disks[e.uid] = ""
	}
}

func (e *end) resume() handover.Outcome {
	e.keepCopy()
	if e.given.GetCold() && e.given.GetJournalId() != e.journal.id {
		return handover.Gone
	} else if e.given.GetCold() {
		return handover.Done
	}
	err := e.libvirt.Resume(noWait, e.uid)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return handover.Gone
	}
	return outcome(err)
}

func (e *end) pull() handover.Outcome {
	if e.incoming != nil {
		_, _ = e.incoming.Pull(noWait, nil) // what libvirt shows afterwards is what counts
		e.dropIncoming()
	}
	e.keepCopy()
	if e.lastHope.IsZero() || !e.sourceGone && !e.latest.GetWriteOff() {
		e.lastHope = e.now
	}
	switch state, err := e.libvirt.State(noWait, e.uid); {
	case errors.Is(err, hypervisor.ErrNoDomain):
		return handover.Gone
	case err != nil || !state.PostCopy:
		return outcome(err)
	case e.now.Sub(e.lastHope) > orphanTime && e.destroy() == handover.Done:
		return handover.Gone
	default:
		return handover.Failed
	}
}
