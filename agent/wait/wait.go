// Package wait has the few ways in which the agent's goroutines wait for each other.
//
// Every wait here blocks on a channel, never on a mutex, so that the agent also runs on the fake clock of testing/synctest.
package wait

import (
	"context"
	"sync"
	"time"
)

// Signal wakes any number of goroutines. The zero value is ready to use.
type Signal struct {
	mu     sync.Mutex
	raised chan struct{}
}

// Next returns a channel that the next Raise closes. Call it before reading the state that the signal is about, or a change can be missed.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised == nil {
		s.raised = make(chan struct{})
	}
	return s.raised
}

// Raise wakes everyone who has called Next since the last Raise.
func (s *Signal) Raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised != nil {
		close(s.raised)
		s.raised = nil
	}
}

// Monitor is a mutex with which goroutines can wait for a condition on the state that it guards.
// It must not be held across anything that takes time.
type Monitor struct {
	sync.Mutex
	// OnUpdate, if it is set, is called after every Update, without the lock.
	OnUpdate func()
	changed  Signal
}

// Update runs change with the lock held, and then has every Await test its condition again.
func (m *Monitor) Update(change func()) {
	m.Lock()
	change()
	m.Unlock()
	m.changed.Raise()
	if m.OnUpdate != nil {
		m.OnUpdate()
	}
}

// Await returns nil once condition holds, or the error of ctx if that ends first. It calls condition with the lock held.
func (m *Monitor) Await(ctx context.Context, condition func() bool) error {
	for {
		changed := m.changed.Next()
		m.Lock()
		holds := condition()
		m.Unlock()
		if holds {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// SlowLock is a mutex that may be held across calls to libvirt, to storage or to the network.
type SlowLock chan struct{}

// NewSlowLock returns a lock that is free.
func NewSlowLock() SlowLock { return make(SlowLock, 1) }

// Lock waits until the lock is free, and takes it.
func (l SlowLock) Lock() { l <- struct{}{} }

// Unlock frees the lock.
func (l SlowLock) Unlock() { <-l }

// Sleep waits for d and reports true, or reports false as soon as ctx ends.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Closed reports, without waiting, whether a channel has been closed.
func Closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
