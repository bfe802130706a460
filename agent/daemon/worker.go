package daemon

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	defaultGracePeriod = 30 * time.Second
	// buttonInterval repeats the power button, which a guest that is still booting does not hear.
	buttonInterval = 2 * time.Second
	// causeWait is how long a domain that is found gone waits for the event that says why.
	causeWait   = time.Second
	workerRetry = time.Second
)

const (
	domainRunning = nodev1.DomainState_DOMAIN_STATE_RUNNING
	domainStopped = nodev1.DomainState_DOMAIN_STATE_STOPPED
	domainFailed  = nodev1.DomainState_DOMAIN_STATE_FAILED
)

// worker brings one VM's domain in line with its assignment, and says what it sees. It stands
// aside while a hand-over has the domain, and during a survey.
type worker struct {
	*agent
	uid    string
	logger hclog.Logger
	wake   chan struct{}
	retire context.CancelFunc
	// stepping is held while the worker may be calling libvirt.
	stepping sync.Mutex

	// These are guarded by the agent's lock.
	vm     *nodev1.Assignment
	seen   *nodev1.Observation
	ending *hypervisor.End

	// These are the worker's own, and begin again with each generation.
	generation              uint64
	stopBegan, missingSince time.Time
	powerCut                bool
	// made has the volumes that were not there.
	made []string
}

// assignWorkers is called with the lock held.
func (a *agent) assignWorkers(ctx context.Context, vms []*nodev1.Assignment) {
	assigned := map[string]bool{}
	for _, vm := range vms {
		assigned[vm.GetUid()] = true
		w := a.workers[vm.GetUid()]
		if w == nil {
			w = &worker{agent: a, uid: vm.GetUid(), logger: a.logger.With("vm", vm.GetName()), wake: make(chan struct{}, 1)}
			var working context.Context
			working, w.retire = context.WithCancel(ctx)
			a.workers[w.uid] = w
			a.tasks.Go(func() { w.run(working) })
		}
		if w.vm.GetGeneration() != vm.GetGeneration() {
			w.seen, w.ending = nil, nil
		}
		if w.seen == nil || w.vm.GetAction() != vm.GetAction() {
			w.poke()
		}
		w.vm = vm
	}
	for uid, w := range a.workers {
		if !assigned[uid] {
			w.retire()
			delete(a.workers, uid)
		}
	}
}

func (a *agent) domainChanged(event hypervisor.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if w := a.workers[event.UUID]; w != nil {
		w.ending = event.End
		w.poke()
	} else if !a.handingOver(event.UUID) {
		a.stale.raise()
	}
}

func (w *worker) poke() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *worker) run(ctx context.Context) {
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case <-again:
		}
		if again = nil; ctx.Err() != nil {
			return
		}
		if wait := w.step(ctx); wait > 0 {
			again = time.After(wait)
		}
	}
}

// finding is the result of a step: what to report, if anything, and when to look again, if at all.
type finding struct {
	seen *nodev1.Observation
	wait time.Duration
}

func found(state nodev1.DomainState, message string) finding {
	return finding{seen: &nodev1.Observation{State: state, Message: message}}
}

func (w *worker) step(ctx context.Context) time.Duration {
	w.stepping.Lock()
	defer w.stepping.Unlock()
	w.mu.Lock()
	vm, facts, instructed, aside := w.vm, w.facts, w.instructed, w.handingOver(w.uid) || w.survey != nil
	w.mu.Unlock()
	if facts == nil || aside {
		return 0 // it is poked when either changes
	}
	if w.generation != vm.GetGeneration() {
		w.generation, w.stopBegan, w.missingSince, w.powerCut, w.made = vm.GetGeneration(), time.Time{}, time.Time{}, false, nil
	}

	f, err := w.act(ctx, vm, facts, instructed)
	if err != nil {
		if ctx.Err() == nil {
			w.logger.Warn("will try again", "error", err)
		}
		return workerRetry
	}
	if state := f.seen.GetState(); state == domainStopped || state == domainFailed {
		w.removeSeed(w.uid)
	}
	if f.seen != nil {
		f.seen.Uid, f.seen.Generation, f.seen.Made = w.uid, vm.GetGeneration(), slices.Clone(w.made)
		w.update(func() {
			if w.facts != nil && w.vm.GetGeneration() == vm.GetGeneration() {
				w.seen = f.seen
			}
		})
	}
	return f.wait
}

