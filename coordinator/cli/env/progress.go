package env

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

// Display is standard error, for several goroutines. On a terminal it has bars below its notes.
type Display struct {
	mu    sync.Mutex
	Notes io.Writer
	Bars  *mpb.Progress
}

func (a *Env) NewDisplay() *Display {
	if !isTerminal(a.Stderr) {
		return &Display{Notes: a.Stderr}
	}
	bars := mpb.New(mpb.WithOutput(a.Stderr), mpb.WithWidth(24))
	return &Display{Notes: bars, Bars: bars}
}

func (d *Display) Notef(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fmt.Fprintln(d.Notes, Plain(fmt.Sprintf(format, args...)))
}

// Close waits for every progress to finish.
func (d *Display) Close() {
	if d.Bars != nil {
		d.Bars.Wait()
	}
}

// progress shows a migration: as a bar on a terminal, and otherwise not at all unless it needs attention.
type progress struct {
	*Display
	unresolved bool
	problem    string

	bar    *mpb.Bar
	detail atomic.Pointer[string]
}

func (d *Display) newProgress(vm, source, target string) *progress {
	p := &progress{Display: d}
	if d.Bars == nil {
		return p
	}
	p.detail.Store(new("preparing"))
	p.bar = d.Bars.AddBar(barSteps,
		mpb.PrependDecorators(decor.Name(Plain(fmt.Sprintf("%s: %s -> %s", vm, source, target)))),
		mpb.AppendDecorators(decor.Percentage(), decor.Any(func(decor.Statistics) string { return " " + *p.detail.Load() })),
	)
	return p
}

func (p *progress) show(update *droverv1.FollowResponse) {
	status := update.GetMigration().GetStatus()
	if status.GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_UNRESOLVED && !p.unresolved {
		p.unresolved = true
		p.Notef("the migration is unresolved, and still being waited for: %s", status.GetMessage())
	}
	if status.GetPostCopy() && status.GetMessage() != p.problem && !object.Ended(update.GetMigration()) {
		p.problem = status.GetMessage()
		if p.problem != "" {
			p.Notef("in post-copy, %s", p.problem)
		}
	}
	if sample := update.GetProgress(); p.bar != nil && sample != nil {
		// The bar stops short of its end until the guest has switched over, and goes back when the
		// guest dirties what was sent.
		total := max(sample.GetTotalBytes()+sample.GetDiskTotalBytes(), 1)
		copied := total - min(sample.GetRemainingBytes()+sample.GetDiskRemainingBytes(), total)
		p.bar.SetCurrent(min(int64(copied*barSteps/total), barSteps-10))
		p.detail.Store(new(DescribeProgress(sample)))
	}
}

func (p *progress) finish() {
	if p.bar != nil {
		p.bar.Abort(true)
	}
}

// DescribeProgress puts a sample into a line.
func DescribeProgress(p *droverv1.MigrationProgress) string {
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
	parts = append(parts, Mebibytes(p.GetSentBytes()+p.GetDiskSentBytes())+" sent at "+Mebibytes(p.GetBytesPerSecond())+"/s",
		Mebibytes(p.GetRemainingBytes()+p.GetDiskRemainingBytes())+" left")
	if p.GetTimeLeft() == nil {
		return strings.Join(append(parts, "not catching up"), ", ")
	}
	return strings.Join(append(parts, "about "+p.GetTimeLeft().AsDuration().Round(time.Second).String()), ", ")
}

func Mebibytes(n uint64) string { return fmt.Sprintf("%d MiB", (n+1<<19)>>20) }
