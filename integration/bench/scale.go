package bench

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
)

// measureScale takes every figure of the largest cluster from a single lab, because that takes minutes to fill.
func measureScale(ctx context.Context, r *run) error {
	const factor = 10
	if err := r.Shape.check(r.Hosts/factor, r.VMs/factor); err != nil {
		return lab.UsageError("at a tenth of the size, " + err.Error())
	}
	var small growth
	if err := r.withLab(ctx, lab.Options{Simulated: r.Hosts / factor, Coordinators: 1}, func(g *rig) (err error) {
		small, err = g.grow(ctx, r.VMs/factor)
		return err
	}); err != nil {
		return err
	}
	return r.withLab(ctx, lab.Options{Simulated: r.Hosts, Coordinators: 1}, func(g *rig) error {
		large, err := g.grow(ctx, r.VMs)
		if err != nil {
			return err
		}
		r.add("smallMicroseconds", "time for a placement, at a tenth of the size", small.each, microseconds)
		r.add("microseconds", "at full size", large.each, microseconds)
		r.add("timeGrowth", "growth", large.each/small.each, times).atMost(factor)
		r.add("smallMiB", "memory with the agents connected, at a tenth of the size", small.residentMiB, mebibytes)
		r.add("mib", "at full size", large.residentMiB, mebibytes)
		r.add("memoryGrowth", "growth", large.residentMiB/small.residentMiB, times).atMost(factor)
		finish := g.profile(ctx, g.first(), 3)
		if err := errors.Join(g.timePlanners(ctx), finish()); err != nil {
			return err
		}
		return errors.Join(g.timeRestart(ctx), g.verify(ctx))
	})
}

type growth struct{ each, residentMiB float64 }

func (g *rig) grow(ctx context.Context, count int) (growth, error) {
	took, err := g.fill(ctx, count)
	if err != nil {
		return growth{}, err
	}
	used, err := g.usage(ctx, lab.Coordinator(g.first()))
	return growth{float64(took.Microseconds()) / float64(count), used.residentMiB}, errors.Join(err, g.verify(ctx))
}

func (g *rig) timePlanners(ctx context.Context) error {
	const rounds = 3
	var waits []time.Duration
	for _, planner := range []struct {
		command string
		goal    float64
	}{{"mobility", 2}, {"resilience", 10}} {
		var runs []time.Duration
		for range rounds {
			took, meanwhile, err := g.whilePlacing(ctx, func() error { return g.drover(ctx, planner.command) })
			if err != nil {
				return err
			}
			runs, waits = append(runs, took), append(waits, meanwhile...)
		}
		g.add(planner.command+"Seconds", "drover "+planner.command+", median", median(runs).Seconds(), seconds).under(planner.goal)
	}
	g.add("placementMilliseconds", "a placement meanwhile, median", inMilliseconds(median(waits)), milliseconds)
	g.add("slowestPlacementMilliseconds", "the slowest", inMilliseconds(slices.Max(waits)), milliseconds)
	return nil
}

// whilePlacing times some work, and the placement of one VM after another for as long as that lasts.
func (g *rig) whilePlacing(ctx context.Context, work func() error) (took time.Duration, waits []time.Duration, err error) {
	done := make(chan error, 1)
	go func() {
		var err error
		took, err = timed(work)
		done <- err
	}()
	for more := true; more; more = err == nil && len(done) == 0 {
		var wait time.Duration
		wait, err = timed(func() error { return g.apply(ctx, Plain.vm(g.created)) })
		g.created++
		waits = append(waits, wait)
		err = errors.Join(err, sleep(ctx, pollInterval))
	}
	err = errors.Join(err, <-done)
	return took, waits, err
}

// timeRestart kills the coordinator, so it has no chance to tidy its store, and leaves the agents calling.
func (g *rig) timeRestart(ctx context.Context) error {
	coordinator, err := g.lab.Kill(ctx, lab.Coordinator(g.first()))
	if err != nil {
		return err
	}
	began, revived := time.Now(), make(chan error, 1)
	go func() { revived <- g.lab.Revive(ctx, coordinator) }()
	err = until(ctx, "the coordinator takes a write", pollInterval, func(ctx context.Context) (bool, error) {
		_, err := g.get(ctx, g.first(), "/debug/pprof/")
		return err == nil && g.apply(ctx, Plain.vm(g.created)) == nil, nil
	})
	g.created++
	g.add("restartSeconds", "from a start on its disk to the first write", time.Since(began).Seconds(), seconds).under(5)
	return errors.Join(err, <-revived)
}
