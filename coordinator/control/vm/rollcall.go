package vm

import (
	"cmp"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// AwaitRollCall keeps a VM from starting until every ready host has reported again that it has no domain of the VM.
func AwaitRollCall(d *txn.Draft, vm *droverv1.VirtualMachine) {
	vm.Status.RollCall = d.State().Revision() + 1
}

// MayRunElsewhere reports whether a VM's guest may be on a host that does not own it.
func MayRunElsewhere(t *txn.Turn, vm *droverv1.VirtualMachine) bool {
	return vm.GetStatus().GetRollCall() != 0 || len(t.State().Sightings(vm)) > 0
}

// AwaitsRollCall reports whether a VM needs a later roll call than the one that began at a revision.
func AwaitsRollCall(s *state.State, last uint64) bool {
	for vm := range s.Watched() {
		if vm.GetStatus().GetRollCall() > last {
			return true
		}
	}
	return false
}

// RollCallHosts returns the hosts that have to answer a roll call. An agent of the first release cannot.
func RollCallHosts(s *state.State) (hosts []string) {
	for h := range s.Hosts() {
		if h.Ready() && h.Reported() && h.Level() >= version.Conditions {
			hosts = append(hosts, h.Name)
		}
	}
	return hosts
}

func awaitingRollCall(t *txn.Turn, revision uint64) (vms []*droverv1.VirtualMachine) {
	for vm := range t.State().Watched() {
		if at := vm.GetStatus().GetRollCall(); at != 0 && at <= revision {
			vms = append(vms, vm)
		}
	}
	return vms
}

// EndRollCall records that every host of RollCallHosts has reported since a revision. If it is unfinished, the caller
// repeats it in the next turn.
func EndRollCall(t *txn.Turn, revision uint64) (unfinished bool, err error) {
	var steps []func(*txn.Draft)
	for _, vm := range ByPriority(t, awaitingRollCall(t, revision)) {
		steps = append(steps, func(d *txn.Draft) {
			status := txn.Edit(d, vm).GetStatus()
			status.RollCall = 0
			if waitsOnlyForRollCall(status) {
				status.Message = ""
			}
			if workOf(vm) != nil {
				Reconcile(d, txn.Edit(d, vm))
			}
		})
	}
	return t.EachStep(steps)
}

// ShowRollCallWait names the hosts that have yet to answer, in the message of each VM that waits only for them.
func ShowRollCallWait(t *txn.Turn, revision uint64, hosts []string) error {
	message := "it is started once it is known not to be on " + spelling.Some(hosts, 3)
	var steps []func(*txn.Draft)
	for _, vm := range awaitingRollCall(t, revision) {
		if status := vm.GetStatus(); waitsOnlyForRollCall(status) {
			steps = append(steps, func(d *txn.Draft) { txn.Edit(d, vm).Status.Message = cmp.Or(status.GetMessage(), message) })
		}
	}
	return t.UntilFull(steps)
}

func waitsOnlyForRollCall(status *droverv1.VirtualMachineStatus) bool {
	return status.GetPhase() == Pending && status.GetRestartTime() == nil
}
