package daemon

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/service"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// causeWait is how long a domain that is found gone waits for the event that says why.
const causeWait = time.Second

// gone reports a domain that is not there. One that left or was saved has not ended, and is looked
// for again at its next event.
func (w *worker) gone(ctx context.Context, vm *nodev1.Assignment) (finding, error) {
	w.mu.Lock()
	end := w.ending
	w.mu.Unlock()
	if w.life.missingSince.IsZero() {
		w.life.missingSince = time.Now()
	}
	if end == nil && !w.life.powerCut {
		end = w.departureInLog(vm.GetName())
	}
	if end != nil && end.Departure != 0 {
		if err := w.remember(func(r *storev1.GuestRecord) {
			r.Departure = &droverv1.Condition{Type: end.Departure, Message: end.Cause}
		}); err != nil {
			return finding{}, err
		}
	}

	stopping := vm.GetAction() == nodev1.Action_ACTION_STOP
	switch departure := w.life.record.GetDeparture(); {
	case departure != nil:
		// A leader that knows no conditions goes by the state: it starts nothing, and can still stop the VM.
		f := found(nodev1.DomainState_DOMAIN_STATE_HELD_UP, departure.GetMessage())
		if f.seen.Conditions = []*droverv1.Condition{departure}; stopping {
			f.seen.State = domainStopped
		}
		return f, nil
	case w.life.powerCut:
		return found(domainStopped, "its power was cut, as the guest did not shut down"), nil
	case stopping && w.life.stopBegan.IsZero():
		return found(domainStopped, "it was not running"), nil
	case end != nil && !stopping && service.MachineStopping(ctx):
		// The host has shut the guest down, and its next boot reports that.
		return finding{wait: conditionInterval}, nil
	case end != nil && end.ShutDown:
		return found(domainStopped, end.Cause), nil
	case end != nil:
		return found(domainFailed, end.Cause), nil
	case time.Since(w.life.missingSince) < causeWait:
		return finding{wait: causeWait}, nil
	default:
		return found(domainFailed, "the domain ended while the agent was not watching"), nil
	}
}

// departureInLog returns how a domain ended if that was by a migration or a save, and otherwise nil.
// libvirt keeps nothing else of a transient domain that ended while the agent was away.
func (a *agent) departureInLog(name string) *hypervisor.End {
	const ending = ": shutting down, reason="
	tail, _ := readTail(filepath.Join(a.config.ConsoleDir, filepath.Base(name)+".log")) // without it, the roll call remains
	log := string(tail)
	at := strings.LastIndex(log, ending)
	if at < 0 || at < strings.LastIndex(log, ": starting up libvirt") {
		return nil
	}
	reason, _, _ := strings.Cut(log[at+len(ending):], "\n")
	return map[string]*hypervisor.End{"migrated": &hypervisor.Left, "saved": &hypervisor.Saved}[reason]
}
