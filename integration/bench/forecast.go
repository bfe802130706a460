package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// learningMoves are made first, and not judged.
const learningMoves = 3

// build is a guest of the forecast's suite. One with a disk has that many MiB of data on a local disk, which each move copies.
type build struct {
	name, memory, disk string
	data               int64
}

// load is what a guest does during a move: it writes rate MiB a second, over and over, to size MiB.
type load struct{ rate, size int64 }

// path is the link of a move, and its --bandwidth.
type path struct {
	link      lab.LinkRate
	bandwidth string
}

// Every load converges on every path, some only after many passes.
var (
	builds = []build{
		{name: "small", memory: "192Mi"}, {name: "medium", memory: "512Mi"}, {name: "large", memory: "2Gi"},
		{"sparse", "256Mi", "1Gi", 16}, {"full", "256Mi", "128Mi", 112},
	}
	loads = []load{{0, 0}, {0, 0}, {8, 12}, {24, 56}, {32, 24}, {200, 4}}
	paths = []path{
		{lab.Unlimited, "0"}, {lab.Unlimited, "0"}, {lab.Gigabit, "0"}, {lab.Gigabit, "0"}, {400 * lab.Megabit, "0"}, {400 * lab.Megabit, "0"},
		{lab.Unlimited, "64Mi"},
	}
)

// deck deals its cards in a new random order each time round, so every run has the same mix and no two have the same moves.
type deck[T any] struct{ cards, left []T }

func (d *deck[T]) deal() T {
	if len(d.left) == 0 {
		d.left = slices.Clone(d.cards)
		mathrand.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
	}
	card := d.left[0]
	d.left = d.left[1:]
	return card
}

// trial is a move's dry run, and what came of the move.
type trial struct {
	dryRun, outcome *droverv1.Migration
	took            time.Duration
}

func measureForecast(ctx context.Context, r *run) error {
	return r.withHosts(ctx, func(g *rig) error {
		guests, err := g.bootBuilds(ctx)
		if err != nil {
			return err
		}
		movers, loadDeck, pathDeck := deck[realGuest]{cards: guests}, deck[load]{cards: loads}, deck[path]{cards: paths}
		var trials []trial
		for round := range learningMoves + r.Rounds {
			mover, work, way := movers.deal(), loadDeck.deal(), pathDeck.deal()
			t, err := g.tryForecast(ctx, mover, work, way)
			if err != nil {
				return err
			}
			trials = append(trials, t)
			estimate := t.dryRun.GetStatus().GetEstimate()
			r.Log.Info("moved", "round", round+1-learningMoves, "vm", mover.name, "load", work, "path", way,
				"forecast", estimate.GetDuration().AsDuration(), "took", t.took.Round(time.Millisecond),
				"pause", estimate.GetDowntime().AsDuration(), "paused", t.outcome.GetStatus().GetDowntime().AsDuration())
			if err := r.saveTrials(trials); err != nil {
				return err
			}
		}
		r.judgeForecasts(trials[learningMoves:])
		return nil
	})
}

func (g *rig) bootBuilds(ctx context.Context) (guests []realGuest, err error) {
	for _, b := range builds {
		vm, err := g.lab.Guest(b.name, lab.WithMemory(b.memory))
		if err != nil {
			return nil, err
		}
		if b.disk != "" {
			vm.Spec.Disks[0].Pool, vm.Spec.Disks[0].Size = lab.LocalPool, b.disk
		}
		t := realGuest{name: b.name}
		t.Client, err = g.lab.GuestClient(b.name)
		err = errors.Join(err, g.apply(ctx, vm))
		if err == nil {
			t.boot, err = t.Wait(ctx)
		}
		part := make([]byte, 8<<20)
		for offset := int64(0); err == nil && offset < b.data<<20; offset += int64(len(part)) {
			rand.Read(part)
			err = t.WriteDisk(ctx, offset, part)
		}
		if err != nil {
			return nil, err
		}
		guests = append(guests, t)
	}
	return guests, g.awaitRunning(ctx)
}

func (g *rig) tryForecast(ctx context.Context, mover realGuest, work load, way path) (t trial, err error) {
	if err := errors.Join(g.lab.LimitLink(ctx, way.link), mover.settleInto(ctx, work)); err != nil {
		return t, err
	}
	args := []string{"migrate", mover.name, "--bandwidth", way.bandwidth, "--output", "json"}
	t.dryRun, _, err = g.migrateAndRead(ctx, append(args, "--dry-run"))
	if err != nil {
		return t, err
	}
	t.outcome, t.took, err = g.migrateAndRead(ctx, args)
	if err != nil {
		return t, err
	}
	return t, errors.Join(g.arrived(ctx, t.outcome.GetStatus().GetTarget(), mover), mover.Dirty(ctx, 0, 0))
}

