package sim

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// guest is the truth about a VM.
type guest struct {
	uid string
	// memory is that of the copy which ran last.
	memory model.Memory
	// excused is set once this boot may end without that being the cluster's fault.
	excused bool
	// unwanted is set once a user has asked for it to be stopped or deleted.
	unwanted, hasDisk bool
}

func (w *world) guest(uid string) *guest {
	if w.guests[uid] == nil {
		w.guests[uid] = &guest{uid: uid}
		w.known = append(w.known, w.guests[uid])
	}
	return w.guests[uid]
}

func (w *world) observe(change model.Change) {
	if change.Kind != model.Ran {
		return
	}
	host, uid, memory := change.Copy.Host, change.Copy.UUID, change.Copy.Memory
	g := w.guest(uid)
	w.tell("%s runs %s", host, short(uid))
	switch {
	case memory.Runs == 0:
		g.excused = false
	case memory != g.memory:
		w.stale = fmt.Sprintf("%s has resumed a stale copy of %s", host, short(uid))
	}
	g.memory = model.Memory{Boot: memory.Boot, Runs: memory.Runs + 1}
}

func (h *host) stoppedOnOrder(uid string) {
	h.tell("%s stops %s", h.name, short(uid))
	if g := h.guest(uid); g.unwanted || h.drained {
		g.excused = true
	}
}

// eachEnd visits the ends that are not over, in journals and in memory, of the migrations to or from the host.
func (h *host) eachEnd(visit func(uid string, stage handover.Stage, here bool)) {
	for _, other := range h.hosts {
		records := other.journal.handovers
		if other.agent != nil {
			records = nil
			for _, e := range other.agent.ends {
				stage := e.Stage
				if e.Next == handover.Record && !handover.Over(e.Recording) {
					stage = e.Recording
				}
				records = append(records, &record{e.given, e.status(stage)})
			}
		}
		for _, r := range records {
			if !handover.Over(r.status.GetStage()) && (other == h || r.given.GetPeer() == h.name) {
				visit(r.given.GetVm().GetUid(), r.status.GetStage(), other == h)
			}
		}
	}
}

// excuseAll excuses the guests that may not survive the loss of the host's power or journal.
func (h *host) excuseAll() {
	for _, c := range h.libvirt.Copies() {
		h.guest(c.UUID).excused = h.guest(c.UUID).excused || c.Memory == h.guest(c.UUID).memory
	}
	h.eachEnd(func(uid string, _ handover.Stage, _ bool) { h.guest(uid).excused = true })
}

// excuseBound excuses the guests that may not survive the loss of the host's connections to libvirt. That ends an
// incoming QEMU which has yet to run, and in post-copy the source cannot take the guest back.
func (h *host) excuseBound() {
	h.eachEnd(func(uid string, stage handover.Stage, here bool) {
		if here && (stage == handover.Bound || stage == handover.Pulling) && !h.runs(uid) {
			h.guest(uid).excused = true
		}
	})
}

func (h *host) runs(uid string) bool {
	return slices.ContainsFunc(h.libvirt.Copies(), func(c model.Copy) bool { return c.UUID == uid && c.Running })
}

// killQEMU excuses the guest, unless this is a target's copy before the switch-over.
func (h *host) killQEMU(uid string) {
	h.tell("the QEMU of %s on %s dies", short(uid), h.name)
	early := false
	h.eachEnd(func(of string, stage handover.Stage, here bool) {
		early = early || of == uid && here && stage == handover.Receiving
	})
	h.guest(uid).excused = h.guest(uid).excused || !early
	h.libvirt.Kill(uid)
}

// checkSafety checks what has to hold after every step.
func (w *world) checkSafety() {
	copies := make([][]model.Copy, len(w.hosts))
	for i, h := range w.hosts {
		copies[i] = h.libvirt.Copies()
	}
	for _, g := range w.known {
		running := 0
		var alive, disk bool
		for i, h := range w.hosts {
			_, here := h.disks[g.uid]
			for _, c := range copies[i] {
				if c.UUID == g.uid {
					alive = alive || c.Memory == g.memory
					if c.Running {
						running++
					}
				}
			}
			disk = disk || here
		}
		switch {
		case running > 1:
			w.breaks("%s runs twice", short(g.uid))
		case !alive && g.memory.Boot != 0 && !g.excused:
			w.breaks("%s has been lost, and no fault explains that", short(g.uid))
		case g.hasDisk && !disk:
			w.breaks("the last copy of the disk of %s has been removed", short(g.uid))
		}
	}
	if w.stale != "" {
		w.breaks("%s", w.stale)
	}
}

