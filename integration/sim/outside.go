package sim

import (
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"

	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// outsider is what people and backup tools have done to a guest through libvirt.
type outsider struct {
	// movedTo has it without the cluster's having given it.
	movedTo *host
	// unseen is set once that host has not been ready, which is the gap in the roll call.
	unseen bool
	// image holds it since it was saved, at the generation savedAt.
	image   *model.Image
	savedAt uint64
	// paused is set until the person resumes it.
	paused, hung bool
}

func (w *world) interference() []func() {
	return []func(){
		w.toGuest(func(h *host, g *guest) {
			if to := pick(w, w.hosts); to.mayTake(g) {
				if image := h.takeOff(g, hypervisor.Left); image != nil {
					to.putOn(g, image)
				}
			}
		}),
		w.toGuest(func(h *host, g *guest) {
			g.image, g.savedAt = h.takeOff(g, hypervisor.Saved), w.state.VMWithUID(g.uid).GetStatus().GetHostGeneration()
		}),
		w.toGuest(func(h *host, g *guest) {
			booted := h.agent != nil && slices.ContainsFunc(h.agent.workers, func(w *worker) bool {
				return w.vm.GetUid() == g.uid && w.vm.GetAction() == nodev1.Action_ACTION_KEEP && w.booting == nil
			})
			if g.paused = booted && h.libvirt.Pause(atOnce, g.uid) == nil; g.paused {
				w.tell("someone pauses %s on %s", short(g.uid), h.name)
			}
		}),
		func() {
			if g := pick(w, w.known); g != nil {
				w.tell("the QEMU of %s hangs", short(g.uid))
				g.hung = true
			}
		},
		w.freezeLeader,
	}
}

// toGuest returns a fault that befalls a guest which has booted and is in no hand-over, once the cluster is upgraded.
func (w *world) toGuest(act func(*host, *guest)) func() {
	return func() {
		h := pick(w, w.hosts)
		c := pick(w, h.libvirt.Copies())
		status := w.state.VMWithUID(c.UUID).GetStatus()
		if c.Running && w.state.Level() == version.CurrentLevel() && status.GetHost() == h.name && status.GetStartTime() != nil && !w.inHandover(c.UUID) {
			act(h, w.guest(c.UUID))
		}
	}
}

func (w *world) inHandover(uid string) (open bool) {
	for _, h := range w.hosts {
		h.eachEnd(func(of string, _ handover.Stage, _ bool) { open = open || of == uid })
	}
	return open
}

func (h *host) mayTake(g *guest) bool {
	return h.on && !h.down && !g.hasDisk && !slices.ContainsFunc(h.libvirt.Copies(), func(c model.Copy) bool { return c.UUID == g.uid })
}

func (h *host) takeOff(g *guest, end hypervisor.End) *model.Image {
	image := h.libvirt.Save(g.uid, end)
	if image != nil {
		h.tell("%s on %s gets the condition %s through virsh", short(g.uid), h.name, spelling.Of(end.Departure))
		h.departures[g.uid] = end
	}
	return image
}

func (h *host) putOn(g *guest, image *model.Image) {
	h.must(h.libvirt.Restore(image))
	g.movedTo, g.image = h, nil
}

// undo has whoever interfered with a guest finish. A saved guest is restored only if the cluster still waits for it.
func (w *world) undo(g *guest) {
	g.hung = false
	for _, h := range w.hosts {
		if g.paused && h.holds(g.uid) && !h.down && !w.inHandover(g.uid) {
			g.paused = false
			w.must(h.libvirt.Resume(atOnce, g.uid))
		}
	}
	status := w.state.VMWithUID(g.uid).GetStatus()
	switch to := pick(w, w.hosts); {
	case g.image == nil || w.inHandover(g.uid):
	case status.GetHost() == "" || status.GetHostGeneration() != g.savedAt || g.hasDisk && w.calm:
		g.image, g.excused = nil, true
	case to.mayTake(g):
		to.putOn(g, g.image)
	}
}

// watchMoved follows what the cluster can know of the guests that virsh has moved.
func (w *world) watchMoved() {
	for _, g := range w.known {
		status := w.state.VMWithUID(g.uid).GetStatus()
		switch {
		case g.movedTo == nil:
		case !g.movedTo.holds(g.uid) || status.GetHost() == g.movedTo.name && object.Departure(w.state.VMWithUID(g.uid)) == nil:
			g.movedTo, g.unseen = nil, false
		case !w.state.Host(g.movedTo.name).Ready():
			g.unseen = true
		}
	}
}

// settleDepartures does what the conditions ask of a person: gives up a guest that is nowhere, and ends one that has no VM.
func (w *world) settleDepartures() {
	for _, g := range w.known {
		switch vm := w.state.VMWithUID(g.uid); {
		case vm == nil && g.movedTo != nil:
			g.movedTo.killQEMU(g.uid)
		case object.Departure(vm) != nil && g.image == nil && !slices.ContainsFunc(w.hosts, func(h *host) bool { return h.holds(g.uid) }):
			g.unwanted = true
			send(w, vmctl.Stop, &droverv1.StopRequest{Vm: vm.GetMetadata().GetName()})
		}
	}
}

// freezeLeader has the leader hear nothing for a while, and then find that out as package leader does.
func (w *world) freezeLeader() {
	if !w.leading {
		return
	}
	w.tell("the leader is frozen")
	w.Seen["frozen leader"]++
	w.now = w.now.Add(time.Duration(10+w.random.IntN(50)) * time.Second)
	for _, h := range w.hosts {
		h.hangUp()
		w.heard[h.name] = w.now
	}
	w.must(w.turn(hostctl.Woke))
}
