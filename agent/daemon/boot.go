package daemon

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// start boots a guest at most once for a generation. The domain is made paused, its CPU is checked,
// the boot is written to the journal, and only then does it run. After a crash between any two of
// those, the next step picks up from what the journal and libvirt show.
//
// The making is an attempt beside the worker, so the step that lets the guest run has read the
// assignment afresh, however long the making took.
func (w *worker) start(ctx context.Context, vm *nodev1.Assignment, instructed bool) (finding, error) {
	boot, err := w.journal.Boot(w.uid)
	if err != nil {
		return finding{}, err
	}
	if !instructed && !w.life.started {
		return finding{}, nil // it is poked by the next assignments
	}
	if boot.GetGeneration() < vm.GetGeneration() {
		var f finding
		if boot, f, err = w.advanceBoot(ctx, vm); boot == nil {
			return f, err
		}
		if err := w.journal.RecordBoot(w.uid, boot); err != nil {
			return finding{}, err
		}
		w.life.boot = nil
	}
	w.life.made = boot.GetMade()
	if boot.GetError() != "" {
		f, err := w.abandon(ctx, vm, boot.GetError())
		if f.seen != nil {
			f.seen.MayPass = boot.GetMayPass()
		}
		return f, err
	}

	if !w.life.started {
		if err := w.hypervisor.Resume(ctx, w.uid); errors.Is(err, hypervisor.ErrUnavailable) {
			return finding{}, err
		} else if err != nil && !errors.Is(err, hypervisor.ErrNoDomain) {
			return w.abandon(ctx, vm, err.Error())
		}
		w.life.started = true
	}
	f, err := w.look(ctx, vm, instructed)
	if f.seen != nil {
		f.seen.Cpu, f.seen.PoolSizes = boot.GetCpu(), w.poolSizes(vm.GetSpec())
	}
	return f, err
}

// create makes the paused domain, unless an interrupted attempt has, and returns the CPU that it got.
func (w *worker) create(ctx context.Context, attempt *bootAttempt) (*droverv1.CPU, error) {
	vm := attempt.vm
	facts, err := w.askFacts(ctx)
	if err != nil {
		return nil, err
	}
	if len(vm.GetPlatform().GetAnnouncedMtus()) > 0 || domain.SetsMTU(vm.GetAdoption().GetDefinition()) {
		defer w.mtus.hold(w.config.Networks)()
	}
	live, err := w.hypervisor.XML(ctx, w.uid)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		if err = w.define(ctx, attempt, facts); err == nil {
			live, err = w.hypervisor.XML(ctx, w.uid)
		}
	}
	if err != nil {
		return nil, err
	}
	if !bootedAs(live, vm) {
		return nil, fmt.Errorf("a domain with the VM's UUID is here from before; look at it with virsh dominfo %s", w.uid)
	}
	if err := errors.Join(w.limitMemory(ctx, vm), w.fitPorts(ctx, vm)); err != nil {
		return nil, err
	}
	frozen := proto.CloneOf(vm)
	if frozen.Cpu, err = domain.FrozenCPU(live, vm, &facts.CPU); err != nil {
		return nil, err
	}
	if frozen.Platform, err = w.freeze(ctx, live, vm.GetSpec(), facts); err != nil {
		return nil, err
	}
	mark, err := domain.Mark(frozen)
	if err == nil {
		err = w.hypervisor.Mark(ctx, w.uid, mark)
	}
	return frozen.GetCpu(), err
}

func (a *agent) limitMemory(ctx context.Context, vm *nodev1.Assignment) error {
	if limit := domain.MemoryLimit(vm.GetSpec()); limit > 0 {
		if err := a.hypervisor.LimitMemory(ctx, vm.GetUid(), int64(limit)); err != nil {
			return fmt.Errorf("apply the memory limit: %w", err)
		}
	}
	return nil
}

func (w *worker) define(ctx context.Context, attempt *bootAttempt, facts *hypervisor.Facts) error {
	vm := attempt.vm
	if err := w.checkUndefined(ctx, vm); err != nil {
		return err
	}
	if err := w.checkPools(ctx, object.Written(vm.GetSpec())); err != nil {
		return passing{err}
	}
	if err := w.provideDisks(ctx, attempt); err != nil {
		return err
	}
	if err := w.checkAlone(vm); err != nil {
		return err
	}
	firmware, err := w.provideFirmware(ctx, vm, facts)
	if err != nil {
		return err
	}
	site, err := w.site(ctx, vm, facts, nil)
	if err != nil {
		return err
	}
	site.Firmware = firmware
	definition, err := domain.Define(vm, site)
	if err != nil {
		return err
	}
	if err := attempt.beginCreating(ctx); err != nil {
		return err
	}
	w.logger.Info("booting", "generation", vm.GetGeneration())
	w.removeOldConsoleLogs(vm)
	// To hang up would not stop libvirt, and nobody would then know when the domain can no longer appear.
	return w.hypervisor.Create(attempt.whileWorking, definition)
}

func bootedAs(live string, vm *nodev1.Assignment) bool {
	generation, ours := domain.Generation(live)
	return ours && generation == vm.GetGeneration()
}

// abandon removes the domain of a boot that failed, and no other.
func (w *worker) abandon(ctx context.Context, vm *nodev1.Assignment, why string) (finding, error) {
	switch live, err := w.hypervisor.XML(ctx, w.uid); {
	case errors.Is(err, hypervisor.ErrNoDomain):
	case err != nil:
		return finding{}, err
	case !bootedAs(live, vm):
		// To call this a failure would free the VM to start elsewhere while that domain runs.
		return found(domainRunning, why), nil
	default:
		if err := w.destroy(ctx, w.uid); err != nil {
			return finding{}, err
		}
	}
	w.logger.Warn("cannot boot", "error", why)
	return found(domainFailed, "it cannot start: "+why), nil
}
