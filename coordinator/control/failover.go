package control

import (
	"fmt"
	"slices"
	"time"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// newLeaderHold is for agents to find a leader, and for that to see how many have not.
	newLeaderHold = 30 * time.Second
	// atOnce is how close together hosts go silent for that to be one event.
	atOnce = 5 * time.Minute

	// The wait between attempts doubles. In it, a host that is alive can come back.
	fenceAttempts  = 5
	firstFenceWait = 10 * time.Second
)

// fenceSilent begins the fences that are due, or says why they are held back.
func (t *Turn) fenceSilent() error {
	var silent []*state.Host
	var since []time.Time
	hosts := 0
	for h := range t.state.Hosts() {
		if hosts++; h.Status().GetSilentSince() == nil {
			continue
		}
		if silent = append(silent, h); !t.absenceIsPlanned(h) {
			since = append(since, h.Status().GetSilentSince().AsTime())
		}
	}
	slices.SortFunc(since, time.Time.Compare)
	policy := t.state.FailoverPolicy()
	var steps []func(*draft)
	for _, h := range silent {
		began, phase := h.Status().GetSilentSince().AsTime(), h.Status().GetFence().GetPhase()
		if phase == fencing || phase == fenced || t.now.Sub(began) < policy.GetAfter().AsDuration() {
			continue
		}
		first, _ := slices.BinarySearchFunc(since, began.Add(-atOnce), time.Time.Compare)
		last, _ := slices.BinarySearchFunc(since, began.Add(atOnce), time.Time.Compare)
		hold := ""
		if together := last - first; together > max(1, hosts*int(policy.GetMaxSilentPercent())/100) {
			hold = fmt.Sprintf("too many hosts have gone silent at once, so the fault is more likely the network's; drover fence %s does not wait", h.Name)
		} else if t.now.Sub(t.state.Term().GetStartTime().AsTime()) < max(newLeaderHold, policy.GetAfter().AsDuration()) {
			hold = newLeader
		}
		if wanted := policy.GetAutomatic() && !h.Status().GetAgentStopped() && t.worthFencing(h.Name); wanted {
			steps = append(steps, func(d *draft) { d.considerFence(h, hold, policy.GetAfter().AsDuration()) })
		} else if phase == fenceHeld || phase == fenceDue {
			steps = append(steps, func(d *draft) { copyOf(d, h.Object).Status.Fence = nil })
		}
	}
	return t.untilFull(steps)
}

// absenceIsPlanned is true of a host whose silence says nothing of the network: its agent was stopped, or it was drained.
func (t *Turn) absenceIsPlanned(h *state.Host) bool {
	return h.Status().GetAgentStopped() || h.Object.GetSpec().GetUnschedulable() && len(slices.Collect(t.state.VMsOn(h.Name))) == 0
}

// Woke has a leader that was not listening for a while hold fences back as a new one does.
func (t *Turn) Woke() error {
	return t.decide(func(d *draft) error { d.openTerm().StartTime = d.timestamp(); return nil })
}

const newLeader = "the leader is new, and agents may still be looking for it"

func (d *draft) considerFence(h *state.Host, hold string, after time.Duration) {
	fence := h.Status().GetFence()
	waited := d.now.Sub(fence.GetTime().AsTime())
	switch phase := fence.GetPhase(); {
	case fence.GetAttempts() >= fenceAttempts, phase == fenceHeld && fence.GetMessage() == hold:
	case hold != "":
		d.setFence(copyOf(d, h.Object), fenceHeld, hold)
		d.warn(h.Object, "FenceHeld", "not fenced yet: %s", hold)
	case phase == fenceHeld && fence.GetMessage() != newLeader:
		// When a network heals, the last hosts to reconnect look just like dead ones.
		d.setFence(copyOf(d, h.Object), fenceDue, fmt.Sprintf("the other hosts are back, and it has %s to follow", after))
	case phase == fenceDue && waited < after, phase == fenceFailed && waited < firstFenceWait<<(fence.GetAttempts()-1):
	default:
		silence := d.now.Sub(h.Status().GetSilentSince().AsTime()).Truncate(time.Second)
		d.beginFence(copyOf(d, h.Object), fmt.Sprintf("it has been silent for %s, and has highly available VMs", silence))
	}
}

// worthFencing reports whether a highly available VM waits for a host, and could run without it.
func (t *Turn) worthFencing(host string) bool {
	vms := slices.Collect(t.state.VMsOn(host))
	for m := range t.state.MigrationsOn(host) {
		if m.GetStatus().GetPhase() == unresolved {
			vms = append(vms, t.state.VM(m.GetSpec().GetVm()))
		}
	}
	return slices.ContainsFunc(vms, func(vm *droverv1.VirtualMachine) bool {
		status := vm.GetStatus()
		tied := slices.ContainsFunc(status.GetPools(), (*droverv1.Pool).GetLocal) || len(object.RunningSpec(vm).GetPciDevices()) > 0 || len(status.GetAdoption().GetObstacles()) > 0 ||
			object.HostBound(vm)
		return t.state.HighlyAvailable(vm) && state.Wanted(vm) && !tied && !adopting(vm) && object.Departure(vm) == nil
	})
}

// vacateFenced takes the VMs off fenced hosts, the most important first. One that is migrating waits
// for its verdict. One that is being adopted or released stays, as that host's libvirt may start it.
func (t *Turn) vacateFenced() error {
	if t.state.Restoring() {
		return nil
	}
	var vms []*droverv1.VirtualMachine
	for h := range t.state.Hosts() {
		if h.Fenced() {
			vms = slices.AppendSeq(vms, t.state.VMsOn(h.Name))
		}
	}
	var steps []func(*draft)
	for _, vm := range t.byPriority(vms) {
		if status := vm.GetStatus(); status.GetMigration() == "" && status.GetDisposal() != release && !adopting(vm) {
			steps = append(steps, func(d *draft) { d.failOver(vm) })
		}
	}
	return t.untilFull(steps)
}

func (d *draft) failOver(stored *droverv1.VirtualMachine) {
	status := stored.GetStatus()
	switch phase := knownPhase(stored); {
	case status.GetDisposal() == deletingDisks:
		if d.holderOf(status).Ready() {
			vm := copyOf(d, stored)
			unhost(vm, stopped, "")
			vm.Status.Disposal = deleteDisks
			d.steer(vm)
		}
	case object.Departure(stored) != nil:
		d.seenGone(copyOf(d, stored), ending{final: true}, "its host was fenced after this: "+object.Departure(stored).GetMessage())
	case phase == starting || phase == running && d.state.HighlyAvailable(stored):
		vm := copyOf(d, stored)
		d.startAgain(vm, status.GetHost())
		d.steer(vm)
	default:
		d.seenGone(copyOf(d, stored), ending{}, "its host was fenced")
	}
}

func (d *draft) startAgain(vm *droverv1.VirtualMachine, fencedHost string) {
	unhost(vm, pending, "")
	vm.Status.Recovering = true
	d.awaitRollCall(vm)
	d.warn(vm, "FailingOver", "its host %s was fenced, so it is started again", fencedHost)
}
