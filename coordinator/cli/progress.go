package cli

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const barSteps = 1000

// progress shows a migration on standard error: as a bar on a terminal, and otherwise not at all
// unless it needs attention.
type progress struct {
	notes      io.Writer
	unresolved bool

	bars   *mpb.Progress
	bar    *mpb.Bar
	detail atomic.Pointer[string]
}

func (a *app) newProgress(m *droverv1.Migration) *progress {
	p := &progress{notes: a.stderr}
	if file, ok := a.stderr.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return p
	}
	p.detail.Store(new("preparing"))
	p.bars = mpb.New(mpb.WithOutput(a.stderr), mpb.WithWidth(24))
	p.notes = p.bars
	p.bar = p.bars.AddBar(barSteps,
		mpb.PrependDecorators(decor.Name(plain(fmt.Sprintf("%s: %s -> %s", m.GetSpec().GetVm(), m.GetStatus().GetSource(), m.GetStatus().GetTarget())))),
		mpb.AppendDecorators(decor.Percentage(), decor.Any(func(decor.Statistics) string { return " " + *p.detail.Load() })),
	)
	return p
}

func (p *progress) show(update *droverv1.FollowResponse) {
	status := update.GetMigration().GetStatus()
	if status.GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_UNRESOLVED && !p.unresolved {
		p.unresolved = true
		fmt.Fprintln(p.notes, "the migration is unresolved, and still being waited for:", plain(status.GetMessage()))
	}
	if sample := update.GetProgress(); p.bar != nil && sample.GetTotalBytes() > 0 {
		// The bar stops short of its end until the guest has switched over, and goes back when the
		// guest dirties what was sent.
		copied := sample.GetTotalBytes() - min(sample.GetRemainingBytes(), sample.GetTotalBytes())
		p.bar.SetCurrent(min(int64(copied*barSteps/sample.GetTotalBytes()), barSteps-10))
		p.detail.Store(new(fmt.Sprintf("pass %d, %d MiB left, dirtying %d MiB/s", sample.GetPass(), sample.GetRemainingBytes()>>20, sample.GetDirtyBytesPerSecond()>>20)))
	}
}

func (p *progress) finish(m *droverv1.Migration) {
	if p.bar == nil {
		return
	}
	if p.detail.Store(new("")); m.GetStatus().GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED {
		p.bar.SetCurrent(barSteps)
	} else {
		p.bar.Abort(true)
	}
	p.bars.Wait()
}
