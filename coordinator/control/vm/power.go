package vm

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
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
	txn.Call
	GetVm() string
}

// Power has a guest's host carry out an action once. It returns the request, whose outcome the VM's status will show.
func Power(t *txn.Turn, request PowerCall, action droverv1.PowerAction) (*droverv1.PowerRequest, error) {
	asked := &droverv1.PowerRequest{Id: cmp.Or(request.GetRequestId(), t.NewUID()), Action: action, Deadline: timestamppb.New(t.Now().Add(requestTime))}
	_, err := t.Serve(request, func(d *txn.Draft) error {
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, request.GetVm())
		if err != nil {
			return err
		}
		status, what := vm.GetStatus(), spelling.Of(action)+" "+request.GetVm()
		switch {
		case status.GetPhase() != Running || status.GetDisposal() == Releasing || Adopting(vm):
			return apierror.New(apierror.WrongPhase, "cannot %s: it is %s, and not running", what, DescribePhase(status))
		case status.GetMigration() != "":
			return apierror.New(apierror.WrongPhase, "cannot %s: it is migrating; wait for that, or run drover cancel %s", what, status.GetMigration())
		case Outstanding(status):
			return apierror.New(apierror.WrongPhase, "cannot %s: its host has yet to answer a request to %s it", what, spelling.Of(status.GetPowerRequest().GetAction()))
		case action == droverv1.PowerAction_POWER_ACTION_RESUME && object.Condition(vm, Conflict) != nil:
			return apierror.New(apierror.WrongPhase, "cannot %s: %s", what, object.Condition(vm, Conflict).GetMessage())
		}
		status.PowerRequest = asked
		if action == droverv1.PowerAction_POWER_ACTION_REBOOT {
			clearReboot(d, vm)
			status.PendingReboot = asked.GetId()
			SetCondition(d, vm, rebooting, "it has been asked to reboot")
		}
		return txn.CheckLevel(d.State(), version.Conditions, what, status.GetHost())
	})
	return asked, err
}

func DescribePhase(status *droverv1.VirtualMachineStatus) string {
	return cmp.Or(strings.TrimSuffix(spelling.Of(status.GetPhase())+" ("+status.GetMessage()+")", " ()"), "on no host")
}

func Outstanding(status *droverv1.VirtualMachineStatus) bool {
	return status.GetPowerRequest() != nil && !status.GetPowerRequest().GetEnded()
}

func observeRequest(d *txn.Draft, vm *droverv1.VirtualMachine, seen *nodev1.Observation) {
	status := vm.GetStatus()
	request := status.GetPowerRequest()
	if Outstanding(status) && seen.GetPowerRequest().GetId() == request.GetId() {
		EndRequest(d, vm, seen.GetPowerRequest().GetError())
	}
	if seen.GetRebooted() == status.GetPendingReboot() {
		clearReboot(d, vm)
	}
	// A later pause is not Drover's.
	if request.GetEnded() && object.OrdersPause(request) && len(seen.GetConditions()) == 0 {
		status.PowerRequest = nil
	}
}

func EndRequest(d *txn.Draft, vm *droverv1.VirtualMachine, failure string) {
	request := vm.GetStatus().GetPowerRequest()
	request.Ended, request.Error = true, txn.ClipTo(failure, maxCondition)
	if failure == "" {
		return
	}
	d.Warn(vm, "RequestFailed", "cannot %s it: %s", spelling.Of(request.GetAction()), failure)
	if vm.GetStatus().GetPendingReboot() == request.GetId() {
		clearReboot(d, vm)
	}
}

func expireRequest(d *txn.Draft, vm *droverv1.VirtualMachine) {
	if status := vm.GetStatus(); Outstanding(status) && d.Now().After(status.GetPowerRequest().GetDeadline().AsTime()) {
		EndRequest(d, vm, status.GetHost()+" has not answered, so it may or may not have been done")
	}
	if d.Now().Sub(object.Condition(vm, rebooting).GetSince().AsTime()) > rebootTime {
		clearReboot(d, vm)
	}
}

func clearReboot(d *txn.Draft, vm *droverv1.VirtualMachine) {
	vm.Status.PendingReboot = ""
	SetCondition(d, vm, rebooting, "")
}
