package lab

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// waitLimit bounds any one wait. A healthy lab needs a few seconds, even on a busy machine.
	waitLimit    = time.Minute
	attemptLimit = 10 * time.Second
	pollInterval = 50 * time.Millisecond
)

// hopeless marks an error that no further attempt will cure.
type hopeless struct{ error }

// poll repeats attempt until it succeeds. If time runs out, it reports the last obstacle.
// A lab of thousands of hosts is given longer, and asked less often.
func poll(ctx context.Context, what string, hosts int, attempt func(context.Context) error) error {
	limit, interval := waitLimit*time.Duration(1+hosts/1000), pollInterval*time.Duration(1+hosts/1000)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("after %s", limit))
	defer cancel()
	var obstacle error
	for {
		attemptCtx, cancel := context.WithTimeout(ctx, attemptLimit)
		err := attempt(attemptCtx)
		cancel()
		if end, ok := errors.AsType[hopeless](err); ok {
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
		case <-time.After(interval):
		}
	}
}
