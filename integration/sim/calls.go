package sim

import (
	"errors"
	"slices"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
)

// These are the calls of a source that are not actions of their own.
const (
	askPull handover.Action = "ask to pull"
	// inquire yields Done if the guest has arrived, and Gone if the target's part is over without that.
	inquire handover.Action = "inquire"
)

// patience is how many of its steps a source waits for an answer.
const patience = 12

// call is a source's request or, once it has an answer, the target's reply. Either may be lost, come
// after the source has given up or an agent has restarted, or come twice.
type call struct {
	what       handover.Action
	id         string
	from, to   *host
	offer      hypervisor.Offer
	sourceGone bool
	answer     handover.Outcome
	// origin is the request as its source holds it.
	origin      *call
	polls       int
	heard, slow bool
}

func (e *end) ask(what handover.Action) handover.Outcome {
	if what == handover.Dismiss {
		what = handover.AskSettle
	}
	if e.asking == nil || e.asking.what != what {
		_, err := e.libvirt.State(noWait, e.uid)
		e.asking = &call{
			what: what, id: e.given.GetId(), from: e.host, to: e.world.host(e.given.GetPeer()),
			offer: e.offered, sourceGone: errors.Is(err, hypervisor.ErrNoDomain),
		}
		e.asking.origin = e.asking
		e.calls = append(e.calls, new(*e.asking))
	}
	c := e.asking
	c.polls++
	if c.answer == waiting && c.polls < patience {
		return waiting
	}
	e.asking = nil
	if c.answer == waiting {
		return handover.Failed
	}
	return c.answer
}

func (w *world) deliver(i int) {
	c := w.calls[i]
	c.slow = c.slow || w.chance(3)
	if c.slow && !w.calm && w.chance(97) {
		return
	}
	if w.calm || w.chance(95) {
		w.calls = slices.Delete(w.calls, i, i+1)
	} else {
		w.Seen["repeated call"]++
	}
	switch {
	case w.cut[link(c.from.name, c.to.name)] || !w.calm && w.chance(3):
		w.Seen["lost call"]++
	case c.answer != waiting:
		c.origin.answer = c.answer
	case c.to.agent != nil:
		if c.origin.polls >= patience {
			w.Seen["late call"]++
		}
		c.to.agent.served = append(c.to.agent.served, new(*c))
	}
}

// serve passes calls on to the ends that they are for, and answers from what those have done.
func (h *host) serve() {
	h.agent.served = slices.DeleteFunc(h.agent.served, func(c *call) bool {
		if e := h.end(c.id); e != nil {
			c.answer = e.hear(c)
			if c.answer != waiting {
				c.slow = false
				h.calls = append(h.calls, c)
				return true
			}
		}
		c.polls++
		return c.polls > 4*patience
	})
}

func (e *end) hear(c *call) handover.Outcome {
	if e.asked == nil {
		e.asked = map[handover.Action]bool{}
	}
	if !c.heard {
		c.heard, e.asked[c.what] = true, true
		e.calledOff, e.sourceGone = e.calledOff || c.what == handover.AskSettle, c.sourceGone && c.what == inquire
		if c.what == handover.AskPrepare {
			e.offer = c.offer
		}
	}
	verdict, _ := handover.Verdict(e.Stage)
	switch over := handover.Over(e.Stage); {
	case c.what == handover.AskPrepare && e.prepared, c.what == handover.AskBind && e.Stage == handover.Bound:
		return handover.Done
	case (c.what == handover.AskPrepare || c.what == handover.AskBind) && over:
		return handover.Aborted
	case c.what == handover.AskPrepare || c.what == handover.AskBind:
		return waiting
	case c.what != inquire:
		return verdict
	case e.Stage == handover.Arrived && e.Problem == "":
		return handover.Done
	case over:
		return handover.Gone
	default:
		return handover.Failed
	}
}
