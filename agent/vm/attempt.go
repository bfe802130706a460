package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// bootTimeout is how long a whole boot may take, including fetching and converting a large image.
	bootTimeout = time.Hour
	// createTimeout is how long libvirt may take to create the domain. NFS delays opening a disk that a dead host had open.
	createTimeout = 5 * time.Minute
)

var errStillCreating = errors.New("libvirt is still making the domain")

// bootAttempt creates a guest's disks and its paused domain. It runs in a goroutine of its own, so that the worker can cancel it
// even while it hangs in a file system.
type bootAttempt struct {
	vm *nodev1.Assignment
	// workerContext ends with the worker, but not when only the attempt is cancelled.
	workerContext context.Context
	cancel        context.CancelFunc
	// done is closed once cpu and err are set.
	done chan struct{}
	cpu  *droverv1.CPU
	err  error

	mu sync.Mutex
	// creating is when libvirt was asked to create the domain, or zero. created has the new volumes.
	creating time.Time
	created  []string
}

func (w *worker) beginBoot(ctx context.Context, vm *nodev1.Assignment) *bootAttempt {
	attempt := &bootAttempt{vm: vm, workerContext: ctx, done: make(chan struct{}), created: slices.Clone(w.current.created)}
	ctx, attempt.cancel = context.WithCancel(ctx)
	// Workers.Wait does not wait for this goroutine, because the agent must be able to stop while storage hangs.
	go func() {
		defer w.poke()
		defer close(attempt.done)
		defer attempt.cancel()
		attempt.cpu, attempt.err = w.create(ctx, attempt)
	}()
	return attempt
}

// beginCreating records that libvirt is about to be asked for the domain. It fails if the attempt has been cancelled, so an
// attempt that was cancelled before this point never creates one.
func (b *bootAttempt) beginCreating(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() == nil {
		b.creating = time.Now()
	}
	return ctx.Err()
}

func (b *bootAttempt) noteCreated(volume string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.created = append(b.created, volume)
}

func (b *bootAttempt) progress() (creating time.Time, created []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.creating, slices.Clone(b.created)
}

// advanceBoot begins an attempt, or checks on the one under way. If the attempt is over, it returns the record to journal.
// Otherwise it returns what to report.
func (w *worker) advanceBoot(ctx context.Context, vm *nodev1.Assignment) (*storev1.BootRecord, finding, error) {
	if w.current.bootBegan.IsZero() {
		w.current.bootBegan = time.Now()
	}
	if w.current.boot == nil {
		w.current.boot = w.beginBoot(ctx, vm)
	}
	attempt := w.current.boot
	over := wait.Closed(attempt.done)
	creating, created := attempt.progress()
	w.current.created = created
	record := &storev1.BootRecord{Generation: vm.GetGeneration(), Made: created}
	late := time.Since(w.current.bootBegan) > bootTimeout || !creating.IsZero() && time.Since(creating) > createTimeout

	switch unanswered := over && errors.Is(attempt.err, hypervisor.ErrUnavailable); {
	case ctx.Err() != nil:
		return nil, finding{}, ctx.Err()
	case over && attempt.err == nil:
		record.Cpu = attempt.cpu
	case late:
		if err := w.cancelBoot(ctx); err != nil {
			return nil, retrying("its boot has taken too long, and cannot be called off", err), nil
		}
		record.Error = fmt.Sprintf("its boot was given up after %s", time.Since(w.current.bootBegan).Round(time.Second))
		record.MayPass = true
	case unanswered:
		w.current.boot = nil
		return nil, finding{}, attempt.err
	case over:
		record.Error, record.MayPass = attempt.err.Error(), storage.IsTemporary(attempt.err)
	default:
		return nil, finding{wait: conditionInterval}, nil
	}
	return record, finding{}, nil
}

// cancelBoot cancels the attempt, if there is one. It returns nil once the attempt has no domain and will create none. A domain
// that it destroys has never run.
func (w *worker) cancelBoot(ctx context.Context) error {
	attempt := w.current.boot
	if attempt == nil {
		return nil
	}
	attempt.cancel()
	creating, created := attempt.progress()
	w.current.created = created
	over := wait.Closed(attempt.done)
	if !creating.IsZero() {
		if err := hypervisor.EnsureGone(ctx, w.hypervisor, w.uid); err != nil {
			return err
		} else if !over {
			return errStillCreating
		}
	}
	w.current.boot = nil
	return nil
}
