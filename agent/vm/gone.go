package vm

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/pkg/service"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// causeWait is how long a worker that finds its domain gone waits for the event that says why.
const causeWait = time.Second

// gone reports a domain that no longer exists. A guest that was migrated away or saved has not died, and the worker looks for it
// again at its next event.
func (w *worker) gone(ctx context.Context, vm *nodev1.Assignment) (finding, error) {
	w.set.mu.Lock()
	end := w.shared.ending
	w.set.mu.Unlock()
	if w.current.missingSince.IsZero() {
		w.current.missingSince = time.Now()
	}
	if end == nil && !w.current.powerCut {
		end = w.host.Logs().Departure(vm.GetName())
	}
	if end != nil && end.Departure != 0 {
		if err := w.remember(func(r *storev1.GuestRecord) {
			r.Departure = &droverv1.Condition{Type: end.Departure, Message: end.Cause}
		}); err != nil {
			return finding{}, err
		}
	}

	stopping := vm.GetAction() == nodev1.Action_ACTION_STOP
	switch departure := w.current.record.GetDeparture(); {
	case departure != nil:
		// A leader of the first release ignores the condition. With this state it starts no second copy, and can still stop the VM.
		f := found(domainHeldUp, departure.GetMessage())
		f.seen.Conditions = []*droverv1.Condition{departure}
		if stopping {
			f.seen.State = domainStopped
		}
		return f, nil
	case w.current.powerCut:
		return found(domainStopped, "its power was cut, as the guest did not shut down"), nil
	case stopping && w.current.stopBegan.IsZero():
		return found(domainStopped, "it was not running"), nil
	case end != nil && !stopping && service.MachineStopping(ctx):
		// The host is shutting down and has taken the guest with it. The agent reports that after the next boot.
		return finding{wait: conditionInterval}, nil
	case end != nil && end.ShutDown:
		return found(domainStopped, end.Cause), nil
	case end != nil:
		return found(domainFailed, end.Cause), nil
	case time.Since(w.current.missingSince) < causeWait:
		return finding{wait: causeWait}, nil
	default:
		return found(domainFailed, "the domain ended while the agent was not watching"), nil
	}
}
