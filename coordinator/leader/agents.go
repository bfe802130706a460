package leader

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// silenceLimit is three heartbeats, and staleLimit one and a half.
	silenceLimit = 12 * time.Second
	staleLimit   = silenceLimit / 2
	// findLimit is how long agents have to find a new leader. They take 15 s to give up one that has vanished.
	findLimit = 20 * time.Second
	// arrivalGap extends findLimit for as long as agents keep arriving, since the rest may only be queueing.
	arrivalGap = 10 * time.Second
	// reconnectLimit lets an agent restart without its host leaving Ready.
	reconnectLimit = 3 * time.Second
	// A gap between two ticks that is longer than longestTick means that this process was frozen.
	longestTick = 5 * time.Second
)

// agents is what the leader knows of who is connected.
type agents struct {
	// news has a value while there is something for a turn to take.
	news chan struct{}
	// greeted counts the sessions whose first report has been accepted.
	greeted prometheus.Gauge

	mu       sync.Mutex
	sessions map[string]*session
	// unread holds the sessions whose latest report has yet to be given to control.
	unread map[*session]bool
	absent map[string]absence
	// leaseRequests has the number of each session's latest request, until that is answered.
	leaseRequests map[*session]uint64
	// lastFound is when the latest agent found this leader for the first time.
	lastFound time.Time
	// lastTick is when silence was last looked for, and woke when this leader last found that it had been frozen.
	lastTick, woke time.Time
}

// absence describes a host that has no session: when it will be called silent, and why.
type absence struct {
	since, deadline time.Time
	why             string
	// seeking is set if its agent has yet to find this leader.
	seeking bool
}

func newAgents(s *state.State, now time.Time, greeted prometheus.Gauge) *agents {
	a := &agents{
		lastTick: now, greeted: greeted, news: make(chan struct{}, 1), sessions: map[string]*session{}, unread: map[*session]bool{},
		absent: map[string]absence{}, leaseRequests: map[*session]uint64{},
	}
	for host := range s.Hosts() {
		if status := host.Status(); status.GetSilentSince() == nil && (host.Ready() || status.GetBootId() != "") {
			a.absent[host.Name] = absence{now, now.Add(findLimit), "its agent has not connected to the new leader", true}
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

// join adds a session. If the host has one already that has not missed a heartbeat, the new one is refused: two
// machines then have the same name, and letting them take turns would give both the same VMs.
func (a *agents) join(s *session) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if old := a.sessions[s.host]; old != nil {
		heard := old.lastHeard()
		if time.Since(heard) < staleLimit {
			return apierror.New(apierror.InUse, "another agent is connected as host %s", s.host)
		}
		old.end(apierror.New(apierror.InUse, "host %s has connected again", s.host))
		a.drop(old, absence{heard, heard.Add(silenceLimit), "its agent has disconnected", false})
	}
	a.sessions[s.host] = s
	return nil
}

func (a *agents) leave(s *session, gone absence) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sessions[s.host] == s {
		a.drop(s, gone)
	}
}

// drop is called with the lock held.
func (a *agents) drop(s *session, gone absence) {
	delete(a.sessions, s.host)
	delete(a.unread, s)
	delete(a.leaseRequests, s)
	if s.greeted {
		a.absent[s.host] = gone
		a.greeted.Dec()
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

// takeReports applies the unread reports. It returns the sessions that should now get their first assignments.
func (t *Term) takeReports(turn *txn.Turn) (greet []*session) {
	a := t.agents
	a.mu.Lock()
	defer a.mu.Unlock()
	for s := range a.unread {
		if turn.Full() {
			break
		}
		delete(a.unread, s)
		report, catalog, rollCall := s.latest()
		if turn.State().Revoked(droverv1.Role_ROLE_HOST, s.host, s.issued) {
			s.end(apierror.New(apierror.Forbidden, "host %s has been removed", s.host))
			continue
		}
		if err := hostctl.Admit(turn.State(), s.host, report); err != nil {
			s.end(err)
			continue
		}
		unfinished, err := control.Report(turn, s.host, report, catalog)
		t.check("take in the report of "+s.host, err)
		if unfinished {
			a.unread[s] = true
		} else if err == nil {
			s.taken(report, rollCall)
		}
		if !s.greeted {
			s.greeted, greet = true, append(greet, s)
			if a.absent[s.host].seeking {
				a.lastFound = time.Now()
			}
			delete(a.absent, s.host)
			a.greeted.Inc()
		}
	}
	if len(a.unread) > 0 {
		a.wake()
	}
	return greet
}

// elapsed returns the time between two readings of the clock. A suspended machine may stop either its monotonic or its wall
// clock, so it uses both.
func elapsed(from, to time.Time) time.Duration {
	return max(to.Sub(from), to.Round(0).Sub(from.Round(0)))
}

// tick returns the time since the last tick.
func (a *agents) tick(now time.Time) time.Duration {
	gap := elapsed(a.lastTick, now)
	a.lastTick = now
	if gap > longestTick {
		a.woke = now
	}
	return gap
}

// noticeSilence marks hosts as not ready whose agents have not been heard. Time during which this leader was frozen
// does not count.
func (t *Term) noticeSilence(turn *txn.Turn) {
	a, now := t.agents, time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	if gap := a.tick(now); gap > longestTick {
		t.logger.Warn("this coordinator has been held up, so the silence of hosts is counted afresh", "for", gap.Truncate(time.Second))
		t.check("count silence afresh", hostctl.Woke(turn))
	}
	if now.Sub(a.woke) < findLimit {
		return
	}
	for host, s := range a.sessions {
		if heard := s.lastHeard(); now.Sub(heard) > silenceLimit {
			why := fmt.Sprintf("its agent has been silent for %s", silenceLimit)
			s.end(apierror.New(apierror.WrongPhase, "host %s: %s", host, why))
			a.drop(s, absence{heard, now, why, false})
		}
	}
	for _, host := range slices.Sorted(maps.Keys(a.absent)) {
		if gone := a.absent[host]; turn.State().Host(host) == nil {
			delete(a.absent, host)
		} else if !now.Before(gone.deadline) && (!gone.seeking || now.Sub(a.lastFound) > arrivalGap) {
			unfinished, err := hostctl.Silent(turn, host, gone.why, slices.MaxFunc([]time.Time{gone.since, a.woke}, time.Time.Compare))
			t.check("mark "+host+" not ready", err)
			if !unfinished {
				delete(a.absent, host)
			}
		}
	}
}

// instruct offers a committed state to the sessions that it may concern.
func (a *agents) instruct(committed *state.State, changes []state.Change, greet []*session) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range greet {
		s.instructed = true
		s.offer(committed)
	}
	for _, change := range changes {
		for _, host := range control.HostsConcerned(committed, change) {
			s := a.sessions[host]
			if s == nil || !s.instructed {
				continue
			}
			s.offer(committed)
			if restore.Reopens(change) || hostctl.Fencing(committed.Host(host)) {
				a.markUnreadLocked(s)
			}
		}
	}
}

// revisit instructs some hosts again, and has their reports taken in again.
func (a *agents) revisit(committed *state.State, hosts []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, host := range hosts {
		if s := a.sessions[host]; s != nil && s.instructed {
			s.offer(committed)
			a.markUnreadLocked(s)
		}
	}
}

func (a *agents) connected() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.sessions))
}
