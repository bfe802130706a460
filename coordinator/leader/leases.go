package leader

import (
	"time"

	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
)

const (
	// leaseInterval is how often requests for leases are answered. All that have arrived share one confirmation by a quorum.
	leaseInterval = 200 * time.Millisecond
	// After a longer gap between two rounds, this process may have been frozen and deposed. Raft would take the replies that have
	// waited in its sockets for a confirmation, so that round is left out.
	longestLeaseGap = time.Second
)

// leaseRequest is a request that has yet to be answered.
type leaseRequest struct {
	session *session
	number  uint64
}

func (a *agents) askLease(s *session, number uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sessions[s.host] == s {
		a.leaseRequests[s] = number
	}
}

// takeLeaseRequests returns the requests of the sessions whose first report is committed. The others wait.
func (a *agents) takeLeaseRequests() (requests []leaseRequest) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for s, number := range a.leaseRequests {
		if s.instructed {
			requests = append(requests, leaseRequest{s, number})
			delete(a.leaseRequests, s)
		}
	}
	return requests
}

// renewLeases answers agents' requests for leases until the term ends. It works beside the turns, so that a busy leader resets no host.
func (t *Term) renewLeases() {
	var requests []leaseRequest
	for last := time.Now(); ; {
		select {
		case <-t.over:
			return
		case <-time.After(leaseInterval):
		}
		requests = append(requests, t.agents.takeLeaseRequests()...)
		if elapsed(last, time.Now()) <= longestLeaseGap && len(requests) > 0 {
			t.answerLeases(requests)
			requests = nil
		}
		last = time.Now()
	}
}

func (t *Term) answerLeases(requests []leaseRequest) {
	if t.replica.VerifyVoters() != nil {
		return
	}
	committed := t.replica.State()
	for _, r := range requests {
		report, _, _ := r.session.latest()
		if lease := hostctl.Lease(committed, r.session.host, report.GetHost().GetBootId(), r.number); lease != nil {
			replace(r.session.leases, lease)
		}
	}
}
