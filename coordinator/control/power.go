package control

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// requestTime is how long a host has to answer a request.
	requestTime = time.Minute
	// rebootTime is how long after a reboot was asked for a guest that turns itself off is started again.
	rebootTime = time.Hour
)

// PowerCall is a call that asks something of a running guest.
type PowerCall interface {
	call
	GetVm() string
}

// Power has a guest's host carry out an action once. It returns the request, whose outcome the VM's status will show.
func (t *Turn) Power(request PowerCall, action droverv1.PowerAction) (*droverv1.PowerRequest, error) {
	asked := &droverv1.PowerRequest{Id: cmp.Or(request.GetRequestId(), t.newUID()), Action: action, Deadline: timestamppb.New(t.now.Add(requestTime))}
	_, err := t.serve(request, func(d *draft) error {
		vm, err := open[*droverv1.VirtualMachine](d, request.GetVm())
		if err != nil {
			return err
		}
		status, what := vm.GetStatus(), spelling.Of(action)+" "+request.GetVm()
		switch {
		case status.GetPhase() != running || status.GetDisposal() == release || adopting(vm):
			return apierror.New(apierror.WrongPhase, "cannot %s: it is %s, and not running", what, describePhase(status))
		case status.GetMigration() != "":
			return apierror.New(apierror.WrongPhase, "cannot %s: it is migrating; wait for that, or run drover cancel %s", what, status.GetMigration())
		case outstanding(status):
			return apierror.New(apierror.WrongPhase, "cannot %s: its host has yet to answer a request to %s it", what, spelling.Of(status.GetPowerRequest().GetAction()))
		case action == droverv1.PowerAction_POWER_ACTION_RESUME && object.Condition(vm, conflict) != nil:
			return apierror.New(apierror.WrongPhase, "cannot %s: %s", what, object.Condition(vm, conflict).GetMessage())
		}
		if status.PowerRequest = asked; action == droverv1.PowerAction_POWER_ACTION_REBOOT {
			d.clearReboot(vm)
			status.PendingReboot = asked.GetId()
			d.setCondition(vm, rebooting, "it has been asked to reboot")
		}
		return CheckLevel(d.state, version.Conditions, what, status.GetHost())
	})
	return asked, err
}

func describePhase(status *droverv1.VirtualMachineStatus) string {
	return cmp.Or(strings.TrimSuffix(spelling.Of(status.GetPhase())+" ("+status.GetMessage()+")", " ()"), "on no host")
}

func outstanding(status *droverv1.VirtualMachineStatus) bool {
	return status.GetPowerRequest() != nil && !status.GetPowerRequest().GetEnded()
}

func (d *draft) observeRequest(vm *droverv1.VirtualMachine, seen *nodev1.Observation) {
	status := vm.GetStatus()
	request := status.GetPowerRequest()
	if outstanding(status) && seen.GetPowerRequest().GetId() == request.GetId() {
		d.endRequest(vm, seen.GetPowerRequest().GetError())
	}
	if seen.GetRebooted() == status.GetPendingReboot() {
		d.clearReboot(vm)
	}
	// A later pause is not Drover's.
	if request.GetEnded() && object.OrdersPause(request) && len(seen.GetConditions()) == 0 {
		status.PowerRequest = nil
	}
}

func (d *draft) endRequest(vm *droverv1.VirtualMachine, failure string) {
	request := vm.GetStatus().GetPowerRequest()
	if request.Ended, request.Error = true, clipTo(failure, maxCondition); failure == "" {
		return
	}
	d.warn(vm, "RequestFailed", "cannot %s it: %s", spelling.Of(request.GetAction()), failure)
	if vm.GetStatus().GetPendingReboot() == request.GetId() {
		d.clearReboot(vm)
	}
}

func (d *draft) expireRequest(vm *droverv1.VirtualMachine) {
	if status := vm.GetStatus(); outstanding(status) && d.now.After(status.GetPowerRequest().GetDeadline().AsTime()) {
		d.endRequest(vm, status.GetHost()+" has not answered, so it may or may not have been done")
	}
	if d.now.Sub(object.Condition(vm, rebooting).GetSince().AsTime()) > rebootTime {
		d.clearReboot(vm)
	}
}

func (d *draft) clearReboot(vm *droverv1.VirtualMachine) {
	vm.Status.PendingReboot = ""
	d.setCondition(vm, rebooting, "")
}