// settleInto returns once the guest has written to all of its load's memory, so that it goes on as a dry run finds it.
func (t realGuest) settleInto(ctx context.Context, work load) error {
	before, err := t.Dirtied(ctx)
	if err := errors.Join(err, t.Dirty(ctx, work.rate<<20, work.size<<20)); err != nil {
		return err
	}
	return until(ctx, t.name+" has written to its memory", 4*pollInterval, func(ctx context.Context) (bool, error) {
		now, err := t.Dirtied(ctx)
		return now-before >= work.size<<20, err
	})
}

// migrateAndRead runs the CLI, and returns the migration that it prints and how long it ran.
func (g *rig) migrateAndRead(ctx context.Context, args []string) (*droverv1.Migration, time.Duration, error) {
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, filepath.Join(g.BinDir, "drover"), args...)
	cmd.Env, cmd.Stdout = append(os.Environ(), g.lab.Env()...), &output
	took, err := timed(func() error { return runQuietly(cmd) })
	if err != nil {
		return nil, 0, err
	}
	documents, err := manifest.Read("the output of drover migrate", output.Bytes())
	for _, document := range documents {
		if m, ok := document.Object.(*droverv1.Migration); ok {
			return m, took, nil
		}
	}
	return nil, 0, errors.Join(errors.New("drover migrate printed no migration"), err)
}

// saveTrials writes the moves so far beside the profiles, one to a line, so that a model can be tried on them without a lab.
func (r *run) saveTrials(trials []trial) error {
	if r.Profiles == "" {
		return nil
	}
	var lines []byte
	for _, t := range trials {
		dryRun, errDryRun := protojson.Marshal(t.dryRun.GetStatus().GetEstimate())
		outcome, errOutcome := protojson.Marshal(t.outcome)
		if err := errors.Join(errDryRun, errOutcome); err != nil {
			return err
		}
		lines = fmt.Appendf(lines, `{"seconds":%.3f,"dryRun":%s,"migration":%s}`+"\n", t.took.Seconds(), dryRun, outcome)
	}
	return errors.Join(os.MkdirAll(r.Profiles, 0o755), os.WriteFile(filepath.Join(r.Profiles, "forecast.jsonl"), lines, 0o644))
}

// accuracy compares forecasts with outcomes. A move that was forecast to be given up counts as wholly wrong.
type accuracy struct {
	errors, widths []float64
	within         int
}

func (a *accuracy) add(forecast time.Duration, expected *droverv1.Range, outcome time.Duration) {
	low, high := expected.GetLow().AsDuration(), expected.GetHigh().AsDuration()
	a.errors = append(a.errors, 100*math.Abs(forecast.Seconds()/outcome.Seconds()-1))
	a.widths = append(a.widths, 100*(high-low).Seconds()/outcome.Seconds())
	if low <= outcome && outcome <= high {
		a.within++
	}
}

func (a *accuracy) percentWithin() float64 { return 100 * float64(a.within) / float64(len(a.errors)) }

func (r *run) judgeForecasts(trials []trial) {
	const percent Unit = "%"
	var duration, pause accuracy
	for _, t := range trials {
		estimate := t.dryRun.GetStatus().GetEstimate()
		duration.add(estimate.GetDuration().AsDuration(), estimate.GetDurationRange(), t.took)
		pause.add(estimate.GetDowntime().AsDuration(), estimate.GetDowntimeRange(), t.outcome.GetStatus().GetDowntime().AsDuration())
	}
	r.add("moves", "moves judged", float64(len(trials)), number).atLeast(40)
	r.add("timeErrorPercent", "error of the time, median", median(duration.errors), percent).under(15)
	r.add("timesWithinPercent", "times within their ranges", duration.percentWithin(), percent).atLeast(90)
	r.add("timeWidthPercent", "width of those ranges to the time, median", median(duration.widths), percent)
	r.add("pauseErrorPercent", "error of the pause, median", median(pause.errors), percent)
	r.add("pausesWithinPercent", "pauses within their ranges", pause.percentWithin(), percent).atLeast(90)
	r.add("pauseWidthPercent", "width of those ranges to the pause, median", median(pause.widths), percent)
}
