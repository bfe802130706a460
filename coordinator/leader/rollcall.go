package leader

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// rollCall is the roll call, in which every ready host lists its domains afresh before a guest that has
// vanished is started again. One is under way at a time, for all the VMs that were waiting when it began.
type rollCall struct {
	// number is the revision at which the latest began.
	number uint64
	open   bool
	// unanswered has the hosts that had not answered at the last count.
	unanswered []string
}

func (r *rollCall) due(committed *state.State) bool {
	return !r.open && vmctl.AwaitsRollCall(committed, r.number)
}

// advanceRollCall takes the roll call as far as it can go. Only a tick counts every host again, as hosts come and go.
func (t *Term) advanceRollCall(turn *txn.Turn, tick bool) {
	r := &t.rollCall
	if committed := t.replica.State(); r.due(committed) {
		r.number, r.open = committed.Revision(), true
	}
	if !r.open {
		return
	}
	r.unanswered = t.agents.skipAnswered(r.unanswered, r.number)
	if tick || len(r.unanswered) == 0 {
		r.unanswered = t.agents.ask(vmctl.RollCallHosts(turn.State()), r.number)
	}
	if len(r.unanswered) > 0 {
		if tick {
			t.check("name the hosts that a roll call waits for", vmctl.ShowRollCallWait(turn, r.number, r.unanswered))
		}
		return
	}
	unfinished, err := vmctl.EndRollCall(turn, r.number)
	t.check("end a roll call", err)
	r.open = unfinished
	if unfinished {
		t.agents.wake()
	}
}

// skipAnswered returns the hosts from the first that has not answered a roll call.
func (a *agents) skipAnswered(hosts []string, number uint64) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(hosts) > 0 && a.sessions[hosts[0]].hasAnswered(number) {
		hosts = hosts[1:]
	}
	return hosts
}

// ask returns those of the hosts that have not answered a roll call, and calls each of them once.
func (a *agents) ask(hosts []string, number uint64) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(hosts, func(host string) bool {
		s := a.sessions[host]
		if s != nil && s.asked != number {
			s.asked = number
			replace(s.rollCalls, number)
		}
		return s.hasAnswered(number)
	})
}

func (s *session) hasAnswered(number uint64) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.answered >= number
}

// taken records that a report has been applied in full. rollCall is the last roll call that the agent had answered when
// it sent the report.
func (s *session) taken(report *nodev1.Report, rollCall uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answered = max(s.answered, rollCall)
	if report == s.report {
		s.read, s.answered = report, s.rollCall
	}
}

// takeAnswer reports whether a message completes the answer to a roll call, with no report left to take in.
func (s *session) takeAnswer(message *nodev1.ConnectRequest) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.withheld || message.GetRollCall() <= s.rollCall {
		return false
	}
	s.rollCall = message.GetRollCall()
	if s.read != nil && s.read == s.report {
		s.answered = s.rollCall
	}
	return s.answered == s.rollCall
}
