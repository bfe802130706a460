package model

import (
	"cmp"
	"time"

	"github.com/drover-kvm/drover/agent/converge"
)

// A guest that is not busy writes to its memory this many times slower than the link copies it, so its migration converges.
const dirtying = 8

// Link is what memory is copied over.
type Link struct {
	BytesPerSecond uint64
	// Pump is the time that a call of Fleet.Pump stands for.
	Pump time.Duration
}

// copying is the pre-copy of one migration. The zero value has nothing to copy.
type copying struct {
	sample converge.Sample
	// step is what a Pump sends, and dirty what the guest has written during this pass.
	step, dirty uint64
}

// begin takes a limit in bytes a second, or 0.
func (l Link) begin(size, limit uint64) copying {
	if l.BytesPerSecond == 0 {
		return copying{}
	}
	rate := min(l.BytesPerSecond, cmp.Or(limit, l.BytesPerSecond))
	return copying{
		sample: converge.Sample{Memory: converge.Bytes{Total: size, Remaining: size}, Pass: 1, DirtyRate: rate / dirtying},
		step:   uint64(float64(rate) * l.Pump.Seconds()),
	}
}

// advance reports whether it has sent the last of the memory.
func (c *copying) advance(busy bool) bool {
	memory := &c.sample.Memory
	last := memory.Remaining+c.dirty <= c.step
	sent := min(c.step, memory.Remaining)
	memory.Sent += sent
	memory.Remaining -= sent
	if busy {
		c.dirty += sent
	} else {
		c.dirty += sent / dirtying
	}
	if memory.Remaining == 0 && !last {
		memory.Remaining, c.dirty = c.dirty, 0
		c.sample.Pass++
	}
	return last
}
