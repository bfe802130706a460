package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// bootTimeout allows for fetching and converting a large image.
	bootTimeout = time.Hour
	// createTimeout is libvirt's part of that. It allows for NFS, which delays the opening of a dead host's disk.
	createTimeout = 5 * time.Minute
)

var errStillCreating = errors.New("libvirt is still making the domain")

// passing marks a cause of a failed boot that may go away by itself.
type passing struct{ error }

func (p passing) Unwrap() error { return p.error }

// bootAttempt makes a guest's disks and its paused domain. It runs beside the worker, which can so
// call it off even while it hangs in a file system.
type bootAttempt struct {
	vm *nodev1.Assignment
	// whileWorking ends with the worker, and not when the attempt is called off.
	whileWorking context.Context
	cancel       context.CancelFunc
	// done is closed once cpu and err are set.
	done chan struct{}
	cpu  *droverv1.CPU
	err  error

	mu sync.Mutex
	// creating is when libvirt was asked for the domain.
	creating time.Time
	made     []string
}

func (w *worker) beginBoot(ctx context.Context, vm *nodev1.Assignment) *bootAttempt {
	attempt := &bootAttempt{vm: vm, whileWorking: ctx, done: make(chan struct{}), made: slices.Clone(w.life.made)}
	ctx, attempt.cancel = context.WithCancel(ctx)
	// It is not among the agent's tasks, as the agent must be able to stop while storage hangs.
	go func() {
		defer w.poke()
		defer close(attempt.done)
		defer attempt.cancel()
		attempt.cpu, attempt.err = w.create(ctx, attempt)
	}()
	return attempt
}

func (b *bootAttempt) over() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// beginCreating fails once the attempt has been called off. So one that had not begun by then makes no domain.
func (b *bootAttempt) beginCreating(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() == nil {
		b.creating = time.Now()
	}
	return ctx.Err()
}

func (b *bootAttempt) noteMade(volume string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.made = append(b.made, volume)
}

func (b *bootAttempt) progress() (creating time.Time, made []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.creating, slices.Clone(b.made)
}

// advanceBoot begins an attempt or looks at it. It returns the record of one that has come to an end, and otherwise what to report.
func (w *worker) advanceBoot(ctx context.Context, vm *nodev1.Assignment) (*storev1.BootRecord, finding, error) {
	if w.life.bootBegan.IsZero() {
		w.life.bootBegan = time.Now()
	}
	if w.life.boot == nil {
		w.life.boot = w.beginBoot(ctx, vm)
	}
	attempt := w.life.boot
	over := attempt.over()
	creating, made := attempt.progress()
	w.life.made = made
	record := &storev1.BootRecord{Generation: vm.GetGeneration(), Made: made}
	late := time.Since(w.life.bootBegan) > bootTimeout || !creating.IsZero() && time.Since(creating) > createTimeout

	switch unanswered := over && errors.Is(attempt.err, hypervisor.ErrUnavailable); {
	case ctx.Err() != nil:
		return nil, finding{}, ctx.Err()
	case over && attempt.err == nil:
		record.Cpu = attempt.cpu
	case late:
		if err := w.callOffBoot(ctx); err != nil {
			return nil, retrying("its boot has taken too long, and cannot be called off", err), nil
		}
		record.Error, record.MayPass = fmt.Sprintf("its boot was given up after %s", time.Since(w.life.bootBegan).Round(time.Second)), true
	case unanswered:
		w.life.boot = nil
		return nil, finding{}, attempt.err
	case over:
		record.Error, record.MayPass = attempt.err.Error(), errors.As(attempt.err, new(passing))
	default:
		return nil, finding{wait: conditionInterval}, nil
	}
	return record, finding{}, nil
}

// callOffBoot returns nil once the attempt, if there is one, has no domain and will make none. That domain has never run.
func (w *worker) callOffBoot(ctx context.Context) error {
	attempt := w.life.boot
	if attempt == nil {
		return nil
	}
	attempt.cancel()
	creating, made := attempt.progress()
	w.life.made = made
	over := attempt.over()
	if !creating.IsZero() {
		if err := w.destroy(ctx, w.uid); err != nil {
			return err
		} else if !over {
			return errStillCreating
		}
	}
	w.life.boot = nil
	return nil
}

// standDown waits for the worker's step, and calls off its boot.
func (w *worker) standDown(ctx context.Context) error {
	w.stepping.Lock()
	defer w.stepping.Unlock()
	return w.callOffBoot(ctx)
}
