package vm

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The waits before restarts follow Kubernetes, except that the first is shorter.
const (
	firstBackoff = time.Second
	lastBackoff  = 5 * time.Minute
	steadyTime   = 10 * time.Minute
	// A dead host's lock on NFS lasts about 100 s, so for that many tries a boot waits no longer than promptBackoff.
	promptTries   = 20
	promptBackoff = 15 * time.Second
)

// restart makes a VM pending again after its guest has ended unasked. It reports false if the VM's policy says not to.
func restart(d *txn.Draft, vm *droverv1.VirtualMachine, before *droverv1.VirtualMachineStatus, end Ending) bool {
	status, policy := vm.GetStatus(), vm.GetSpec().GetRestartPolicy()
	if policy == 0 && d.State().HighlyAvailable(vm) {
		policy = droverv1.RestartPolicy_RESTART_POLICY_ON_FAILURE
	}
	var wait time.Duration
	switch ran := knownPhaseOf(before) == Running; {
	case hostRebooted(d.Turn, before) && policy != droverv1.RestartPolicy_RESTART_POLICY_NEVER:
		status.Message = "its host has rebooted"
	case ran && end.shutDown && before.GetPendingReboot() != "":
		status.Message = "it has shut down for its reboot"
	case ran && policy == droverv1.RestartPolicy_RESTART_POLICY_ALWAYS,
		ran && policy == droverv1.RestartPolicy_RESTART_POLICY_ON_FAILURE && !end.shutDown:
		if d.Now().Sub(before.GetStartTime().AsTime()) < steadyTime {
			status.Restarts = before.GetRestarts()
		}
		wait, status.Restarts = backoff(status.GetRestarts()), status.GetRestarts()+1
	case !ran && !end.shutDown && (before.GetRecovering() || end.mayPass):
		wait, status.Restarts = backoff(before.GetRestarts()), before.GetRestarts()+1
		if before.GetRestarts() < promptTries {
			wait = min(wait, promptBackoff)
		}
		// If this host has failed before, all have been tried, so the list starts afresh.
		if !slices.Contains(before.GetFailedTargets(), before.GetHost()) {
			status.FailedTargets = before.GetFailedTargets()
		}
		status.FailedTargets = append(status.FailedTargets, before.GetHost())
	default:
		return false
	}
	status.Phase, status.Recovering = Pending, true
	why := "on " + before.GetHost() + ": " + status.GetMessage() + "; it is started again"
	status.Message = ""
	if wait > 0 {
		why += " after " + wait.String()
		status.RestartTime, status.Message = timestamppb.New(d.Now().Add(wait)), why
	}
	d.Warn(vm, "Restarting", "ended %s", why)
	return true
}

func backoff(tries uint32) time.Duration { return min(firstBackoff<<min(tries, 16), lastBackoff) }

// hostRebooted reports whether a VM's host has rebooted since it got the VM.
func hostRebooted(t *txn.Turn, status *droverv1.VirtualMachineStatus) bool {
	rebooted := t.State().Host(status.GetHost()).Status().GetRebootTime()
	return rebooted != nil && rebooted.AsTime().After(status.GetArrivalTime().AsTime()) &&
		rebooted.AsTime().After(status.GetStartTime().AsTime())
}

// EndBackoffs releases the pending VMs whose wait before a restart is over.
func EndBackoffs(t *txn.Turn) error {
	var steps []func(*txn.Draft)
	for vm := range t.State().Pending() {
		if due := vm.GetStatus().GetRestartTime(); due != nil && !t.Now().Before(due.AsTime()) {
			steps = append(steps, func(d *txn.Draft) {
				status := txn.Edit(d, vm).GetStatus()
				status.RestartTime, status.Message = nil, ""
			})
		}
	}
	return t.UntilFull(steps)
}
