package hotplug

import (
	"cmp"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Restart has a running VM shut down. Its user still wants it to run, so it is then placed as any other.
func Restart(t *txn.Turn, request *droverv1.RestartRequest) (*droverv1.RestartResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, request.GetVm())
		if err != nil {
			return err
		}
		if err := CheckRestart(d, vm); err != nil {
			return err
		}
		BeginRestart(d, vm)
		return nil
	})
	return &droverv1.RestartResponse{Vm: t.State().VM(request.GetVm())}, err
}

// CheckRestart returns an error unless a VM can be shut down now, and some host could start it again.
func CheckRestart(d *txn.Draft, vm *droverv1.VirtualMachine) error {
	name := vm.GetMetadata().GetName()
	if obstacle := vmctl.OperationObstacle(vm); obstacle != "" {
		return apierror.New(apierror.WrongPhase, "cannot restart %s: %s", name, obstacle)
	}
	if c := cmp.Or(object.Condition(vm, vmctl.Conflict), object.Condition(vm, vmctl.PausedByLibvirt)); c != nil {
		return apierror.New(apierror.WrongPhase, "cannot restart %s: %s", name, c.GetMessage())
	}
	if whyNot := whyNoHost(d, vm); whyNot != "" {
		return apierror.New(apierror.NoFeasibleHost, "cannot restart %s, as no host could start it again: %s", name, whyNot)
	}
	return nil
}

// BeginRestart shuts down the draft's copy of a VM that CheckRestart has passed.
func BeginRestart(d *txn.Draft, vm *droverv1.VirtualMachine) {
	vm.Status.Phase, vm.Status.Eviction = vmctl.Stopping, nil
	d.Note(vm, "Stopping", "shutting down on %s, to start again", vm.GetStatus().GetHost())
}

// whyNoHost returns "" if some host could boot a VM once its guest has given up its room.
func whyNoHost(d *txn.Draft, vm *droverv1.VirtualMachine) string {
	trial := d.Fleet().Try()
	defer trial.End()
	trial.Vacate(vm.GetMetadata().GetName(), vm.GetStatus().GetHost())
	if x := trial.Cold(vm); len(x.Feasible()) == 0 {
		return x.WhyNot()
	}
	return ""
}
