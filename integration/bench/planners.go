package bench

import (
	"context"
	"errors"
	"slices"
	"time"
)

func measurePlanners(ctx context.Context, r *run) error {
	const rounds = 3
	return r.withFleet(ctx, 1, func(g *rig) error {
		next, waits := r.VMs, []time.Duration{0}
		for _, planner := range []struct {
			command string
			goal    float64
		}{{"mobility", 2}, {"resilience", 10}} {
			var runs []time.Duration
			for range rounds {
				var took time.Duration
				done := make(chan error, 1)
				go func() {
					var err error
					took, err = timed(func() error { return g.drover(ctx, planner.command) })
					done <- err
				}()
				var err error
				for ; len(done) == 0 && err == nil; next++ {
					var wait time.Duration
					wait, err = timed(func() error { return g.apply(ctx, Plain.vm(next)) })
					waits, err = append(waits, wait), errors.Join(err, sleep(ctx, pollInterval))
				}
				if err = errors.Join(err, <-done); err != nil {
					return err
				}
				runs = append(runs, took)
			}
			r.add(planner.command+"Seconds", "drover "+planner.command, median(runs).Seconds(), seconds).under(planner.goal)
		}
		r.add("placementMilliseconds", "a placement meanwhile, median", inMilliseconds(median(waits)), milliseconds)
		r.add("slowestPlacementMilliseconds", "the slowest", inMilliseconds(slices.Max(waits)), milliseconds)
		return g.verify(ctx, next)
	})
}
