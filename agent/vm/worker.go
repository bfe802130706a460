package vm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// retryInterval is the pause after a step that has failed.
const retryInterval = time.Second

const (
	domainRunning = nodev1.DomainState_DOMAIN_STATE_RUNNING
	domainStopped = nodev1.DomainState_DOMAIN_STATE_STOPPED
	domainFailed  = nodev1.DomainState_DOMAIN_STATE_FAILED
	domainHeldUp  = nodev1.DomainState_DOMAIN_STATE_HELD_UP
)

// worker brings one VM's domain in line with its assignment, one step at a time, and says what it sees.
// It does nothing during a hand-over or a survey.
type worker struct {
	Inspector
	set    *Workers
	uid    string
	logger hclog.Logger
	wake   chan struct{}
	// alive ends when retire is called.
	alive  context.Context
	retire context.CancelFunc

	// shared is guarded by set.mu.
	shared shared

	// stepping is held during a step, and guards current.
	stepping wait.SlowLock
	current  generation
	// operation is set from when a handler starts until its result is journalled. It is written with both locks held,
	// and may be read with either.
	operation *runningOperation
}

// shared is what a worker exchanges with other goroutines. It is replaced when the VM's generation changes.
type shared struct {
	vm *nodev1.Assignment
	// seen is what is reported. It is nil while that is unknown.
	seen *nodev1.Observation
	// ending is how the domain ended, if libvirt has said.
	ending *hypervisor.End
	// wasReset is set once the guest has been reset. rebooted is the ID of the reboot that was pending at the last reset.
	wasReset bool
	rebooted string
	// files has the files that the guest reads, as they were last found.
	files []storage.GuestFile
	book  addressBook
}

// generation is what only the worker itself knows about one generation of its VM.
type generation struct {
	// record is a copy of what the journal holds.
	record *storev1.GuestRecord
	// boot is set while an attempt is under way, or its result has yet to be journalled.
	boot      *bootAttempt
	bootBegan time.Time
	// started is set once the new domain has been resumed, so that a later pause is left alone.
	started bool
	// created has the volumes that the boot has created.
	created []string
	// equipped is set once equip has succeeded, and tookOverThaw once the assignment has been asked whether the guest is frozen.
	equipped, tookOverThaw bool
	// pinning is the one that equip has last applied.
	pinning *droverv1.Pinning
	// stopWatchingTPM is set while a change of the TPM's state wakes the worker.
	stopWatchingTPM context.CancelFunc
	// agentListens is what the domain last showed.
	agentListens bool
	// needs is nil until the guest has been looked at. needsOutdated is set if the last look could not work them out.
	needs         *droverv1.GuestPlatform
	needsOutdated bool

	stopBegan, missingSince time.Time
	powerCut                bool

	// A guest with a full disk is not resumed before nextResume. resumeWait is the length of the last wait.
	nextResume time.Time
	resumeWait time.Duration
}

// assign gives the worker its latest assignment, and wakes it if there may be something to do. The caller holds set.mu.
func (w *worker) assign(vm *nodev1.Assignment) {
	previous := w.shared.vm
	if previous.GetGeneration() != vm.GetGeneration() {
		w.shared = shared{}
	}
	w.shared.vm = vm
	onlyWatching := vm.GetAction() == nodev1.Action_ACTION_KEEP && previous.GetAction() == vm.GetAction()
	if w.shared.seen == nil || !onlyWatching || object.UnderWay(vm.GetOperation()) || w.operation != nil ||
		previous.GetWork() != nil || previous.GetPlugged() != nil || !proto.Equal(previous.GetPinning(), vm.GetPinning()) {
		w.poke()
	}
}

// poke has the worker take another step. It never blocks.
func (w *worker) poke() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *worker) run(ctx context.Context) {
	var last finding
	for w.awaitNextStep(ctx, last) {
		last = w.step(ctx)
	}
}

// awaitNextStep returns when there is a reason for another step, and reports false if ctx has ended.
func (w *worker) awaitNextStep(ctx context.Context, last finding) bool {
	var timer <-chan time.Time
	if last.wait > 0 {
		timer = time.After(last.wait)
	}
	for {
		var poll <-chan time.Time
		if last.pollFiles {
			poll = time.After(host.RefreshInterval)
		}
		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-timer:
		case <-poll:
			if !w.filesChanged(ctx) {
				continue
			}
		}
		return ctx.Err() == nil
	}
}

// finding is the result of a step.
type finding struct {
	// seen is what to report. If it is nil, the last report stands.
	seen *nodev1.Observation
	// wait, unless it is 0, is the longest time until the next step.
	wait time.Duration
	// pollFiles asks for a step as soon as a file that the guest reads changes.
	pollFiles bool
}

func found(state nodev1.DomainState, message string) finding {
	return finding{seen: &nodev1.Observation{State: state, Message: message}}
}

// retrying reports a step that has failed, and will be tried again.
func retrying(what string, err error) finding {
	f := found(domainHeldUp, what+": "+err.Error())
	f.wait = retryInterval
	return f
}

// hasEnded reports whether an observation says that the domain is gone for good.
func hasEnded(seen *nodev1.Observation) bool {
	return seen.GetState() == domainStopped || seen.GetState() == domainFailed
}

