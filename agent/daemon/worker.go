package daemon

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const workerRetry = time.Second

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
	// rebooted is the ID of the reboot that was pending when the guest was last reset.
	rebooted string
	// wasReset is set once the guest has been reset on this host, in this generation.
	wasReset bool
	// opened has the guest's files as they were last found, in the generation openedIn.
	opened   []foundFile
	openedIn uint64

	// life is guarded by stepping.
	life life
}

// life is what a worker knows of one generation of its VM.
type life struct {
	// record is as in the journal.
	record *storev1.GuestRecord
	// boot is set while an attempt is under way, or its result has yet to be journalled.
	boot      *bootAttempt
	bootBegan time.Time
	// started is set once the boot's domain has been resumed, so that a later pause is left alone.
	started bool
	// equipped is set once a guest that libvirt has brought has its VLANs and its memory limit.
	equipped bool
	// needs is nil until the guest has been looked at.
	needs *droverv1.GuestPlatform
	// made has the volumes that were not there.
	made []string

	stopBegan, missingSince time.Time
	powerCut                bool

	// A guest with a full disk is not resumed before nextResume. resumeWait is how long the last wait was.
	nextResume time.Time
	resumeWait time.Duration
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
			a.dropStray(w.uid)
			a.tasks.Go(func() { w.run(working) })
		}
		if w.vm.GetGeneration() != vm.GetGeneration() {
			w.seen, w.ending, w.wasReset = nil, nil, false
		}
		if w.seen == nil || vm.GetAction() != nodev1.Action_ACTION_KEEP || w.vm.GetAction() != vm.GetAction() || awaitsHost(vm) {
			w.poke()
		}
		w.vm = vm
	}
	for uid, w := range a.workers {
		if !assigned[uid] {
			w.retire()
			delete(a.workers, uid)
			a.dropStray(uid)
			if state := w.seen.GetState(); state != domainStopped && state != domainFailed {
				a.relist.raise()
			}
		}
	}
}

func (a *agent) domainChanged(event hypervisor.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	w, lifecycle := a.workers[event.UUID], !event.Edited && !event.Rebooted
	switch {
	case w == nil && lifecycle && !a.handingOver(event.UUID):
		a.stale.raise()
		a.relist.raise()
		return
	case w == nil:
		return
	case lifecycle:
		w.ending = event.End
	case event.Rebooted:
		w.rebooted, w.wasReset = w.vm.GetPendingReboot(), true
	}
	w.poke()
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
	// A libvirtd whose threads all wait for hung guests still destroys a domain, which is what frees them.
	if aside || facts == nil && vm.GetAction() != nodev1.Action_ACTION_STOP {
		return 0 // it is poked when either changes
	}

	var f finding
	err := w.enter(ctx, vm.GetGeneration())
	if err == nil {
		f, err = w.act(ctx, vm, facts, instructed)
	}
	if err != nil {
		if ctx.Err() == nil && facts != nil {
			w.logger.Warn("will try again", "error", err)
		}
		return workerRetry
	}
	if state := f.seen.GetState(); state == domainStopped || state == domainFailed {
		w.removeSeed(w.uid)
	}
	if seen := f.seen; seen != nil {
		seen.Uid, seen.Generation, seen.Made = w.uid, vm.GetGeneration(), slices.Clone(w.life.made)
		seen.Drives, seen.PowerRequest, seen.Platform = w.life.record.GetDrives(), w.life.record.GetPowerRequest(), w.life.needs
		w.update(func() {
			if w.facts != nil && w.vm.GetGeneration() == vm.GetGeneration() {
				w.seen, seen.Rebooted = seen, w.rebooted
			}
		})
	}
	return f.wait
}

// enter begins a new life if the generation is new, with what the journal has of it.
func (w *worker) enter(ctx context.Context, generation uint64) error {
	if w.life.record != nil && w.life.record.GetGeneration() == generation {
		return nil
	}
	if err := w.callOffBoot(ctx); err != nil {
		return err
	}
	record, err := w.journal.Guest(w.uid)
	if err != nil {
		return err
	}
	if record.GetGeneration() != generation {
		record = &storev1.GuestRecord{Generation: generation}
	}
	w.life = life{record: record}
	return nil
}

// remember changes the guest's record, and journals that if it is news.
func (w *worker) remember(change func(*storev1.GuestRecord)) error {
	record := proto.CloneOf(w.life.record)
	change(record)
	// No drives and none that differ are the same to an agent that has restarted, and the usual case needs no write.
	stored := func(r *storev1.GuestRecord) *storev1.GuestRecord {
		r = proto.CloneOf(r)
		r.Drives = cmp.Or(r.GetDrives(), new(nodev1.Drives))
		return r
	}
	if !proto.Equal(stored(record), stored(w.life.record)) {
		if err := w.journal.RecordGuest(w.uid, record); err != nil {
			return err
		}
	}
	w.life.record = record
	return nil
}

func (w *worker) act(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts, instructed bool) (finding, error) {
	if adoption := vm.GetAdoption(); adoption != nil && !adoption.GetComplete() && vm.GetAction() != nodev1.Action_ACTION_RELEASE {
		if err := w.claim(ctx, vm); err != nil {
			return retrying("its definition cannot be removed from libvirt", err), nil
		}
	}
	mayResume := instructed && !vm.GetContested()
	switch vm.GetAction() {
	case nodev1.Action_ACTION_START:
		return w.start(ctx, vm, mayResume)
	case nodev1.Action_ACTION_STOP:
		return w.stop(ctx, vm, mayResume)
	case nodev1.Action_ACTION_RELEASE:
		return w.release(ctx, vm, facts)
	case nodev1.Action_ACTION_DELETE_DISKS:
		kept, err := w.removeVolumes(ctx, vm.GetSpec().GetDisks())
		if err != nil {
			return retrying("its disks cannot be deleted", err), nil
		}
		return found(domainStopped, strings.Join(kept, "; ")), nil
	default:
		if err := w.serveRequest(ctx, vm, instructed); err != nil {
			return finding{}, err
		}
		w.equip(ctx, vm)
		return w.look(ctx, vm, mayResume)
	}
}

// retrying reports a step that has failed, and will be tried again.
func retrying(what string, err error) finding {
	return finding{&nodev1.Observation{State: nodev1.DomainState_DOMAIN_STATE_HELD_UP, Message: what + ": " + err.Error()}, workerRetry}
}

// destroy returns nil only when the domain is known to be gone.
func (a *agent) destroy(ctx context.Context, uid string) error {
	if err := a.hypervisor.Destroy(ctx, uid); !errors.Is(err, hypervisor.ErrNoDomain) {
		return err
	}
	return nil
}
