package host

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The phases of a fence.
const (
	fenceHeld   = droverv1.FencePhase_FENCE_PHASE_HELD
	fenceDue    = droverv1.FencePhase_FENCE_PHASE_DUE
	fencing     = droverv1.FencePhase_FENCE_PHASE_FENCING
	fenceFailed = droverv1.FencePhase_FENCE_PHASE_FAILED
	Fenced      = droverv1.FencePhase_FENCE_PHASE_FENCED
)

// Fencing reports whether the leader should cut a host's power. The leader asks this only of a committed state, in
// which Admit already refuses that host.
func Fencing(h *state.Host) bool { return h != nil && h.Status().GetFence().GetPhase() == fencing }

// SameAttempt reports whether two fences are one attempt. Its wait for the watchdog goes on after its fence agent has failed.
func SameAttempt(a, b *droverv1.Fence) bool {
	return a.GetPhase() == b.GetPhase() && a.GetAttempts() == b.GetAttempts() && a.GetBootId() == b.GetBootId() &&
		proto.Equal(a.GetTime(), b.GetTime())
}

// mayBeCalledOff reports whether a report ends a fence that is under way. That is so if nobody has asked for it, and no power is being cut.
// The host gets a lease only once its end is committed, and the wait for its watchdog then counts for nothing.
func mayBeCalledOff(fence *droverv1.Fence) bool {
	return fence.GetPowerFailed() && fence.GetUser() == ""
}

// appliesToBoot reports whether the fence targets this boot. A fence with no boot ID targets every boot.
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
			return apierror.New(apierror.WrongPhase, "cannot fence %s: it is ready; drain it or, if it has just died, wait until it is NotReady",
				name)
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
	if watchdog := host.GetStatus().GetWatchdog(); watchdog.GetPhase() == armed {
		wait := resetTime(watchdog)
		host.Status.Fence.WatchdogWait = durationpb.New(wait)
		host.Status.Fence.Message = txn.Clip(fmt.Sprintf("%s; its lease is revoked, so its watchdog resets it within %s", why, wait))
		d.Warn(host, "Fencing", "%s", host.GetStatus().GetFence().GetMessage())
		return
	}
	d.Warn(host, "Fencing", "cutting its power: %s", why)
}

func markFenced(d *txn.Draft, host *droverv1.Host, proof string) {
	setFence(d, host, Fenced, proof)
	d.Warn(host, "Fenced", "fenced: %s", proof)
}

// FenceTried records the result of an attempt to cut a host's power. failure is nil if the power was read back as off.
func FenceTried(t *txn.Turn, name string, attempt *droverv1.Fence, failure error) error {
	return endAttempt(t, name, attempt, func(d *txn.Draft, host *droverv1.Host) {
		if failure == nil {
			markFenced(d, host, "its power was read back as off")
			return
		}
		if attempt.GetWatchdogWait() != nil {
			host.Status.Fence.PowerFailed = true
			return
		}
		setFence(d, host,
			fenceFailed, fmt.Sprintf("%v; drover fence %s tries again, and with --confirm-off takes your word that it is off", failure, name))
		d.Warn(host, "FenceFailed", "not fenced: %s", host.GetStatus().GetFence().GetMessage())
	})
}

// endAttempt records a result, unless the host's fence has changed since the attempt began.
func endAttempt(t *txn.Turn, name string, attempt *droverv1.Fence, record func(*txn.Draft, *droverv1.Host)) error {
	if h := t.State().Host(name); !Fencing(h) || !SameAttempt(h.Status().GetFence(), attempt) {
		return nil
	}
	if err := t.Decide(func(d *txn.Draft) error { record(d, EditOrCreate(d, name)); return nil }); err != nil {
		return err
	}
	return VacateFenced(t)
}

// endFence clears the fence of a host whose agent has reported. If the host has booted since, it runs none of its old
// guests. If not, it was never off and may run guests that are now elsewhere, so it is surveyed.
func endFence(d *txn.Draft, host *droverv1.Host, boot string) {
	status := host.GetStatus()
	if fence := status.GetFence(); fence.GetPhase() == Fenced && (appliesToBoot(fence, boot) || status.GetSurvey() != nil) {
		if fence.GetBootId() == boot {
			d.Warn(host, "FenceWasWrong", "it has been running all along, although %s; its guests that were started elsewhere are destroyed here",
				fence.GetMessage())
		}
		status.Survey = &droverv1.Survey{Revoked: true}
	}
	status.Fence = nil
}
