package cli

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const barSteps = 1000

// display is standard error, for several goroutines. On a terminal it has bars below its notes.
type display struct {
	mu    sync.Mutex
	notes io.Writer
	bars  *mpb.Progress
}

func (a *app) newDisplay() *display {
	if !isTerminal(a.stderr) {
		return &display{notes: a.stderr}
	}
	bars := mpb.New(mpb.WithOutput(a.stderr), mpb.WithWidth(24))
	return &display{notes: bars, bars: bars}
}

func (d *display) notef(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fmt.Fprintln(d.notes, plain(fmt.Sprintf(format, args...)))
}

// close waits for every progress to finish.
func (d *display) close() {
	if d.bars != nil {
		d.bars.Wait()
	}
}

// progress shows a migration: as a bar on a terminal, and otherwise not at all unless it needs attention.
type progress struct {
	*display
	unresolved bool
	problem    string

	bar    *mpb.Bar
	detail atomic.Pointer[string]
}

func (d *display) newProgress(vm, source, target string) *progress {
	p := &progress{display: d}
	if d.bars == nil {
		return p
	}
	p.detail.Store(new("preparing"))
	p.bar = d.bars.AddBar(barSteps,
		mpb.PrependDecorators(decor.Name(plain(fmt.Sprintf("%s: %s -> %s", vm, source, target)))),
		mpb.AppendDecorators(decor.Percentage(), decor.Any(func(decor.Statistics) string { return " " + *p.detail.Load() })),
	)
	return p
}

func (p *progress) show(update *droverv1.FollowResponse) {
	status := update.GetMigration().GetStatus()
	if status.GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_UNRESOLVED && !p.unresolved {
		p.unresolved = true
		p.notef("the migration is unresolved, and still being waited for: %s", status.GetMessage())
	}
	if status.GetPostCopy() && status.GetMessage() != p.problem && !object.Ended(update.GetMigration()) {
		if p.problem = status.GetMessage(); p.problem != "" {
			p.notef("in post-copy, %s", p.problem)
		}
	}
	if sample := update.GetProgress(); p.bar != nil && sample != nil {
		// The bar stops short of its end until the guest has switched over, and goes back when the
		// guest dirties what was sent.
		total := max(sample.GetTotalBytes()+sample.GetDiskTotalBytes(), 1)
		copied := total - min(sample.GetRemainingBytes()+sample.GetDiskRemainingBytes(), total)
		p.bar.SetCurrent(min(int64(copied*barSteps/total), barSteps-10))
		p.detail.Store(new(describeProgress(sample)))
	}
}

func (p *progress) finish() {
	if p.bar != nil {
		p.bar.Abort(true)
	}
}

// describeProgress puts a sample into a line.
func describeProgress(p *droverv1.MigrationProgress) string {
	if p == nil {
		return ""
	}
	parts := []string{spelling.Of(p.GetActivity())}
	if p.GetThrottlePercent() > 0 {
		parts[0] += fmt.Sprintf(" by %d%%", p.GetThrottlePercent())
	}
	if p.GetPass() > 1 {
		parts = append(parts, fmt.Sprint("pass ", p.GetPass()))
	}
	parts = append(parts, mebibytes(p.GetSentBytes()+p.GetDiskSentBytes())+" sent at "+mebibytes(p.GetBytesPerSecond())+"/s",
		mebibytes(p.GetRemainingBytes()+p.GetDiskRemainingBytes())+" left")
	if p.GetTimeLeft() == nil {
		return strings.Join(append(parts, "not catching up"), ", ")
	}
	return strings.Join(append(parts, "about "+p.GetTimeLeft().AsDuration().Round(time.Second).String()), ", ")
}

func mebibytes(n uint64) string { return fmt.Sprintf("%d MiB", (n+1<<19)>>20) }
