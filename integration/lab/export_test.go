package lab

import (
	"context"
	"time"
)

// BootGuest lets tests run the probe for KVM on an accelerator that every machine has.
func (l *Lab) BootGuest(ctx context.Context, limit time.Duration, cpuOptions ...string) error {
	return l.bootGuest(ctx, limit, cpuOptions...)
}
