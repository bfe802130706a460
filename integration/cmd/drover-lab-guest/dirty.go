package main

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	pageSize          = 4096
	defaultWorkingSet = 32 << 20
	// headroom is the memory that a working set must leave to the rest of the guest.
	headroom = 8 << 20
	tick     = 10 * time.Millisecond
	// stall is the longest delay that the dirtier catches up on. Pages are so cheap to dirty that a fast
	// CPU could do a second's worth in the 10 ms that QEMU's throttle leaves it, and never be slowed.
	stall = 5 * tick
)

// dirtier writes to memory at a steady rate, to give a migration something to chase.
type dirtier struct {
	dirtied atomic.Int64

	mu   sync.Mutex
	stop func()
}

// set replaces the current load by one of rate bytes a second over a working set of size bytes.
func (d *dirtier) set(rate, size int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stop != nil {
		d.stop()
		d.stop = nil
	}
	if rate == 0 {
		return nil
	}
	memory, err := workingSet(cmp.Or(size, defaultWorkingSet))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { d.scribble(ctx, memory, rate) })
	d.stop = func() {
		cancel()
		running.Wait()
		_ = unix.Munmap(memory) // It fails only for memory that Mmap did not return.
	}
	return nil
}

func workingSet(size int64) ([]byte, error) {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return nil, err
	}
	// Running out of memory would kill init, and the kernel with it.
	if spare := int64(system.Freeram)*int64(system.Unit) - headroom; size > spare {
		return nil, badRequest(fmt.Sprintf("size is %d bytes, and the guest can spare %d; give it more memory", size, spare))
	}
	return pages(size)
}

// pages returns at least size bytes of whole pages outside Go's heap.
func pages(size int64) ([]byte, error) {
	size = (size + pageSize - 1) / pageSize * pageSize
	return unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

func (d *dirtier) scribble(ctx context.Context, memory []byte, rate int64) {
	var owed float64
	next, previous := 0, time.Now()
	for ticks := time.Tick(tick); ctx.Err() == nil; {
		<-ticks
		now := time.Now()
		if elapsed := now.Sub(previous); elapsed <= stall {
			// One pass over the working set is all that a migration could notice.
			owed = min(owed+elapsed.Seconds()*float64(rate), float64(len(memory)))
		}
		previous = now
		for ; owed >= pageSize; owed -= pageSize {
			// One byte dirties the page. It stays odd because QEMU does not send pages of zeros.
			memory[next] = (memory[next] + 2) | 1
			next = (next + pageSize) % len(memory)
			d.dirtied.Add(pageSize)
		}
	}
}
