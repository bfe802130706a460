package lab

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// pace is how long a wait and each of its attempts may take, and the pause between attempts.
type pace struct{ limit, attempt, interval time.Duration }

// defaultPace is for a lab that needs a few seconds when it is healthy, even on a busy machine.
// A lab with thousands of hosts is given longer, and asked less often.
func defaultPace(hosts int) pace {
	scale := time.Duration(1 + hosts/1000)
	return pace{limit: scale * time.Minute, attempt: 10 * time.Second, interval: scale * 50 * time.Millisecond}
}

// permanent marks an error that no further attempt will cure.
type permanent struct{ error }

// poll repeats attempt until it succeeds. If time runs out, it reports the last obstacle.
func poll(ctx context.Context, what string, p pace, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, p.limit, fmt.Errorf("after %s", p.limit))
	defer cancel()
	var obstacle error
	for {
		attemptCtx, cancel := context.WithTimeout(ctx, p.attempt)
		err := attempt(attemptCtx)
		cancel()
		if end, ok := errors.AsType[permanent](err); ok {
			return end.error
		}
		if err == nil {
			return nil
		}
		if obstacle == nil || ctx.Err() == nil { // An attempt that was cut short says nothing new.
			obstacle = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting for %s (%w): %w", what, context.Cause(ctx), obstacle)
		case <-time.After(p.interval):
		}
	}
}
