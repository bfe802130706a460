package job

import (
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// reserve gives each waiting step of the jobs, in order, as much room on its target as is free or was the jobs'
// already.
func reserve(d *txn.Draft, jobs ...object.Job) {
	theirs, taken := map[string]quantity.Resources{}, map[string]quantity.Resources{}
	for _, job := range jobs {
		for host, amount := range state.Reservations(d.State().Get(object.KindOf(job), job.GetMetadata().GetName())) {
			theirs[host] = theirs[host].Plus(amount)
		}
	}
	for _, job := range jobs {
		for _, step := range job.GetStatus().GetSteps() {
			target := d.State().Host(step.GetTarget())
			holds := step.GetPhase() == waiting || step.GetPhase() == underWay && step.GetAction() == relocate
			step.Reserved = nil
			if holds && target != nil && !awaitsRestart(d, target.Name) {
				amount := roomNeeded(d, step).AtMost(target.Free().Plus(theirs[target.Name]).Minus(taken[target.Name]))
				step.Reserved, taken[target.Name] = amount.Proto(), taken[target.Name].Plus(amount)
			}
		}
	}
}

// roomNeeded returns what a step's VM will take on its target.
func roomNeeded(d *txn.Draft, step *droverv1.Step) quantity.Resources {
	vm := d.State().VM(step.GetVm())
	if step.GetAction() == relocate {
		return state.Requests(d.State().Hardware(&droverv1.VirtualMachine{Spec: vm.GetSpec()}))
	}
	_, amount := state.Reservation(vm)
	return amount
}

// awaitsRestart reports whether a VM that a drain stopped on a host is about to start there again. It gets the room first.
func awaitsRestart(d *txn.Draft, host string) bool {
	if h := d.State().Host(host); h == nil || h.Object.GetSpec().GetUnschedulable() {
		return false
	}
	for vm := range d.State().RestartingOn(host) {
		if d.Fleet().Target(vm) != "" {
			return true
		}
	}
	return false
}

// release gives up what a step has reserved.
func release(step *droverv1.Step) { step.Reserved = nil }
