package sim

import (
	"maps"
	"slices"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/coordinator/backup"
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
		func() { w.sever(w.victim().name, controlPlane) },
		func() { w.sever(w.victim().name, w.victim().name) },
		func() {
			h := w.victim()
			for _, other := range w.hosts {
				w.sever(h.name, other.name)
			}
			w.sever(h.name, controlPlane)
		},
		func() { w.tell("the leader is lost"); w.depose() },
		func() { w.shaky = w.leading },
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

func (w *world) sever(a, b string) {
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
	case len(w.known) > 0 && w.chance(15):
		w.undo(pick(w, w.known))
	case len(links) > 0 && w.chance(30):
		mended := pick(w, links)
		w.tell("the link between %s and %s is back", mended[0], mended[1])
		delete(w.cut, mended)
	case h.on || w.chance(40):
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
	}
}

func (w *world) mend() {
	clear(w.cut)
	if w.shaky = false; !w.leading {
		w.elect()
	}
	for _, h := range w.hosts {
		h.revive()
	}
	for _, g := range w.known {
		w.undo(g)
	}
}
