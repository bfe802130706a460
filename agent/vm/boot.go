package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// start boots a guest at most once for each generation. It creates the domain paused, checks its CPU, writes the boot to the
// journal, and only then lets the guest run. After a crash between any two of those, the next step continues from what the journal
// and libvirt show.
//
// The domain is created outside the step. So however long that takes, the step that lets the guest run has just read the
// assignment again.
func (w *worker) start(ctx context.Context, vm *nodev1.Assignment, mayRun bool) (finding, error) {
	boot, err := w.set.journal.Boot(w.uid)
	if err != nil {
		return finding{}, err
	}
	if !mayRun && !w.current.started {
		return finding{}, nil // the next assignments poke the worker
	}
	if boot.GetGeneration() < vm.GetGeneration() {
		var f finding
		boot, f, err = w.advanceBoot(ctx, vm)
		if boot == nil {
			return f, err
		}
		if err := w.set.journal.RecordBoot(w.uid, boot); err != nil {
			return finding{}, err
		}
		w.current.boot = nil
	}
	w.current.created = boot.GetMade()
	if boot.GetError() != "" {
		f, err := w.failBoot(ctx, vm, boot.GetError())
		if f.seen != nil {
			f.seen.MayPass = boot.GetMayPass()
		}
		return f, err
	}

	if !w.current.started {
		if err := w.remember(func(r *storev1.GuestRecord) { r.HasTpm = vm.GetSpec().GetTpm() }); err != nil {
			return finding{}, err
		}
		if err := w.hypervisor.Resume(ctx, w.uid); errors.Is(err, hypervisor.ErrUnavailable) {
			return finding{}, err
		} else if err != nil && !errors.Is(err, hypervisor.ErrNoDomain) {
			return w.failBoot(ctx, vm, err.Error())
		}
		w.current.started = true
	}
	f, err := w.look(ctx, vm, mayRun)
	if f.seen != nil {
		f.seen.Cpu, f.seen.PoolSizes = boot.GetCpu(), w.store.LocalSizes(vm.GetSpec())
		f.seen.Misread = w.store.Misread(vm.GetSpec().GetDisks())
	}
	return f, err
}

// create makes the paused domain, unless an interrupted attempt already has. It returns the CPU that the domain really got.
func (w *worker) create(ctx context.Context, attempt *bootAttempt) (*droverv1.CPU, error) {
	vm := attempt.vm
	facts, err := w.host.AskFacts(ctx)
	if err != nil {
		return nil, err
	}
	if len(vm.GetPlatform().GetAnnouncedMtus()) > 0 || domain.SetsMTU(vm.GetAdoption().GetDefinition()) {
		defer w.host.FreezeMTUs()()
	}
	live, err := w.hypervisor.XML(ctx, w.uid)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		err = w.define(ctx, attempt, facts)
		if err == nil {
			live, err = w.hypervisor.XML(ctx, w.uid)
		}
	}
	if err != nil {
		return nil, err
	}
	if !bootedAs(live, vm) {
		return nil, fmt.Errorf("a domain with the VM's UUID is here from before; look at it with virsh dominfo %s", w.uid)
	}
	if err := errors.Join(w.host.LimitMemory(ctx, vm), w.host.SetUpPorts(ctx, vm), w.keepNewTPM(ctx, attempt)); err != nil {
		return nil, err
	}
	frozen := proto.CloneOf(vm)
	frozen.Cpu, err = domain.FrozenCPU(live, vm, &facts.CPU)
	if err != nil {
		return nil, err
	}
	frozen.Platform, err = w.freezePlatform(ctx, live, vm.GetSpec(), facts)
	if err != nil {
		return nil, err
	}
	mark, err := domain.Mark(frozen)
	if err == nil {
		err = w.hypervisor.Mark(ctx, w.uid, mark)
	}
	return frozen.GetCpu(), err
}

func (w *worker) define(ctx context.Context, attempt *bootAttempt, facts *hypervisor.Facts) error {
	vm := attempt.vm
	if err := errors.Join(w.host.CheckUndefined(ctx, vm), w.host.CheckPinning(vm)); err != nil {
		return err
	}
	if err := w.store.CheckPools(ctx, object.Written(vm.GetSpec())); err != nil {
		return err
	}
	if err := w.store.ProvideDisks(ctx, vm, attempt.noteCreated); err != nil {
		return err
	}
	w.awaitSpace(ctx, vm, attempt)
	if err := w.store.RefuseBackingFiles(vm); err != nil {
		return err
	}
	firmware, err := w.host.ProvideFirmware(ctx, vm, facts)
	if err != nil {
		return err
	}
	if err := w.host.ProvideTPM(vm); err != nil {
		return err
	}
	site, err := w.host.Site(ctx, vm, facts)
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
	if vm.GetAdoption() == nil { // the name of an adopted domain could contain a wildcard
		w.host.Logs().RemoveOldConsoles(vm.GetName(), vm.GetUid())
	}
	// Cancelling this call would not stop libvirt, and then no one could tell whether the domain may still appear.
	return w.hypervisor.Create(attempt.workerContext, definition)
}

// awaitSpace has the host's free space account for the local disks that a boot has made from images. The leader drops their
// reservation when it hears that the guest runs.
func (w *worker) awaitSpace(ctx context.Context, vm *nodev1.Assignment, attempt *bootAttempt) {
	_, created := attempt.progress()
	if slices.ContainsFunc(vm.GetSpec().GetDisks(), func(disk *droverv1.Disk) bool {
		return disk.GetImage() != "" && w.store.IsLocal(disk.GetPool()) && slices.Contains(created, storage.Name(disk))
	}) {
		ctx, cancel := context.WithTimeout(ctx, storage.AnswerTimeout)
		defer cancel()
		_ = w.host.AwaitExactSpace(ctx) // the next report corrects it
	}
}

// bootedAs reports whether a domain was booted for the generation of an assignment.
func bootedAs(live string, vm *nodev1.Assignment) bool {
	generation, ours := domain.Generation(live)
	return ours && generation == vm.GetGeneration()
}

// failBoot reports a boot that has failed. It destroys the domain if that boot created it, and leaves any other.
func (w *worker) failBoot(ctx context.Context, vm *nodev1.Assignment, why string) (finding, error) {
	switch live, err := w.hypervisor.XML(ctx, w.uid); {
	case errors.Is(err, hypervisor.ErrNoDomain):
	case err != nil:
		return finding{}, err
	case !bootedAs(live, vm):
		// Reporting a failure would let the leader start the VM elsewhere while this domain runs.
		return found(domainRunning, why), nil
	default:
		if err := hypervisor.EnsureGone(ctx, w.hypervisor, w.uid); err != nil {
			return finding{}, err
		}
	}
	w.logger.Warn("cannot boot", "error", why)
	return found(domainFailed, "it cannot start: "+why), nil
}
