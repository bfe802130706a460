package web

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	sampleInterval = 200 * time.Millisecond
	keptSamples    = 240
	keptPlots      = 1024
	// These are the size of a plot's own coordinates.
	plotWidth, plotHeight = 600, 120
)

// plots has the samples of migrations, by UID. The cluster keeps only the latest of each.
type plots struct {
	mu      sync.Mutex
	samples map[string][]*droverv1.MigrationProgress
	order   []string
}

func (m *mirror) sample(ctx context.Context) time.Duration {
	if p, _ := m.latest(); p == nil || len(slices.Collect(p.ActiveMigrations())) == 0 {
		return sampleInterval
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	active, err := m.client.List(ctx, &droverv1.ListRequest{Kind: state.KindMigration, FieldSelector: "status.phase=Migrating"})
	m.update(err, func() {
		for _, typed := range active {
			if migration, _ := typed.(*droverv1.Migration); migration.GetStatus().GetProgress().GetTotalBytes() > 0 {
				m.plots.add(migration.GetMetadata().GetUid(), migration.GetStatus().GetProgress())
			}
		}
	})
	return sampleInterval
}

func (p *plots) add(uid string, sample *droverv1.MigrationProgress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	samples := p.samples[uid]
	switch {
	case p.samples == nil:
		p.samples = map[string][]*droverv1.MigrationProgress{}
		p.order = []string{uid}
	case samples == nil:
		p.order = append(p.order, uid)
		if len(p.order) > keptPlots {
			delete(p.samples, p.order[0])
			p.order = p.order[1:]
		}
	case proto.Equal(samples[len(samples)-1], sample):
		return
	case len(samples) == keptSamples: // a long migration keeps every second sample
		var half []*droverv1.MigrationProgress
		for pair := range slices.Chunk(samples, 2) {
			half = append(half, pair[0])
		}
		samples = half
	}
	p.samples[uid] = append(samples, sample)
}

func (p *plots) of(m *droverv1.Migration) []*droverv1.MigrationProgress {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.samples[m.GetMetadata().GetUid()])
}

// plot is two lines over the time of a migration, each with a scale of its own.
type plot struct {
	Remaining, Dirty         string
	MostRemaining, MostDirty uint64
	Length                   string
}

// plotOf returns nil if there are too few samples for a line.
func plotOf(samples []*droverv1.MigrationProgress) *plot {
	length := samples[len(samples)-1].GetElapsed().AsDuration()
	if len(samples) < 2 || length <= 0 {
		return nil
	}
	line := func(value func(*droverv1.MigrationProgress) uint64) (_ string, most uint64) {
		for _, s := range samples {
			most = max(most, value(s))
		}
		var points strings.Builder
		for _, s := range samples {
			x := s.GetElapsed().AsDuration().Seconds() / length.Seconds()
			y := float64(value(s)) / float64(max(most, 1))
			fmt.Fprintf(&points, "%.1f,%.1f ", x*plotWidth, (1-y)*plotHeight)
		}
		return points.String(), most
	}
	p := &plot{Length: formatDuration(length)}
	p.Remaining, p.MostRemaining = line((*droverv1.MigrationProgress).GetRemainingBytes)
	p.Dirty, p.MostDirty = line((*droverv1.MigrationProgress).GetDirtyBytesPerSecond)
	return p
}