func (w *worker) act(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts, instructed bool) (finding, error) {
	if adoption := vm.GetAdoption(); adoption != nil && !adoption.GetComplete() && vm.GetAction() != nodev1.Action_ACTION_RELEASE {
		if err := w.claim(ctx, vm); err != nil {
			return retrying("its definition cannot be removed from libvirt", err), nil
		}
	}
	switch vm.GetAction() {
	case nodev1.Action_ACTION_START:
		return w.start(ctx, vm, instructed)
	case nodev1.Action_ACTION_STOP:
		return w.stop(ctx, vm)
	case nodev1.Action_ACTION_RELEASE:
		return w.release(ctx, vm, facts)
	case nodev1.Action_ACTION_DELETE_DISKS:
		kept, err := w.removeVolumes(ctx, vm.GetSpec().GetDisks())
		if err != nil {
			return retrying("its disks cannot be deleted", err), nil
		}
		return found(domainStopped, strings.Join(kept, "; ")), nil
	default:
		return w.look(ctx)
	}
}

// retrying reports a step that has failed, and will be tried again.
func retrying(what string, err error) finding {
	return finding{&nodev1.Observation{State: nodev1.DomainState_DOMAIN_STATE_HELD_UP, Message: what + ": " + err.Error()}, workerRetry}
}

func (w *worker) look(ctx context.Context) (finding, error) {
	state, err := w.hypervisor.State(ctx, w.uid)
	switch {
	case errors.Is(err, hypervisor.ErrNoDomain):
		return w.gone(), nil
	case err != nil:
		return finding{}, err
	case state.Held != "":
		return found(domainRunning, "the guest is paused "+state.Held), nil
	case state.Paused:
		return found(domainRunning, "the guest is paused"), nil
	default:
		return found(domainRunning, ""), nil
	}
}

func (w *worker) gone() finding {
	w.mu.Lock()
	end := w.ending
	w.mu.Unlock()
	if w.missingSince.IsZero() {
		w.missingSince = time.Now()
	}
	switch {
	case w.powerCut:
		return found(domainStopped, "its power was cut, as the guest did not shut down")
	case end != nil && end.ShutDown:
		return found(domainStopped, end.Cause)
	case end != nil:
		return found(domainFailed, end.Cause)
	case time.Since(w.missingSince) < causeWait:
		return finding{wait: causeWait}
	default:
		return found(domainFailed, "the domain ended while the agent was not watching")
	}
}

func (w *worker) stop(ctx context.Context, vm *nodev1.Assignment) (finding, error) {
	state, err := w.hypervisor.State(ctx, w.uid)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		if w.stopBegan.IsZero() {
			return found(domainStopped, "it was not running"), nil
		}
		return w.gone(), nil
	} else if err != nil {
		return finding{}, err
	}
	if w.stopBegan.IsZero() {
		w.stopBegan = time.Now()
		w.logger.Info("shutting down")
	}
	grace := defaultGracePeriod
	if seconds := vm.GetSpec().TerminationGracePeriodSeconds; seconds != nil {
		grace = time.Duration(*seconds) * time.Second
	}
	if left := grace - time.Since(w.stopBegan); left > 0 && !state.Paused {
		f := found(domainRunning, "")
		f.wait = min(left, buttonInterval)
		if err := w.hypervisor.Shutdown(ctx, w.uid); err != nil {
			w.logger.Debug("the power button failed", "error", err)
		}
		return f, nil
	}
	w.logger.Info("cutting the power")
	if err := w.destroy(ctx, w.uid); err != nil {
		return finding{}, err
	}
	w.powerCut = true
	return w.gone(), nil
}

// destroy returns nil only when the domain is known to be gone.
func (a *agent) destroy(ctx context.Context, uid string) error {
	if err := a.hypervisor.Destroy(ctx, uid); !errors.Is(err, hypervisor.ErrNoDomain) {
		return err
	}
	return nil
}
