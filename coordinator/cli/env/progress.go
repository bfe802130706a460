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

// Display lets several goroutines write to standard error. On a terminal it shows progress bars below the notes.
type Display struct {
	mu    sync.Mutex
	Notes io.Writer
	Bars  *mpb.Progress
}

// NewDisplay returns a display, which the caller must close.
func (e *Env) NewDisplay() *Display {
	if !isTerminal(e.Stderr) {
		return &Display{Notes: e.Stderr}
	}
	bars := mpb.New(mpb.WithOutput(e.Stderr), mpb.WithWidth(24))
	return &Display{Notes: bars, Bars: bars}
}

// Notef writes a line above the bars.
func (d *Display) Notef(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fmt.Fprintln(d.Notes, Escape(fmt.Sprintf(format, args...)))
}

// Close waits until every bar has been finished.
func (d *Display) Close() {
	if d.Bars != nil {
		d.Bars.Wait()
	}
}

// progress shows one migration. It is a bar on a terminal. Elsewhere it prints only what needs attention.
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
		mpb.PrependDecorators(decor.Name(Escape(fmt.Sprintf("%s: %s -> %s", vm, source, target)))),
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
		// The bar does not reach its end before the switch-over, and goes back when the guest dirties memory that was sent.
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

// DescribeProgress describes a sample of a migration's progress in one line.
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

// Mebibytes rounds a number of bytes to whole MiB.
func Mebibytes(n uint64) string { return fmt.Sprintf("%d MiB", (n+1<<19)>>20) }
