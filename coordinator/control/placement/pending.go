package placement

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// NoteChanges queues the pending VMs that some changes may have helped.
func NoteChanges(t *txn.Turn, changes []state.Change) {
	queue, retry := &t.Backlog().Pending, txn.RetryNone
	var changed []txn.QueuedVM
	for _, change := range changes {
		before, _ := change.Before.(*droverv1.VirtualMachine)
		after, _ := change.After.(*droverv1.VirtualMachine)
		switch {
		case change.Kind != state.KindVM || mayMakeRoom(before, after):
			retry = txn.RetryAll
		case after.GetStatus().GetHost() != "":
			retry = max(retry, txn.RetryDependent)
		case t.State().HasBudgets() && (after == nil || before == nil || redefined(before, after)):
			// A budget counts this VM, and may now allow a preemption. That is rare, so it waits for the tick.
			queue.AtTick = txn.RetryDependent
		}
		if needsTry(before, after) {
			entry := entryOf(t.State(), after)
			entry.Changed = true
			changed = append(changed, entry)
		}
	}
	Retry(t, retry)
	enqueue(queue, changed)
}

// needsTry reports whether a VM has become ready for placement, or has been edited. A new message or nomination is the
// result of a try, and no reason for another.
func needsTry(before, after *droverv1.VirtualMachine) bool {
	if after.GetStatus().GetPhase() != vmctl.Pending {
		return false
	}
	was := before.GetStatus()
	heldBack := was.GetRestartTime() != nil || was.GetRollCall() != 0 || object.Condition(before, vmctl.Conflict) != nil ||
		vmctl.Busy(before) != nil && vmctl.Busy(after) == nil
	return was.GetPhase() != vmctl.Pending || heldBack || redefined(before, after)
}

func redefined(before, after *droverv1.VirtualMachine) bool {
	was, is := before.GetMetadata(), after.GetMetadata()
	return was.GetGeneration() != is.GetGeneration() || !maps.Equal(was.GetLabels(), is.GetLabels())
}

// mayMakeRoom reports whether a change may take a VM out of the way of others, or let it be preempted.
func mayMakeRoom(before, after *droverv1.VirtualMachine) bool {
	was, is := before.GetStatus(), after.GetStatus()
	if was.GetHost() == "" && was.GetNominatedHost() == "" {
		return false
	}
	moved := was.GetHost() != is.GetHost() || was.GetNominatedHost() != is.GetNominatedHost()
	holdEnded := was.GetHoldTime() != nil && is.GetHoldTime() == nil
	conditionEnded := len(is.GetConditions()) < len(was.GetConditions())
	spaceFreed := len(is.GetReservedAmounts()) < len(was.GetReservedAmounts()) || was.GetHotPlug() != nil && is.GetHotPlug() == nil
	return moved || spaceFreed || holdEnded || conditionEnded || redefined(before, after)
}

// Retry has some of the pending VMs tried again. If an earlier round of tries is under way, that is finished first, so
// that its last VMs get their turn. Only VMs of a higher priority than the next in the queue go ahead.
func Retry(t *txn.Turn, which txn.Retry) {
	queue := &t.Backlog().Pending
	queue.Next = max(queue.Next, which)
	next := slices.IndexFunc(queue.VMs, func(entry txn.QueuedVM) bool { return !entry.Changed })
	if which != txn.RetryNone && next >= 0 && queue.VMs[next].Priority < queue.Top {
		priority := queue.VMs[next].Priority
		enqueue(queue, slices.DeleteFunc(listPending(t, which), func(entry txn.QueuedVM) bool { return entry.Priority <= priority }))
	}
}

func listPending(t *txn.Turn, which txn.Retry) (entries []txn.QueuedVM) {
	for vm := range t.State().Pending() {
		if which == txn.RetryAll || dependsOnOtherVMs(t, vm) {
			entries = append(entries, entryOf(t.State(), vm))
		}
	}
	return entries
}

// dependsOnOtherVMs reports whether another VM's arrival can help a pending one: as its partner, by evening out a spread,
// or as a victim.
func dependsOnOtherVMs(t *txn.Turn, vm *droverv1.VirtualMachine) bool {
	spec := vm.GetSpec()
	spread := len(spec.GetTopologySpreadConstraints()) > 0 || spec.GetGroup() != ""
	return spread || spec.GetAffinity().GetPodAffinity() != nil || t.Fleet().MayPreempt(vm)
}

func entryOf(s *state.State, vm *droverv1.VirtualMachine) txn.QueuedVM {
	meta := vm.GetMetadata()
	return txn.QueuedVM{Name: meta.GetName(), Priority: s.Class(vm).GetValue(), Created: meta.GetCreationTimestamp().GetSeconds()}
}

func enqueue(queue *txn.PendingQueue, entries []txn.QueuedVM) {
	if len(entries) == 0 {
		return
	}
	order := func(a, b txn.QueuedVM) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Created, b.Created), cmp.Compare(a.Name, b.Name))
	}
	if len(queue.VMs) == 0 {
		queue.Top = math.MinInt32
	}
	all := append(queue.VMs, entries...) //nolint:gocritic // the queue is rebuilt in place
	slices.SortFunc(all, order)
	queue.Top = max(queue.Top, all[0].Priority)
	queue.VMs = all[:0]
	for _, entry := range all {
		if last := len(queue.VMs) - 1; last >= 0 && order(queue.VMs[last], entry) == 0 {
			queue.VMs[last].Changed = queue.VMs[last].Changed || entry.Changed
		} else {
			queue.VMs = append(queue.VMs, entry)
		}
	}
}

// PlacePending tries the queued VMs in order, until the turn is Busy. VMs that have changed themselves are tried even
// then, but never ahead of one that is before them in the queue.
func PlacePending(t *txn.Turn) (err error) {
	queue := &t.Backlog().Pending
	if queue.Next != txn.RetryNone && !slices.ContainsFunc(queue.VMs, func(entry txn.QueuedVM) bool { return !entry.Changed }) {
		enqueue(queue, listPending(t, queue.Next))
		queue.Next = txn.RetryNone
	}
	retried := false
	for len(queue.VMs) > 0 && err == nil && !t.Full() {
		entry := queue.VMs[0]
		if !entry.Changed && retried && t.Busy() {
			break
		}
		queue.VMs, retried = queue.VMs[1:], retried || !entry.Changed
		if vm := t.State().VM(entry.Name); vm.GetStatus().GetPhase() == vmctl.Pending {
			err = t.Decide(func(d *txn.Draft) error { place(d, vm); return nil })
		}
	}
	return err
}
