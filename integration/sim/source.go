package sim

import (
	"errors"
	"slices"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
)

// sending is a source's part of an end.
type sending struct {
	outgoing  hypervisor.Outgoing
	offered   hypervisor.Offer
	performed <-chan struct{}
	switched  bool
	pulling   bool
	asking    *call
}

func (e *end) dropOutgoing() {
	if e.outgoing != nil {
		e.outgoing.Close()
		e.outgoing, e.performed = nil, nil
	}
}

func (e *end) asSource() handover.Outcome {
	abortable := []handover.Action{handover.Begin, handover.AskPrepare, handover.Perform, handover.AskBind, handover.Switch}
	switch action := e.Next; {
	case e.calledOff && !e.switched && slices.Contains(abortable, action):
		e.asking = nil
		return handover.Aborted
	case action == handover.Begin:
		return e.begin()
	case action == handover.Perform || action == handover.Switch:
		return e.perform()
	case action == handover.Inspect:
		return e.inspect()
	case action == handover.Feed:
		return e.feed()
	case action == handover.Keep:
		return e.keep()
	case action == handover.Release || action == handover.Abandon:
		return e.release()
	case action == handover.AskSettle && e.latest.GetVerdict() != 0:
		return verdictOutcome(e.latest.GetVerdict())
	case action == handover.AskSettle && e.latest.GetWriteOff():
		return handover.Gone
	default:
		return e.ask(action)
	}
}

func (e *end) begin() handover.Outcome {
	state, err := e.libvirt.State(noWait, e.uid)
	switch _, hasDisk := e.disks[e.uid]; {
	case e.copiesDisk() && !hasDisk, state.Paused, err == nil && e.given.GetCold():
		return handover.Failed
	case e.given.GetCold() && errors.Is(err, hypervisor.ErrNoDomain):
		return handover.Done
	case err == nil:
		e.outgoing, e.offered, err = e.libvirt.Send(noWait, e.uid, hypervisor.SendOptions{})
	}
	return outcome(err)
}

func (e *end) perform() handover.Outcome {
	if e.given.GetCold() {
		return handover.Done
	}
	if e.performed == nil {
		e.performed = e.outgoing.Perform(hypervisor.Destination{URI: e.given.GetPeer()})
	}
	if e.Next == handover.Switch && !e.switched {
		e.switched = true
		_ = e.outgoing.StartPostCopy(noWait) // Perform's result says how that went
	}
	select {
	case <-e.performed:
	default:
		if e.Next == handover.Perform && e.given.GetSettings().GetAllowPostCopy() {
			return handover.PostCopyWanted
		}
		return waiting
	}
	if _, err := e.outgoing.Result(); err != nil || e.Next == handover.Perform {
		return outcome(err)
	}
	return e.inspect()
}

func (e *end) inspect() handover.Outcome {
	switch state, err := e.libvirt.State(noWait, e.uid); {
	case state.PostCopy:
		return handover.PostCopying
	case errors.Is(err, hypervisor.ErrNoDomain):
		return handover.Done
	default:
		return outcome(err)
	}
}

func (e *end) feed() handover.Outcome {
	switch {
	case e.latest.GetArrived():
		return handover.Moved
	case e.latest.GetWriteOff():
		return handover.Gone
	case !e.pulling:
		result := e.ask(askPull)
		e.pulling = result == handover.Moved || result == handover.Stayed
		if result == waiting {
			return waiting
		}
		return handover.Failed
	}
	result := e.ask(inquire)
	if result == handover.Done || result == handover.Gone {
		return handover.Moved
	}
	return result
}

func (e *end) keep() handover.Outcome {
	if e.given.GetCold() {
		return handover.Done
	}
	if result := e.inspect(); result != handover.Done {
		return result
	}
	if e.outgoing != nil {
		_ = e.outgoing.Cancel(noWait) // what libvirt shows afterwards is what counts
		e.dropOutgoing()
	}
	state, err := e.libvirt.State(noWait, e.uid)
	if err == nil && state.Paused && !state.Held {
		err = e.libvirt.Resume(noWait, e.uid)
	}
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return handover.Done
	}
	return outcome(err)
}

func (e *end) release() handover.Outcome {
	e.dropOutgoing()
	if result := e.destroy(); result != handover.Done || e.Next == handover.Abandon || !e.copiesDisk() {
		return result
	}
	if !e.latest.GetArrived() {
		if e.latest.GetWriteOff() {
			return handover.Done
		}
		switch result := e.ask(inquire); result {
		case handover.Done:
		case handover.Gone:
			return handover.Done // the disk is kept, as the guest is not known to have run on its copy
		default:
			return result
		}
	}
	delete(e.disks, e.uid)
	return handover.Done
}
