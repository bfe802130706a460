package guestagent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

const (
	// longestFreeze ends a freeze whose owner hangs, as on storage that does not answer.
	longestFreeze = time.Minute
	// The wait between attempts to thaw doubles from firstThawWait to lastThawWait.
	firstThawWait, lastThawWait = time.Second, 30 * time.Second
)

// WhileFrozen calls instant while a guest's file systems are frozen, and reports whether they were throughout. It calls it all the
// same if they cannot be frozen. problem says why not, unless the guest simply has no agent.
func (a *Agents) WhileFrozen(ctx context.Context, uid string, instant func()) (frozen bool, problem string) {
	if a.guest == nil {
		instant()
		return false, ""
	}
	err := a.freeze(ctx, uid)
	if err != nil {
		instant()
		if errors.Is(err, hypervisor.ErrNoAgent) {
			return false, ""
		}
		return false, complaint(err)
	}
	thaw := sync.OnceValue(func() error { return a.thaw(ctx, uid) })
	late := time.AfterFunc(longestFreeze, func() { _ = thaw() }) // the error is read below
	instant()
	inTime := late.Stop()
	switch err := thaw(); {
	case !inTime:
		return false, "they were thawed after " + longestFreeze.String()
	case err == nil || errors.Is(err, hypervisor.ErrUnavailable) || errors.Is(err, hypervisor.ErrNoAgent):
		return true, ""
	default:
		// Windows ends a freeze by itself after 10 s, and says so only when it is asked to thaw.
		return false, complaint(err)
	}
}

func (a *Agents) freeze(ctx context.Context, uid string) error {
	if a.Owes(uid) {
		return errors.New("it has yet to thaw from the last time")
	}
	if err := a.config.Journal.RecordFrozen(uid); err != nil {
		return err
	}
	err := a.guest.Freeze(ctx, uid)
	switch {
	case errors.Is(err, hypervisor.ErrUnavailable):
		a.leaveOwed(uid, "")
	case err != nil:
		// An agent that refuses has frozen nothing, or is frozen for someone else, whose backup a thaw would spoil.
		return errors.Join(err, a.config.Journal.ForgetFrozen(uid))
	}
	return err
}

// thaw makes one attempt, and leaves a failure to KeepThawing.
func (a *Agents) thaw(ctx context.Context, uid string) error {
	err := a.guest.Thaw(ctx, uid)
	if err == nil || errors.Is(err, hypervisor.ErrNoDomain) {
		err = a.config.Journal.ForgetFrozen(uid)
	}
	if err != nil {
		a.leaveOwed(uid, complaint(err))
		return err
	}
	a.mu.Lock()
	failed := a.owed[uid] != ""
	delete(a.owed, uid)
	a.mu.Unlock()
	if failed {
		a.config.Changed()
	}
	return nil
}

func (a *Agents) leaveOwed(uid, why string) {
	a.mu.Lock()
	before, known := a.owed[uid]
	a.owed[uid] = cmp.Or(before, why) // the first reason stays, so that a guest cannot keep changing it
	a.mu.Unlock()
	if !known {
		a.owing.Raise()
	}
	if before == "" && why != "" {
		a.config.Logger.Warn("cannot thaw a guest; will try again", "uid", uid, "error", why)
		a.config.Changed()
	}
}

// Owes reports whether a guest has yet to be thawed.
func (a *Agents) Owes(uid string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, owed := a.owed[uid]
	return owed
}

// TakeOver has a guest thawed that another host has frozen.
func (a *Agents) TakeOver(uid string) error {
	if a.guest == nil || a.Owes(uid) {
		return nil
	}
	defer a.leaveOwed(uid, "")
	return a.config.Journal.RecordFrozen(uid)
}

// Unthawed returns why a guest may still be frozen, or "".
func (a *Agents) Unthawed(uid string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.owed[uid]
}

// KeepThawing thaws the guests that are owed that, until ctx ends.
func (a *Agents) KeepThawing(ctx context.Context) {
	for pause := firstThawWait; a.guest != nil; pause = min(2*pause, lastThawWait) {
		more := a.owing.Next()
		a.mu.Lock()
		owed := slices.Collect(maps.Keys(a.owed))
		a.mu.Unlock()
		var attempts errgroup.Group
		attempts.SetLimit(questionsAtOnce)
		for _, uid := range owed {
			attempts.Go(func() error { return a.thaw(ctx, uid) })
		}
		_ = attempts.Wait() // a guest whose attempt has failed is still owed one

		var again <-chan time.Time
		if len(owed) > 0 {
			again = time.After(pause)
		}
		select {
		case <-ctx.Done():
			return
		case <-more:
			pause = firstThawWait / 2
		case <-again:
		}
	}
}
