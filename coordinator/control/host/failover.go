package host

import (
	"fmt"
	"slices"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// newLeaderHold is for agents to find a leader, and for that to see how many have not.
	newLeaderHold = 30 * time.Second
	// sameEventWindow is how close together hosts go silent for that to be one event.
	sameEventWindow = 5 * time.Minute

	// The wait between attempts doubles. In it, a host that is alive can come back.
	fenceAttempts  = 5
	firstFenceWait = 10 * time.Second
)

// FenceSilent begins the fences that are due, or says why they are held back.
func FenceSilent(t *txn.Turn) error {
	var silent []*state.Host
	var since []time.Time
	hosts := 0
	for h := range t.State().Hosts() {
		hosts++
		if h.Status().GetSilentSince() == nil {
			continue
		}
		silent = append(silent, h)
		if !absenceIsPlanned(t, h) {
			since = append(since, h.Status().GetSilentSince().AsTime())
		}
	}
	slices.SortFunc(since, time.Time.Compare)
	policy := t.State().FailoverPolicy()
	var steps []func(*txn.Draft)
	for _, h := range silent {
		began, phase := h.Status().GetSilentSince().AsTime(), h.Status().GetFence().GetPhase()
		if phase == fencing || phase == Fenced || t.Now().Sub(began) < policy.GetAfter().AsDuration() {
			continue
		}
		first, _ := slices.BinarySearchFunc(since, began.Add(-sameEventWindow), time.Time.Compare)
		last, _ := slices.BinarySearchFunc(since, began.Add(sameEventWindow), time.Time.Compare)
		hold := ""
		if together := last - first; together > max(1, hosts*int(policy.GetMaxSilentPercent())/100) {
			hold = fmt.Sprintf("too many hosts have gone silent at once, so the fault is more likely the network's; drover fence %s does not wait", h.Name)
		} else if t.Now().Sub(t.State().Term().GetStartTime().AsTime()) < max(newLeaderHold, policy.GetAfter().AsDuration()) {
			hold = newLeader
		}
		if wanted := policy.GetAutomatic() && !h.Status().GetAgentStopped() && worthFencing(t, h.Name); wanted {
			steps = append(steps, func(d *txn.Draft) { considerFence(d, h, hold, policy.GetAfter().AsDuration()) })
		} else if phase == fenceHeld || phase == fenceDue {
			steps = append(steps, func(d *txn.Draft) { txn.Edit(d, h.Object).Status.Fence = nil })
		}
	}
	return t.UntilFull(steps)
}

// absenceIsPlanned is true of a host whose silence says nothing of the network: its agent was stopped, or it was drained.
func absenceIsPlanned(t *txn.Turn, h *state.Host) bool {
	return h.Status().GetAgentStopped() || h.Object.GetSpec().GetUnschedulable() && len(slices.Collect(t.State().VMsOn(h.Name))) == 0
}

// Woke has a leader that was not listening for a while hold fences back as a new one does.
func Woke(t *txn.Turn) error {
	return t.Decide(func(d *txn.Draft) error { d.EditTerm().StartTime = d.Timestamp(); return nil })
}

const newLeader = "the leader is new, and agents may still be looking for it"

func considerFence(d *txn.Draft, h *state.Host, hold string, after time.Duration) {
	fence := h.Status().GetFence()
	waited := d.Now().Sub(fence.GetTime().AsTime())
	switch phase := fence.GetPhase(); {
	case fence.GetAttempts() >= fenceAttempts, phase == fenceHeld && fence.GetMessage() == hold:
	case hold != "":
		setFence(d, txn.Edit(d, h.Object), fenceHeld, hold)
		d.Warn(h.Object, "FenceHeld", "not fenced yet: %s", hold)
	case phase == fenceHeld && fence.GetMessage() != newLeader:
		// When a network heals, the last hosts to reconnect look just like dead ones.
		setFence(d, txn.Edit(d, h.Object), fenceDue, fmt.Sprintf("the other hosts are back, and it has %s to follow", after))
	case phase == fenceDue && waited < after, phase == fenceFailed && waited < firstFenceWait<<(fence.GetAttempts()-1):
	default:
		silence := d.Now().Sub(h.Status().GetSilentSince().AsTime()).Truncate(time.Second)
		beginFence(d, txn.Edit(d, h.Object), fmt.Sprintf("it has been silent for %s, and has highly available VMs", silence))
	}
}