// unrest says what is not as it should be in a cluster at rest, or returns "".
func (w *world) unrest() string {
	if w.state.Term().GetRestoration() != nil {
		return "the restore has not ended"
	}
	for m := range w.state.ActiveMigrations() {
		return fmt.Sprintf("migration %s is %v", m.GetMetadata().GetName(), m.GetStatus())
	}
	for _, h := range w.hosts {
		if why := h.unrest(); why != "" {
			return h.name + ": " + why
		}
	}
	for vm := range w.state.VMs() {
		status, name := vm.GetStatus(), vm.GetMetadata().GetName()
		switch phase := status.GetPhase(); {
		case vm.GetMetadata().GetDeletionTimestamp() != nil:
			return name + " is still being deleted"
		case phase == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING && w.drained && status.GetRestartTime() == nil:
		case status.GetRestartTime() != nil && w.host(status.GetLastHost()).lacksDisk(vm):
		// Its boot is tried for ever, in case the disk comes back.
		case phase == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPED &&
			vm.GetSpec().GetPowerState() == droverv1.PowerState_POWER_STATE_STOPPED:
		case phase != droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING &&
			phase != droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED:
			return fmt.Sprintf("%s is %s: %s", name, phase, status.GetMessage())
		case phase == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING && !w.host(status.GetHost()).runs(vm.GetMetadata().GetUid()):
			return name + " is said to run on " + status.GetHost() + ", and does not"
		}
	}
	return ""
}

func (h *host) lacksDisk(vm *droverv1.VirtualMachine) bool {
	_, here := h.disks[vm.GetMetadata().GetUid()]
	return isLocal(vm.GetSpec()) && !here
}

func (h *host) unrest() string {
	stored := h.state.Host(h.name)
	if !stored.Ready() || stored.Status().GetSurvey() != nil || stored.Status().GetFence() != nil || h.agent == nil {
		return "it is not ready"
	}
	for m := range h.state.MigrationsOn(h.name) {
		return "it has yet to finish with " + m.GetMetadata().GetName()
	}
	if len(h.agent.ends) > 0 || len(h.journal.handovers) > 0 {
		return "it still has a hand-over"
	}
	var reserved quantity.Resources
	vms := slices.Collect(h.state.VMsOn(h.name))
	for _, vm := range vms {
		reserved = reserved.Plus(state.Requests(vm.GetSpec()))
	}
	if reserved != stored.Used {
		return fmt.Sprintf("its VMs take %v, and %v is reserved", reserved, stored.Used)
	}
	for _, c := range h.libvirt.Copies() {
		if !c.Running || !c.Whole || !slices.ContainsFunc(vms, func(vm *droverv1.VirtualMachine) bool {
			return vm.GetMetadata().GetUid() == c.UUID
		}) {
			return fmt.Sprintf("it has a leftover: %+v", c)
		}
	}
	for _, g := range h.known {
		if h.disks[g.uid] != "" && !h.journalLost {
			return "it has a half-made disk of " + short(g.uid)
		}
	}
	return ""
}

// describe adds to the story how things stand.
func (w *world) describe() {
	for _, h := range w.hosts {
		if stored := w.state.Host(h.name); stored != nil {
			w.tell("%s has %+v, and its survey is {%v}", h.name, h.libvirt.Copies(), stored.Status().GetSurvey())
		}
		for m := range w.state.MigrationsOn(h.name) {
			w.tell("%s is part of %s: %v", h.name, m.GetMetadata().GetName(), m.GetStatus())
		}
		for _, e := range cmp.Or(h.agent, new(agent)).ends {
			w.tell("%s is at %+v of %s", h.name, e.Progress, e.given.GetVm().GetName())
		}
	}
}
