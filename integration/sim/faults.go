package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/coordinator/backup"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
)

// victim is most often a host that is in the middle of a migration.
func (w *world) victim() *host {
	busy := slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool {
		return h.agent == nil || !slices.ContainsFunc(h.agent.ends, func(e *end) bool { return !handover.Over(e.Stage) })
	})
	if len(busy) > 0 && w.chance(80) {
		return pick(w, busy)
	}
	return pick(w, w.hosts)
}

func (w *world) faults() []func() {
	return []func(){
		func() { w.victim().crashAgent() },
		func() {
			h := w.victim()
			w.tell("the libvirtd of %s dies", h.name)
			h.excuseBound()
			h.setDown(true)
		},
		func() { w.victim().powerOff() },
		func() {
			if h := w.victim(); len(h.libvirt.Copies()) > 0 {
				h.killQEMU(pick(w, h.libvirt.Copies()).UUID)
			}
		},
		func() { w.cutLink(w.victim().name, controlPlane) },
		func() { w.cutLink(w.victim().name, w.victim().name) },
		func() {
			h := w.victim()
			for _, other := range w.hosts {
				w.cutLink(h.name, other.name)
			}
			w.cutLink(h.name, controlPlane)
		},
		func() { w.tell("the leader is lost"); w.loseLeader() },
		func() { w.diesInCommit = w.leading },
		w.freezeLeader,
		func() {
			if h := w.victim(); w.chance(30) {
				h.crashAgent()
				w.tell("%s loses its journal", h.name)
				h.excuseAll()
				h.newJournal()
				w.journalLost = true
			}
		},
		func() {
			if len(w.snapshots) == 0 || w.chance(50) {
				w.snapshots = append(w.snapshots, backup.File{State: w.state, Time: w.now})
			} else if w.chance(60) {
				w.restore(pick(w, w.snapshots))
			}
		},
	}
}

func (h *host) crashAgent() {
	h.tell("the agent of %s dies", h.name)
	h.excuseBound()
	h.killAgent()
}

// freezeLeader stops the leader for a while. When it wakes, it notices that as package leader does.
func (w *world) freezeLeader() {
	if !w.leading {
		return
	}
	w.tell("the leader is frozen")
	w.Seen["frozen leader"]++
	w.pass(time.Duration(10+w.random.IntN(50)) * time.Second)
	for _, h := range w.hosts {
		h.hangUp()
		w.heard[h.name] = w.now
	}
	w.must(w.turn(hostctl.Woke))
}

func (w *world) cutLink(a, b string) {
	if a != b {
		w.tell("the link between %s and %s is cut", a, b)
		w.cut[link(a, b)] = true
	}
}

// repair mends one thing, if it finds that broken.
func (w *world) repair() {
	h := pick(w, w.hosts)
	switch links := slices.SortedFunc(maps.Keys(w.cut), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }); {
	case !w.leading:
		w.elect()
	case len(links) > 0 && w.chance(30):
		mended := pick(w, links)
		w.tell("the link between %s and %s is back", mended[0], mended[1])
		delete(w.cut, mended)
	case h.on || w.chance(40) && !w.now.Before(w.lull):
		h.revive()
	}
}

func (h *host) revive() {
	switch {
	case !h.on:
		h.powerOn()
	case h.down:
		h.tell("the libvirtd of %s is back", h.name)
		h.setDown(false)
	case h.agent == nil:
		h.tell("the agent of %s is back", h.name)
		h.startAgent()
	case h.agent.frozen && (h.calm || h.chance(20)):
		h.tell("the agent of %s wakes", h.name)
		h.agent.frozen = false
	}
}

func (w *world) repairAll() {
	clear(w.cut)
	w.diesInCommit = false
	if !w.leading {
		w.elect()
	}
	for _, h := range w.hosts {
		h.revive()
	}
}
