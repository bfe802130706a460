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
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// newLeaderHold gives agents time to find a new leader, and the leader time to see how many are missing.
	newLeaderHold = 30 * time.Second
	// Hosts that go silent within sameEventWindow of each other are taken to have a common cause.
	sameEventWindow = 5 * time.Minute

	// The wait between attempts doubles. A host that is alive can reconnect during it.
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
		var hold droverv1.FenceHold
		if together := last - first; together > max(1, hosts*int(policy.GetMaxSilentPercent())/100) {
			hold = droverv1.FenceHold_FENCE_HOLD_MANY_SILENT
		} else if t.Now().Sub(t.State().Term().GetStartTime().AsTime()) < max(newLeaderHold, policy.GetAfter().AsDuration()) {
			hold = droverv1.FenceHold_FENCE_HOLD_NEW_LEADER
		}
		if wanted := policy.GetAutomatic() && !h.Status().GetAgentStopped() && worthFencing(t, h.Name); wanted {
			steps = append(steps, func(d *txn.Draft) { considerFence(d, h, hold, policy.GetAfter().AsDuration()) })
		} else if phase == fenceHeld || phase == fenceDue {
			steps = append(steps, func(d *txn.Draft) { txn.Edit(d, h.Object).Status.Fence = nil })
		}
	}
	return t.UntilFull(steps)
}

// absenceIsPlanned reports whether a host's agent was stopped or the host was drained. Its silence then says nothing
// about the network.
func absenceIsPlanned(t *txn.Turn, h *state.Host) bool {
	return h.Status().GetAgentStopped() || h.Object.GetSpec().GetUnschedulable() && len(slices.Collect(t.State().VMsOn(h.Name))) == 0
}

// Woke is for a leader that was frozen for a while. It then holds fences back as a new leader does.
func Woke(t *txn.Turn) error {
	return t.Decide(func(d *txn.Draft) error { d.EditTerm().StartTime = d.Timestamp(); return nil })
}

func considerFence(d *txn.Draft, h *state.Host, hold droverv1.FenceHold, after time.Duration) {
	fence := h.Status().GetFence()
	waited := d.Now().Sub(fence.GetTime().AsTime())
	switch phase := fence.GetPhase(); {
	case fence.GetAttempts() >= fenceAttempts:
	case hold != 0:
		holdFence(d, h, hold)
	case phase == fenceHeld && fence.GetHold() != droverv1.FenceHold_FENCE_HOLD_NEW_LEADER:
		// When a network heals, the last hosts to reconnect look just like dead ones.
		setFence(d, txn.Edit(d, h.Object), fenceDue, fmt.Sprintf("the other hosts are back, and it has %s to follow", after))
	case phase == fenceDue && waited < after, phase == fenceFailed && waited < firstFenceWait<<(fence.GetAttempts()-1):
	default:
		silence := d.Now().Sub(h.Status().GetSilentSince().AsTime()).Truncate(time.Second)
		beginFence(d, txn.Edit(d, h.Object), fmt.Sprintf("it has been silent for %s, and has highly available VMs", silence))
	}
}

func holdFence(d *txn.Draft, h *state.Host, hold droverv1.FenceHold) {
	why := "the leader is new, and agents may still be looking for it"
	if hold == droverv1.FenceHold_FENCE_HOLD_MANY_SILENT {
		why = fmt.Sprintf("too many hosts have gone silent at once, so the fault is more likely the network's; drover fence %s does not wait",
			h.Name)
	}
	// A cluster below the level that stores the reason keeps its first message.
	if fence := h.Status().GetFence(); fence.GetPhase() == fenceHeld && (fence.GetHold() == hold || d.State().Level() < version.Operations) {
		return
	}
	host := txn.Edit(d, h.Object)
	setFence(d, host, fenceHeld, why)
	host.Status.Fence.Hold = hold
	d.Warn(host, "FenceHeld", "not fenced yet: %s", why)
}

// worthFencing reports whether a host has a highly available VM that could start on another host.
func worthFencing(t *txn.Turn, host string) bool {
	vms := slices.Collect(t.State().VMsOn(host))
	for m := range t.State().MigrationsOn(host) {
		if m.GetStatus().GetPhase() == migration.Unresolved {
			vms = append(vms, t.State().VM(m.GetSpec().GetVm()))
		}
	}
	return slices.ContainsFunc(vms, func(vm *droverv1.VirtualMachine) bool { return wouldFailOver(t.State(), vm) })
}

func wouldFailOver(s *state.State, vm *droverv1.VirtualMachine) bool {
	return s.HighlyAvailable(vm) && state.Wanted(vm) && !isPinned(vm) && !vmctl.Adopting(vm) && object.Departure(vm) == nil
}

// VacateFenced takes the VMs off fenced hosts, the most important first. A migrating VM waits for the outcome of its
// migration. A VM that is being adopted or released stays, because that host's libvirt may start it.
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
		vmctl.SeenGone(d, txn.Edit(d, stored), vmctl.Ending{Final: true},
			"its host was fenced after this: "+object.Departure(stored).GetMessage())
	case phase == vmctl.Starting || phase == vmctl.Running && d.State().HighlyAvailable(stored):
		vm := txn.Edit(d, stored)
		StartAgain(d, vm, status.GetHost())
		vmctl.Reconcile(d, vm)
	default:
		vmctl.SeenGone(d, txn.Edit(d, stored), vmctl.Ending{}, "its host was fenced")
	}
}

// StartAgain makes a VM pending after its host has been fenced.
func StartAgain(d *txn.Draft, vm *droverv1.VirtualMachine, fencedHost string) {
	vmctl.RemoveFromHost(vm, vmctl.Pending, "")
	vm.Status.Recovering = true
	vmctl.AwaitRollCall(d, vm)
	d.Warn(vm, "FailingOver", "its host %s was fenced, so it is started again", fencedHost)
}

// isPinned reports whether a VM can start only on its present host.
func isPinned(vm *droverv1.VirtualMachine) bool {
	status := vm.GetStatus()
	localDisks := slices.ContainsFunc(status.GetPools(), (*droverv1.Pool).GetLocal) || object.HostBound(vm)
	namesDevice := slices.ContainsFunc(object.RunningSpec(vm).GetPciDevices(), object.IsPCIAddress)
	return localDisks || namesDevice || len(status.GetAdoption().GetObstacles()) > 0
}