func (w *worker) step(ctx context.Context) finding {
	w.stepping.Lock()
	defer w.stepping.Unlock()
	w.set.mu.Lock()
	vm, facts, fresh := w.shared.vm, w.set.facts, w.set.fresh
	standAside := w.set.handovers[w.uid] > 0 || w.set.held[w.uid] > 0 || w.set.survey.order != nil
	w.set.mu.Unlock()
	// A stop is tried even when libvirt seems down. If all of libvirtd's threads are waiting for hung guests, it can still
	// destroy a domain, and that is what frees them.
	if standAside || facts == nil && vm.GetAction() != nodev1.Action_ACTION_STOP {
		return finding{} // the worker is poked when either changes
	}

	var f finding
	err := w.enterGeneration(ctx, vm.GetGeneration())
	if err == nil {
		f, err = w.act(ctx, vm, facts, fresh)
	}
	if errors.Is(err, hypervisor.ErrLost) {
		f = retrying("it cannot be looked after", err)
	} else if err != nil {
		if ctx.Err() == nil && facts != nil {
			w.logger.Warn("will try again", "error", err)
		}
		return finding{wait: retryInterval}
	}
	if hasEnded(f.seen) && w.operation != nil {
		// Once the leader hears of the end, it may start the VM elsewhere. The handler must have let go of its disks by then.
		f = retrying("its domain is gone", errStillOperating)
	}
	if hasEnded(f.seen) {
		w.store.RemoveSeed(w.uid)
		if err := w.retireTPM(ctx, vm); err != nil {
			f = retrying("it has ended, and the last state of its TPM cannot be saved", err)
		}
	}
	if f.seen != nil {
		w.publish(vm, f.seen)
	}
	return f
}

// publish completes an observation and puts it in the next report, unless it has become outdated during the step.
func (w *worker) publish(vm *nodev1.Assignment, seen *nodev1.Observation) {
	seen.Uid, seen.Generation = w.uid, vm.GetGeneration()
	seen.Made = slices.Clone(w.current.created)
	seen.Drives = w.current.record.GetDrives()
	seen.OperationResult = w.operationResult()
	if seen.GetOperationResult() != nil && vm.GetWork() != nil {
		seen.WorkResult = w.current.record.GetWorkResult()
	}
	seen.Platform = w.current.needs
	w.set.mu.Update(func() {
		if w.set.facts != nil && w.shared.vm.GetGeneration() == vm.GetGeneration() {
			seen.Rebooted, seen.Addresses = w.shared.rebooted, vm.GetAddresses()
			if w.shared.book.known {
				seen.Addresses = w.shared.book.addresses
			}
			w.shared.seen = seen
		}
	})
}

// enterGeneration starts afresh if the generation is new to this worker, from what the journal holds about it.
func (w *worker) enterGeneration(ctx context.Context, number uint64) error {
	if w.current.record != nil && w.current.record.GetGeneration() == number {
		return nil
	}
	if err := errors.Join(w.cancelBoot(ctx), w.cancelOperation()); err != nil {
		return err
	}
	record, err := w.set.journal.Guest(w.uid)
	if err != nil {
		return err
	}
	if record.GetGeneration() != number {
		record = &storev1.GuestRecord{Generation: number}
	}
	w.current.endTPMWatch()
	w.current = generation{record: record}
	return nil
}

// remember changes the guest's record, and writes it to the journal if it differs.
func (w *worker) remember(change func(*storev1.GuestRecord)) error {
	record := proto.CloneOf(w.current.record)
	change(record)
	// After a restart, "not looked at" and "no drive has changed" lead to the same thing, so the usual case needs no write.
	normalized := func(r *storev1.GuestRecord) *storev1.GuestRecord {
		r = proto.CloneOf(r)
		r.Drives = cmp.Or(r.GetDrives(), new(nodev1.Drives))
		return r
	}
	if !proto.Equal(normalized(record), normalized(w.current.record)) {
		if err := w.set.journal.RecordGuest(w.uid, record); err != nil {
			return err
		}
	}
	w.current.record = record
	return nil
}

// act does what the assignment says. fresh is set if that came from a stream that is still up.
func (w *worker) act(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts, fresh bool) (finding, error) {
	if adoption := vm.GetAdoption(); adoption != nil && !adoption.GetComplete() && vm.GetAction() != nodev1.Action_ACTION_RELEASE {
		if err := w.claim(ctx, vm); err != nil {
			return retrying("its definition cannot be removed from libvirt", err), nil
		}
	}
	if err := w.advanceOperation(ctx, vm, fresh); err != nil {
		return finding{}, err
	}
	// A domain that a handler is still changing must not be given away, and its disks must not be deleted.
	if w.operation != nil && (vm.GetAction() == nodev1.Action_ACTION_RELEASE || vm.GetAction() == nodev1.Action_ACTION_DELETE_DISKS) {
		return retrying("it has to wait", errStillOperating), nil
	}
	mayRun := fresh && !vm.GetContested()
	switch vm.GetAction() {
	case nodev1.Action_ACTION_START:
		return w.start(ctx, vm, mayRun)
	case nodev1.Action_ACTION_STOP:
		return w.stop(ctx, vm, mayRun)
	case nodev1.Action_ACTION_WORK:
		return found(nodev1.DomainState_DOMAIN_STATE_UNSPECIFIED, ""), nil // it has only a result to report
	case nodev1.Action_ACTION_RELEASE:
		return w.release(ctx, vm, facts)
	case nodev1.Action_ACTION_DELETE_DISKS:
		kept, err := w.host.RemoveVolumes(ctx, vm.GetSpec().GetDisks())
		if err != nil {
			return retrying("its disks cannot be deleted", err), nil
		}
		return found(domainStopped, strings.Join(kept, "; ")), nil
	default:
		w.equip(ctx, vm)
		return w.look(ctx, asPlugged(vm), mayRun)
	}
}
