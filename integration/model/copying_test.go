package model

import (
	"testing"
	"time"
)

func TestMemoryIsCopiedInShrinkingPasses(t *testing.T) {
	const size = 4 << 30
	c := Link{BytesPerSecond: 3 << 30, Pump: time.Second}.begin(size, 64<<20)
	pumps := 1
	for ; !c.advance(false); pumps++ {
		if pumps > 100 {
			t.Fatalf("it does not converge: %+v", c.sample)
		}
	}
	// 64 pumps for the memory, 8 for what was written meanwhile, and 1 for what was written during those.
	if memory := c.sample.Memory; pumps != 73 || c.sample.Pass != 3 || memory.Remaining != 0 || memory.Sent != size+size/8+size/64 {
		t.Errorf("after %d pumps: %+v", pumps, c.sample)
	}
}
