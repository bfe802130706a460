package diskwork

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// reportInterval is the least time between two reports of progress.
	reportInterval = 250 * time.Millisecond
	// pauseMemory is how long after a pause an observer may still be looking at it.
	pauseMemory  = 2 * time.Second
	roomInterval = 50 * time.Millisecond
)

// meter is what other goroutines can see of the work.
type meter struct {
	changed func()

	mu       sync.Mutex
	progress *droverv1.OperationProgress
	reported time.Time
	paused   bool
	resumed  time.Time
}

// Progress returns how far the work has come. The result is replaced and never changed.
func (w *Work) Progress() *droverv1.OperationProgress {
	w.meter.mu.Lock()
	defer w.meter.mu.Unlock()
	return w.meter.progress
}

// OwnsPause reports whether a pause that has just been seen may be the work's own.
func (w *Work) OwnsPause() bool {
	w.meter.mu.Lock()
	defer w.meter.mu.Unlock()
	return w.meter.paused || time.Since(w.meter.resumed) < pauseMemory
}

func (m *meter) notePause(paused bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.paused {
		m.resumed = time.Now()
	}
	m.paused = paused
}

// begin announces a step.
func (m *meter) begin(step string) { m.show(step, 0, 0) }

func (m *meter) show(step string, done, total uint64) {
	m.mu.Lock()
	due := step != m.progress.GetStep() || time.Since(m.reported) >= reportInterval
	if due {
		m.progress, m.reported = &droverv1.OperationProgress{Step: step, Done: done, Total: total}, time.Now()
	}
	m.mu.Unlock()
	if due {
		m.changed()
	}
}

// counter announces a step, and returns the function that measures it.
func (m *meter) counter(step string) func(done, total uint64) {
	m.begin(step)
	return func(done, total uint64) { m.show(step, done, total) }
}

// pace announces a step in which qemu-img copies some bytes.
func (w *Work) pace(step string, size uint64) storage.Pace {
	count := w.meter.counter(step)
	return storage.Pace{Bandwidth: w.plan.GetBandwidth(), Advanced: func(fraction float64) { count(uint64(fraction*float64(size)), size) }}
}

// filledPools returns the pools that the work itself writes much to.
func (w *Work) filledPools() (pools []string) {
	action := w.vm.GetOperation().GetAction()
	switch {
	case action.GetBackUp() != nil:
		return []string{w.plan.GetPool()}
	case action.GetDeleteSnapshot() != nil:
		return poolsOf(w.order.GetDisks())
	case action.GetGrowDisk() != nil:
		return nil
	default:
		return poolsOf(w.order.GetResults())
	}
}

func poolsOf(disks []*droverv1.Disk) (pools []string) {
	for _, disk := range disks {
		pools = append(pools, disk.GetPool())
	}
	slices.Sort(pools)
	return slices.Compact(pools)
}

// watchRoom calls the work off before it fills a pool. A full pool would pause every guest in it, and during a backup QEMU fails the
// guest's own writes if it cannot save the old data first.
func (w *Work) watchRoom(ctx context.Context, cancel context.CancelCauseFunc) {
	atStart := map[string]quantity.Bytes{}
	for ok := true; ok; ok = wait.Sleep(ctx, roomInterval) {
		for _, name := range w.filledPools() {
			dir := w.traits(name).Directory
			if dir == nil {
				continue
			}
			free, total, err := dir.Space()
			if _, measured := atStart[name]; !measured {
				atStart[name] = free
			}
			if err == nil && free < min(storage.Reserve(total), atStart[name]) {
				cancel(fmt.Errorf("pool %s is too full: it has only %d MiB left", name, free/quantity.MiB))
			}
		}
	}
}
