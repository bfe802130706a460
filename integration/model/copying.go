package model

import (
	"cmp"
	"time"

	"github.com/drover-kvm/drover/agent/converge"
)

// A guest writes to its memory at this part of the rate at which that is copied, so every migration converges.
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
func (c *copying) advance() bool {
	memory := &c.sample.Memory
	last, sent := memory.Remaining+c.dirty <= c.step, min(c.step, memory.Remaining)
	memory.Sent, memory.Remaining, c.dirty = memory.Sent+sent, memory.Remaining-sent, c.dirty+sent/dirtying
	if memory.Remaining == 0 && !last {
		memory.Remaining, c.dirty, c.sample.Pass = c.dirty, 0, c.sample.Pass+1
	}
	return last
}
