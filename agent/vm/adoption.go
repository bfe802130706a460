package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// DescribeForeign returns the VM that a running domain would become if it were adopted.
// It fails with hypervisor.ErrNoDomain if there is no domain with that name.
func (in Inspector) DescribeForeign(ctx context.Context, name string) (vm *droverv1.VirtualMachine, warnings []string, err error) {
	found, err := in.hypervisor.Examine(ctx, name)
	switch {
	case err != nil:
		return nil, nil, err
	case found.Live == "":
		return nil, nil, errors.New("it is not running; start it with virsh first")
	case found.Snapshots > 0:
		return nil, nil, fmt.Errorf("libvirt would forget its %s; delete them, or only their metadata, first",
			spelling.Count(found.Snapshots, "snapshot"))
	}
	facts, err := in.host.AskFacts(ctx)
	if err != nil {
		return nil, nil, err
	}
	names := domain.HostNames{CPU: &facts.CPU, Volume: in.store.VolumeAt, IsLocal: in.store.IsLocal, Network: in.host.NetworkOn}
	vm, warnings, err = domain.Adopt(found.Live, found.Saved, names)
	if err != nil {
		return nil, nil, err
	}
	vm.Status.Adoption.Autostart = found.Autostart
	vm.Status.Pools = in.store.PoolsOf(vm.GetSpec())
	return vm, warnings, in.addNeeds(ctx, vm, found)
}

// addNeeds fills in what an adopted domain needs of a host while it runs, and what it needs to boot again.
func (in Inspector) addNeeds(ctx context.Context, vm *droverv1.VirtualMachine, found *hypervisor.Examined) error {
	ctx, cancel := context.WithTimeout(ctx, storage.ChecksumPatience)
	defer cancel()
	running, err := in.needsOf(ctx, &nodev1.Assignment{Spec: vm.GetSpec()}, hypervisor.Details{XML: found.Live}, nil)
	if err != nil {
		return err
	}
	next, err := domain.Needs(running.platform, hypervisor.Details{XML: found.Saved})
	if err != nil {
		return err
	}
	boot := &droverv1.GuestPlatform{
		Firmware: next.GetFirmware(), Tpm: next.GetTpm(),
		HugePages: next.GetHugePages(), HostCpus: next.GetHostCpus(), NumaNodes: next.GetNumaNodes(),
	}
	if domain.HasStaticLabel(found.Saved) {
		boot.SecurityDriver = next.GetSecurityDriver()
	}
	for _, named := range in.withoutLogDir(next.GetFiles()) {
		if file := in.store.Classify(named); file != nil && file.GetPool() == "" { // files in pools are in the spec
			boot.Files = append(boot.Files, &droverv1.File{Use: file.GetUse(), Path: file.GetPath()})
		}
	}
	vm.Status.Platform, vm.Status.Adoption.Needs = running.platform, boot
	return nil
}

// saveDefinition returns a function that saves a definition in a folder of the data directory before libvirt forgets it.
// With that file, an operator can give an adopted domain back to libvirt even if the cluster is gone.
func (w *worker) saveDefinition(folder string) func(definition string) error {
	return func(definition string) error {
		dir := filepath.Join(w.set.dataDir, folder)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, w.uid+".xml"), []byte(definition), 0o600)
	}
}

// claim completes an adoption: it marks the domain as Drover's, and makes it transient.
func (w *worker) claim(ctx context.Context, vm *nodev1.Assignment) error {
	mark, err := domain.Mark(vm)
	if err != nil {
		return err
	}
	defer w.host.Refresh()
	err = w.hypervisor.Claim(ctx, w.uid, mark, w.saveDefinition("adopted"))
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return nil // the rest of the step reports that
	}
	return err
}

// checkDrives returns an error unless the guest is gone, or is known to write only to the volumes of its spec.
func (w *worker) checkDrives(ctx context.Context, vm *nodev1.Assignment) error {
	state, err := w.hypervisor.State(ctx, w.uid)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return nil
	} else if err != nil {
		return err
	}
	e, err := w.Examine(ctx, vm, state)
	if err == nil && (e.drives == nil || len(e.drives.GetChanges()) > 0) {
		return e.Obstacle()
	}
	return err
}

// release hands a domain back to libvirt.
func (w *worker) release(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts) (finding, error) {
	if err := w.disown(ctx, vm, facts); err != nil {
		return retrying("it cannot be released", err), nil
	}
	w.host.Refresh()
	return found(nodev1.DomainState_DOMAIN_STATE_RELEASED, ""), nil
}

func (w *worker) disown(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts) error {
	if err := w.checkDrives(ctx, vm); err != nil {
		return err
	}
	site, err := w.host.Site(ctx, vm, facts)
	if err != nil {
		return err
	}
	definition, err := domain.DefineUnmarked(vm, site)
	if err != nil {
		return err
	}
	return w.hypervisor.Disown(ctx, w.uid, definition, vm.GetAdoption().GetAutostart())
}
