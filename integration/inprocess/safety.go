package inprocess

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/drover-kvm/drover/integration/model"
)

// Rule is something that must never happen to a guest, whatever fails.
type Rule string

// The rules that are checked at every change of a guest.
const (
	RunsTwice      Rule = "runs twice"
	ResumedStale   Rule = "was resumed from stale memory"
	ResumedUnasked Rule = "was paused on purpose, and was resumed unasked"
	RebootedTwice  Rule = "was rebooted more often than was asked"
	Lost           Rule = "was lost, and no fault explains that"
	StartedEarly   Rule = "was started before the restore was confirmed"
)

type violation struct {
	vm   string
	rule Rule
}

// safety knows the truth about every guest, and checks each change against the rules.
type safety struct {
	log *clusterLog

	mu     sync.Mutex
	guests map[string]*guest // by the VM's name
	broken []violation
	closed bool
	// failing counts, by host, the faults that are being injected at this instant.
	failing map[string]int
	// stopsAllowed has the hosts on which a drain has been allowed to stop VMs.
	stopsAllowed map[string]bool
	// anyJournalLost excuses a forgotten pause, as the journal is where a hand-over keeps that.
	anyJournalLost bool
	// restoring is set from a restore until the operator tries to confirm it. surveyed has the hosts that are known to have heard of it.
	restoring bool
	surveyed  map[string]bool
}

// guest is the truth about one VM.
type guest struct {
	boot
	boots int
	// unwanted is set once a user has asked for it to be stopped or deleted.
	unwanted bool
	// stopsAsked and stopsDone count the calls to stop or delete it, and the stops that are known to have taken effect.
	stopsAsked, stopsDone int
	// wantedAgain is set if a start has certainly come after every stop. The next boot then clears unwanted.
	wantedAgain bool
	// leaving is set while virsh takes it off its host.
	leaving bool
	// resumes and reboots count the requests that have not been used up.
	resumes, reboots int
	rebooted         int
}

func (g *guest) askToStop() {
	g.unwanted, g.wantedAgain = true, false
	g.stopsAsked++
}

// boot is the truth about one boot of a guest.
type boot struct {
	// memory is that of the copy which ran last.
	memory model.Memory
	// target is the last host to have made a copy since then.
	target string
	// paused is set from a pause on purpose until the guest runs again. byVirsh tells that from a pause through Drover.
	paused, byVirsh bool
	// excused is set once a fault has happened that this boot may not survive.
	excused bool
	// locked is set while QEMU's lock on the disk is all that keeps the guest from a second boot.
	locked bool
}

// update calls change with a guest, under the lock.
func (s *safety) update(name string, change func(*guest)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.guests[name] == nil {
		s.guests[name] = new(guest)
	}
	change(s.guests[name])
}

func (s *safety) observe(change model.Change) {
	c := change.Copy
	if strings.HasPrefix(c.Name, "drover-canary-") {
		return // it is no one's guest; AwaitRest checks that it is removed
	}
	s.update(c.Name, func(g *guest) {
		switch change.Kind {
		case model.Made:
			g.target = c.Host
		case model.Ran:
			s.log.tell("%s runs on %s", c.Name, c.Host)
			s.ran(g, change)
		case model.Paused:
			s.log.tell("%s is paused on %s", c.Name, c.Host)
			g.paused, g.byVirsh = true, false
		case model.Rebooted:
			s.log.tell("%s reboots on %s", c.Name, c.Host)
			s.forbid(g.reboots == 0, c, RebootedTwice)
			g.reboots--
			g.rebooted++
		case model.Doomed:
			g.excused = true
		case model.Ended:
			s.log.tell("%s ends on %s: %s", c.Name, c.Host, change.End.Cause)
			s.ended(g, change)
		}
	})
}

