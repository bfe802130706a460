package vm

import (
	"errors"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A guest is asked for its addresses every soonInterval until it has one, but only soonQuestions times, and after that every
// addressInterval. That bounds how often a guest can make the cluster store anything.
const (
	soonInterval    = 2 * time.Second
	soonQuestions   = 60
	addressInterval = 30 * time.Second
	// failureInterval is the wait after a question that has failed, which may have kept a thread of libvirtd's for a long time.
	failureInterval = 3 * time.Minute
)

// addressBook is what a worker knows of its guest's addresses.
type addressBook struct {
	// asking is set while a goroutine follows them, and known once that has had an answer.
	asking, known bool
	addresses     []string
	questions     int
	next          time.Time
}

// followAgent does what there is to do with the agent of a guest that runs. It asks the guest nothing itself, so that no guest can
// keep its worker from stopping it.
func (w *worker) followAgent(vm *nodev1.Assignment, listens bool) error {
	w.set.mu.Lock()
	book := &w.shared.book
	start := listens && !book.asking
	book.asking = book.asking || start
	w.set.mu.Unlock()
	if start {
		go w.followAddresses(vm.GetGeneration())
	}
	if w.current.record.GetClockBehind() {
		w.set.guests.CatchUp(w.uid)
	}
	return w.remember(func(r *storev1.GuestRecord) { r.ClockBehind = false })
}

// followAddresses returns when the guest has no agent, or is gone.
func (w *worker) followAddresses(generation uint64) {
	// edit reports false once the VM has another generation.
	edit := func(change func(*addressBook)) bool {
		w.set.mu.Lock()
		defer w.set.mu.Unlock()
		current := w.shared.vm.GetGeneration() == generation
		if current {
			change(&w.shared.book)
		}
		return current
	}
	var next time.Time
	for edit(func(book *addressBook) { next = book.next }) && wait.Sleep(w.alive, time.Until(next)) {
		addresses, err := w.set.guests.Addresses(w.alive, w.uid)
		over := errors.Is(err, hypervisor.ErrNoAgent) || errors.Is(err, hypervisor.ErrNoDomain)
		changed := false
		edit(func(book *addressBook) { changed = book.take(addresses, err, over) })
		if changed {
			w.poke()
		}
		if over {
			return
		}
	}
}

// take notes the answer to a question, and reports whether the worker should look again. A guest that cannot be asked keeps the addresses
// that it last had, because it may only be paused.
func (book *addressBook) take(addresses []string, err error, over bool) bool {
	changed := err == nil && (!book.known || !slices.Equal(addresses, book.addresses))
	interval := addressInterval
	switch {
	case err != nil && !over && book.questions >= 3:
		interval = failureInterval
	case len(addresses) == 0 && book.questions < soonQuestions:
		interval = soonInterval
	}
	if changed {
		book.known, book.addresses = true, addresses
	}
	book.asking, book.questions, book.next = !over, book.questions+1, time.Now().Add(interval)
	return changed
}

// thawCondition returns the condition of a guest that may still be frozen, if it has one.
func (w *worker) thawCondition(vm *nodev1.Assignment) ([]*droverv1.Condition, error) {
	if vm.GetFrozen() && !w.current.tookOverThaw {
		if err := w.set.guests.TakeOver(w.uid); err != nil {
			return nil, err
		}
	}
	w.current.tookOverThaw = true
	why := w.set.guests.Unthawed(w.uid)
	if why == "" {
		return nil, nil
	}
	return []*droverv1.Condition{{
		Type:    droverv1.ConditionType_CONDITION_TYPE_FROZEN,
		Message: "its file systems may still be frozen, and Drover goes on asking its agent to thaw them: " + why,
	}}, nil
}
