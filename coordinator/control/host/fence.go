package host

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	fenceHeld   = droverv1.FencePhase_FENCE_PHASE_HELD
	fenceDue    = droverv1.FencePhase_FENCE_PHASE_DUE
	fencing     = droverv1.FencePhase_FENCE_PHASE_FENCING
	fenceFailed = droverv1.FencePhase_FENCE_PHASE_FAILED
	Fenced      = droverv1.FencePhase_FENCE_PHASE_FENCED
)

// Fencing reports whether the leader is to cut a host's power. It does so only on a committed state, in
// which Admit already refuses that host.
func Fencing(h *state.Host) bool { return h != nil && h.Status().GetFence().GetPhase() == fencing }

// appliesToBoot takes a fence of a host whose boot was not known to be for any.
func appliesToBoot(fence *droverv1.Fence, boot string) bool {
	return fence.GetBootId() == boot || fence.GetBootId() == ""
}

// Fence begins to fence a host, or takes the caller's word that it is off.
func Fence(t *txn.Turn, request *droverv1.FenceRequest) (*droverv1.FenceResponse, error) {
	name := request.GetHost()
	_, err := t.Serve(request, func(d *txn.Draft) error {
		host, err := txn.EditNamed[*droverv1.Host](d, name)
		switch status := host.GetStatus(); {
		case err != nil || status.GetFence().GetPhase() == Fenced:
			return err
		case request.GetConfirmOff() && d.User().Role == pki.Operator:
			return access.ForAdmins("vouch that a host is off")
		case status.GetPhase() == Ready:
			return apierror.New(apierror.WrongPhase, "cannot fence %s: it is ready; drain it or, if it has just died, wait until it is NotReady", name)
		case request.GetConfirmOff() && status.GetSilentSince() == nil && status.GetBootId() != "":
			return apierror.New(apierror.WrongPhase, "%s is not off: its agent is connected", name)
		case request.GetConfirmOff():
			markFenced(d, host, cmp.Or(d.User().Name, "an operator")+" has confirmed that its power is off")
		case status.GetFence().GetPhase() != fencing:
			beginFence(d, host, "an operator has asked for it")
		}
		return nil
	})
	if err == nil {
		err = VacateFenced(t)
	}
	host, _ := t.State().Present(t.State().Get(state.KindHost, name)).(*droverv1.Host)
	return &droverv1.FenceResponse{Host: host}, err
}

func setFence(d *txn.Draft, host *droverv1.Host, phase droverv1.FencePhase, message string) {
	status := host.GetStatus()
	status.Fence = &droverv1.Fence{
		Phase: phase, Message: txn.Clip(message), BootId: status.GetBootId(), Time: d.Timestamp(),
		Attempts: status.GetFence().GetAttempts(), User: cmp.Or(d.User().Name, status.GetFence().GetUser()),
	}
}

func beginFence(d *txn.Draft, host *droverv1.Host, why string) {
	setFence(d, host, fencing, why)
	host.Status.Fence.Attempts++
	host.Status.Fence.User = d.User().Name
	d.Warn(host, "Fencing", "cutting its power: %s", why)
}

func markFenced(d *txn.Draft, host *droverv1.Host, proof string) {
	setFence(d, host, Fenced, proof)
	d.Warn(host, "Fenced", "fenced: %s", proof)
}

// FenceTried takes in what came of cutting a host's power: nil if that was read back as off. It counts
// only for the very attempt that it was made for.
func FenceTried(t *txn.Turn, name string, attempt *droverv1.Fence, failure error) error {
	if h := t.State().Host(name); !Fencing(h) || !proto.Equal(h.Status().GetFence(), attempt) {
		return nil
	}
	if err := t.Decide(func(d *txn.Draft) error {
		host := EditOrCreate(d, name)
		if failure == nil {
			markFenced(d, host, "its power was read back as off")
			return nil
		}
		setFence(d, host, fenceFailed, fmt.Sprintf("%v; drover fence %s tries again, and with --confirm-off takes your word that it is off", failure, name))
		d.Warn(host, "FenceFailed", "not fenced: %s", host.GetStatus().GetFence().GetMessage())
		return nil
	}); err != nil {
		return err
	}
	return VacateFenced(t)
}

// endFence is for a host whose agent has been heard. Another boot runs none of the guests of the one
// that was fenced. The same boot was never off, and may run guests that are no longer its own.
func endFence(d *txn.Draft, host *droverv1.Host, boot string) {
	status := host.GetStatus()
	if fence := status.GetFence(); fence.GetPhase() == Fenced && (appliesToBoot(fence, boot) || status.GetSurvey() != nil) {
		if fence.GetBootId() == boot {
			d.Warn(host, "FenceWasWrong", "it has been running all along, although %s; its guests that were started elsewhere are destroyed here", fence.GetMessage())
		}
		status.Survey = &droverv1.Survey{Revoked: true}
	}
	status.Fence = nil
}