func (s *safety) ran(g *guest, change model.Change) {
	c := change.Copy
	s.forbid(slices.ContainsFunc(change.Others, func(other model.Copy) bool { return other.Running }), c, RunsTwice)
	switch {
	case c.Memory.Runs == 0:
		s.forbid(s.surveyed[c.Host], c, StartedEarly)
		g.boot = boot{}
		g.boots++
		g.unwanted = g.unwanted && !g.wantedAgain
	case c.Memory != g.memory:
		s.forbid(true, c, ResumedStale)
	case g.paused && g.resumes > 0:
		g.resumes--
	case g.paused:
		// To shut a guest down, Drover may end a pause of its own, and no other.
		toShutDown := !g.byVirsh && (g.unwanted || s.stopsAllowed[c.Host])
		s.forbid(!toShutDown && !s.anyJournalLost, c, ResumedUnasked)
	}
	g.memory = model.Memory{Boot: c.Memory.Boot, Runs: c.Memory.Runs + 1}
	g.target = ""
	g.paused, g.byVirsh = false, false
}

func (s *safety) ended(g *guest, change model.Change) {
	c := change.Copy
	current := func(c model.Copy) bool { return c.Memory == g.memory && c.Memory.Boot != 0 }
	feedsAnother := slices.ContainsFunc(change.Others, func(other model.Copy) bool { return current(other) && !other.Whole })
	onlyStaleOthers := !slices.ContainsFunc(change.Others, func(other model.Copy) bool { return other.Incoming || current(other) })
	if current(c) {
		g.locked = false
	}
	switch {
	case s.failing[c.Host] > 0:
		// Until a pre-copy is finished, the source has all that the target has.
		spare := c.Incoming && c.Whole
		g.excused = g.excused || current(c) && !spare || feedsAnother
	case g.excused || g.leaving || g.unwanted:
	case s.stopsAllowed[c.Host] && (len(change.Others) == 0 || change.End.ShutDown && onlyStaleOthers):
		// A drain may shut a guest down while the source of an earlier migration has yet to remove its copy.
	default:
		s.forbid(feedsAnother || current(c) && !slices.ContainsFunc(change.Others, current), c, Lost)
	}
}

func (s *safety) forbid(happened bool, c model.Copy, rule Rule) {
	if happened && !s.closed {
		s.log.tell("BROKEN on %s: %s %s", c.Host, c.Name, rule)
		s.broken = append(s.broken, violation{c.Name, rule})
	}
}

// set changes the cluster-wide facts under the lock.
func (s *safety) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// fault injects one on a host. The copies that end there meanwhile are put down to it.
func (s *safety) fault(host string, inject func()) {
	s.set(func() { s.failing[host]++ })
	inject()
	s.set(func() { s.failing[host]-- })
}

// outside runs a use of virsh that takes a guest off its host with its memory, which is no loss.
func (s *safety) outside(name string, takeOff func()) {
	s.update(name, func(g *guest) { g.leaving = true })
	takeOff()
	s.update(name, func(g *guest) { g.leaving = false })
}

// hostLost excuses the guests that were last sent to a host. If it can give no verdict, their sources must not resume them.
func (s *safety) hostLost(host string) {
	s.set(func() {
		for _, g := range s.guests {
			g.excused = g.excused || g.target == host
		}
	})
}

func (s *safety) journalLost(host string) {
	s.hostLost(host)
	s.set(func() { s.anyJournalLost = true })
}

// AnyJournalLost reports whether LoseJournal has been called.
func (c *Cluster) AnyJournalLost() (lost bool) {
	c.safety.set(func() { lost = c.safety.anyJournalLost })
	return lost
}

func (s *safety) imageLocked(name string) (locked bool) {
	s.update(name, func(g *guest) { locked = g.locked })
	return locked
}

func (s *safety) isBroken() (broken bool) {
	s.set(func() { broken = len(s.broken) > 0 })
	return broken
}

// close ends the checks, and describes the violations.
func (s *safety) close() (broken []string) {
	s.set(func() {
		s.closed = true
		for _, v := range s.broken {
			broken = append(broken, fmt.Sprintf("%s %s", v.vm, v.rule))
		}
	})
	return broken
}

// AwaitViolation is for a test that sabotages the cluster. It waits until a rule is broken, and then ends the checks.
func (c *Cluster) AwaitViolation(want Rule) {
	c.Helper()
	s := c.safety
	c.Await("a guest "+string(want), s.isBroken)
	s.set(func() {
		if s.broken[0].rule == want {
			s.broken, s.closed = nil, true
		}
	})
}
