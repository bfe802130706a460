package leader

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
)

const (
	// silenceLimit is three heartbeats. It is also how long agents have to find a new leader.
	silenceLimit = 15 * time.Second
	// reconnectLimit lets an agent restart without its host leaving Ready.
	reconnectLimit = 3 * time.Second
)

// agents is what the leader knows of who is connected.
type agents struct {
	// news has a value while there is something for a turn to take.
	news chan struct{}

	mu       sync.Mutex
	sessions map[string]*session
	// unread holds the sessions whose latest report has yet to be given to control.
	unread map[*session]bool
	absent map[string]absence
}

// absence is when, and why, a host without a session will be called not ready.
type absence struct {
	deadline time.Time
	why      string
}

func newAgents(s *state.State, now time.Time) *agents {
	a := &agents{news: make(chan struct{}, 1), sessions: map[string]*session{}, unread: map[*session]bool{}, absent: map[string]absence{}}
	for host := range s.Hosts() {
		if host.Ready() {
			a.absent[host.Name] = absence{now.Add(silenceLimit), "its agent has not connected to the new leader"}
		}
	}
	return a
}

func (a *agents) wake() {
	select {
	case a.news <- struct{}{}:
	default:
	}
}

// join keeps the session that is there. If that one is dead, its silence will end it; if it is not,
// two machines have one name, and to let them take turns would give both the same VMs.
func (a *agents) join(s *session) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sessions[s.host] != nil {
		return apierror.New(apierror.InUse, "another agent is connected as host %s", s.host)
	}
	a.sessions[s.host] = s
	return nil
}

func (a *agents) leave(s *session, gone absence) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sessions[s.host] != s {
		return
	}
	delete(a.sessions, s.host)
	delete(a.unread, s)
	if s.greeted {
		a.absent[s.host] = gone
	}
}

func (a *agents) markUnread(s *session) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.markUnreadLocked(s)
}

func (a *agents) markUnreadLocked(s *session) {
	if a.sessions[s.host] == s {
		a.unread[s] = true
		a.wake()
	}
}

// takeReports returns the sessions that are due their first assignments.
func (t *Term) takeReports(turn *control.Turn) (greet []*session) {
	a := t.agents
	a.mu.Lock()
	defer a.mu.Unlock()
	for s := range a.unread {
		if turn.Full() {
			break
		}
		delete(a.unread, s)
		report, catalog := s.latest()
		if err := control.CheckIdentity(turn.State(), s.host, report); err != nil {
			s.end(err)
			continue
		}
		unfinished, err := turn.Report(s.host, report, catalog)
		if t.check("take in the report of "+s.host, err); unfinished {
			a.unread[s] = true
		}
		if !s.greeted {
			s.greeted, greet = true, append(greet, s)
			delete(a.absent, s.host)
		}
	}
	if len(a.unread) > 0 {
		a.wake()
	}
	return greet
}

func (t *Term) noticeSilence(turn *control.Turn) {
	a, now := t.agents, time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	for host, s := range a.sessions {
		if s.silentFor(now) > silenceLimit {
			why := fmt.Sprintf("its agent has been silent for %s", silenceLimit)
			s.end(apierror.New(apierror.WrongPhase, "host %s: %s", host, why))
			delete(a.sessions, host)
			delete(a.unread, s)
			a.absent[host] = absence{now, why}
		}
	}
	for _, host := range slices.Sorted(maps.Keys(a.absent)) {
		if gone := a.absent[host]; turn.State().Host(host) == nil {
			delete(a.absent, host)
		} else if !now.Before(gone.deadline) {
			unfinished, err := turn.NotReady(host, gone.why)
			if t.check("mark "+host+" not ready", err); !unfinished {
				delete(a.absent, host)
			}
		}
	}
}

// instruct offers a committed state to the sessions that it may concern.
func (a *agents) instruct(committed *state.State, changes []state.Change, greet []*session) {
	for _, s := range greet {
		s.offer(committed)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, change := range changes {
		for _, host := range control.HostsConcerned(committed, change) {
			s := a.sessions[host]
			if s == nil || !s.greeted {
				continue
			}
			// What control set aside in a report during a migration may count now.
			if s.offer(committed); change.Kind == state.KindMigration {
				a.markUnreadLocked(s)
			}
		}
	}
}
