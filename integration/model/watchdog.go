package model

import (
	"errors"
	"sync"
	"time"
)

// Watchdog is the timer of one boot of a host, as Linux presents it. Whoever keeps the host's clock asks it whether it has fired.
type Watchdog struct {
	// Now reads the device's own clock.
	Now func() time.Time

	mu       sync.Mutex
	timeout  time.Duration
	deadline time.Time
	holder   *WatchdogFile
}

// Left returns the time until it fires, which is negative once it has. running is false if it never will.
func (w *Watchdog) Left() (left time.Duration, running bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.deadline.Sub(w.Now()), !w.deadline.IsZero()
}

// feed comes too late for a device that has fired.
func (w *Watchdog) feed() {
	if now := w.Now(); w.deadline.IsZero() || now.Before(w.deadline) {
		w.deadline = now.Add(w.timeout)
	}
}

// WatchdogFile is the device as one process sees it. It implements the agent's watchdog.Device.
type WatchdogFile struct {
	device *Watchdog
	dead   bool
}

// ForProcess returns the device for a new process.
func (w *Watchdog) ForProcess() *WatchdogFile { return &WatchdogFile{device: w} }

var errDead = errors.New("the process has died")

// held runs a change if the process has the device open.
func (f *WatchdogFile) held(change func(*Watchdog)) error {
	f.device.mu.Lock()
	defer f.device.mu.Unlock()
	if f.device.holder != f {
		return errDead
	}
	change(f.device)
	return nil
}

// Die closes the device as the death of its process does, which feeds it once more.
func (f *WatchdogFile) Die() {
	w := f.device
	w.mu.Lock()
	defer w.mu.Unlock()
	f.dead = true
	if w.holder == f {
		w.holder = nil
		w.feed()
	}
}

// Running reports whether the device is counting down.
func (f *WatchdogFile) Running() (bool, error) {
	_, running := f.device.Left()
	return running, nil
}

// Open starts the device, with a timeout of a minute if it has none. It feeds one that is running, as some drivers do.
func (f *WatchdogFile) Open() error {
	w := f.device
	w.mu.Lock()
	defer w.mu.Unlock()
	if f.dead {
		return errDead
	} else if w.holder != nil {
		return errors.New("the device is busy")
	}
	if w.timeout == 0 {
		w.timeout = time.Minute
	}
	w.holder = f
	w.feed()
	return nil
}

// SetTimeout rounds up to an even number of seconds, so that an agent which did not read it back would report too little.
func (f *WatchdogFile) SetTimeout(timeout time.Duration) {
	_ = f.held(func(w *Watchdog) { // a dead process changes nothing
		w.timeout = (timeout + time.Second).Truncate(2 * time.Second)
		w.feed()
	})
}

// Timeout returns the device's own.
func (f *WatchdogFile) Timeout() (timeout time.Duration, err error) {
	err = f.held(func(w *Watchdog) { timeout = w.timeout })
	return timeout, err
}

// Feed starts the countdown again.
func (f *WatchdogFile) Feed() error { return f.held((*Watchdog).feed) }

// Stop ends the countdown, and closes the device.
func (f *WatchdogFile) Stop() error {
	return f.held(func(w *Watchdog) { w.holder, w.deadline = nil, time.Time{} })
}
