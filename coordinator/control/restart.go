package control

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The waits before restarts are Kubernetes', but begin lower.
const (
	firstBackoff = time.Second
	lastBackoff  = 5 * time.Minute
	steadyTime   = 10 * time.Minute
)

// restart makes a VM pending that has ended unasked, if its policy says so. One that never ran is
// left failed, as it would only fail again.
func (d *draft) restart(vm *droverv1.VirtualMachine, before *droverv1.VirtualMachineStatus, shutDown bool) bool {
	policy := vm.GetSpec().GetRestartPolicy()
	if policy == 0 && d.state.HighlyAvailable(vm) {
		policy = droverv1.RestartPolicy_RESTART_POLICY_ON_FAILURE
	}
	wanted := policy == droverv1.RestartPolicy_RESTART_POLICY_ALWAYS || policy == droverv1.RestartPolicy_RESTART_POLICY_ON_FAILURE && !shutDown
	if !wanted || knownPhaseOf(before) != running {
		return false
	}
	status := vm.GetStatus()
	if d.now.Sub(before.GetStartTime().AsTime()) < steadyTime {
		status.Restarts = before.GetRestarts()
	}
	wait := min(firstBackoff<<min(status.GetRestarts(), 16), lastBackoff)
	status.Phase, status.Restarts, status.RestartTime = pending, status.GetRestarts()+1, timestamppb.New(d.now.Add(wait))
	status.Message = "on " + before.GetHost() + ": " + status.GetMessage() + "; it is started again after " + wait.String()
	d.warn(vm, "Restarting", "ended %s", status.GetMessage())
	return true
}

// endBackoffs lets the VMs be placed whose wait is over.
func (t *Turn) endBackoffs() error {
	var steps []func(*draft)
	for vm := range t.state.Pending() {
		if due := vm.GetStatus().GetRestartTime(); due != nil && !t.now.Before(due.AsTime()) {
			steps = append(steps, func(d *draft) {
				status := copyOf(d, vm).GetStatus()
				status.RestartTime, status.Message = nil, ""
			})
		}
	}
	return t.untilFull(steps)
}