// worthFencing reports whether a highly available VM waits for a host, and could run without it.
func worthFencing(t *txn.Turn, host string) bool {
	vms := slices.Collect(t.State().VMsOn(host))
	for m := range t.State().MigrationsOn(host) {
		if m.GetStatus().GetPhase() == migration.Unresolved {
			vms = append(vms, t.State().VM(m.GetSpec().GetVm()))
		}
	}
	return slices.ContainsFunc(vms, func(vm *droverv1.VirtualMachine) bool {
		status := vm.GetStatus()
		tied := slices.ContainsFunc(status.GetPools(), (*droverv1.Pool).GetLocal) || len(object.RunningSpec(vm).GetPciDevices()) > 0 || len(status.GetAdoption().GetObstacles()) > 0 ||
			object.HostBound(vm)
		return t.State().HighlyAvailable(vm) && state.Wanted(vm) && !tied && !vmctl.Adopting(vm) && object.Departure(vm) == nil
	})
}

// VacateFenced takes the VMs off fenced hosts, the most important first. One that is migrating waits
// for its verdict. One that is being adopted or released stays, as that host's libvirt may start it.
func VacateFenced(t *txn.Turn) error {
	if t.State().Restoring() {
		return nil
	}
	var vms []*droverv1.VirtualMachine
	for h := range t.State().Hosts() {
		if h.Fenced() {
			vms = slices.AppendSeq(vms, t.State().VMsOn(h.Name))
		}
	}
	var steps []func(*txn.Draft)
	for _, vm := range vmctl.ByPriority(t, vms) {
		if status := vm.GetStatus(); status.GetMigration() == "" && status.GetDisposal() != vmctl.Releasing && !vmctl.Adopting(vm) {
			steps = append(steps, func(d *txn.Draft) { failOver(d, vm) })
		}
	}
	return t.UntilFull(steps)
}

func failOver(d *txn.Draft, stored *droverv1.VirtualMachine) {
	status := stored.GetStatus()
	switch phase := vmctl.KnownPhase(stored); {
	case status.GetDisposal() == vmctl.DeletingDisks:
		if vmctl.HolderOf(d, status).Ready() {
			vm := txn.Edit(d, stored)
			vmctl.RemoveFromHost(vm, vmctl.Stopped, "")
			vm.Status.Disposal = vmctl.DeleteDisks
			vmctl.Reconcile(d, vm)
		}
	case object.Departure(stored) != nil:
		vmctl.SeenGone(d, txn.Edit(d, stored), vmctl.Ending{Final: true}, "its host was fenced after this: "+object.Departure(stored).GetMessage())
	case phase == vmctl.Starting || phase == vmctl.Running && d.State().HighlyAvailable(stored):
		vm := txn.Edit(d, stored)
		StartAgain(d, vm, status.GetHost())
		vmctl.Reconcile(d, vm)
	default:
		vmctl.SeenGone(d, txn.Edit(d, stored), vmctl.Ending{}, "its host was fenced")
	}
}

func StartAgain(d *txn.Draft, vm *droverv1.VirtualMachine, fencedHost string) {
	vmctl.RemoveFromHost(vm, vmctl.Pending, "")
	vm.Status.Recovering = true
	vmctl.AwaitRollCall(d, vm)
	d.Warn(vm, "FailingOver", "its host %s was fenced, so it is started again", fencedHost)
}
