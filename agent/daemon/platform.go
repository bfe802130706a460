package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// freeze returns what a domain has got from this host. That is exact only if it has just booted.
func (a *agent) freeze(ctx context.Context, live string, spec *droverv1.VirtualMachineSpec, facts *hypervisor.Facts) (*droverv1.GuestPlatform, error) {
	frozen, err := domain.FrozenPlatform(live, spec, a.describeMachine(facts))
	for _, file := range frozen.GetFiles() {
		found, _ := a.findFile(ctx, file)
		file.Size = found.GetSize()
	}
	return frozen, err
}

// frozenOf returns what a guest was recorded to have booted with. For one that an older agent booted, it
// goes by what the host has now.
func (a *agent) frozenOf(ctx context.Context, vm *nodev1.Assignment, live string) (*droverv1.GuestPlatform, error) {
	if vm.GetPlatform().GetLibvirtVersion() != "" {
		return vm.GetPlatform(), nil
	}
	if marked, _ := domain.Recall(live); marked.GetStatus().GetPlatform().GetLibvirtVersion() != "" {
		return marked.GetStatus().GetPlatform(), nil
	}
	a.mu.Lock()
	facts := a.facts
	a.mu.Unlock()
	if facts == nil {
		return nil, hypervisor.ErrUnavailable
	}
	return a.freeze(ctx, live, vm.GetSpec(), facts)
}

// needs is what a guest needs of a host, with its files as they were found.
type needs struct {
	*droverv1.GuestPlatform
	opened []foundFile
}

// needsOf waits for the checksums of discs until ctx ends.
func (a *agent) needsOf(ctx context.Context, vm *nodev1.Assignment, details hypervisor.Details, opened []foundFile) (needs, error) {
	frozen, err := a.frozenOf(ctx, vm, details.XML)
	if err != nil {
		return needs{}, err
	}
	platform, err := domain.Needs(frozen, details)
	if err != nil {
		return needs{}, err
	}
	opened, platform.Files = a.guestFiles(ctx, platform.GetFiles(), opened), nil
	for _, file := range opened {
		platform.Files = append(platform.Files, file.File)
	}
	return needs{platform, opened}, nil
}

// reviewNeeds keeps the last that it found if storage hangs.
func (w *worker) reviewNeeds(ctx context.Context, vm *nodev1.Assignment, details hypervisor.Details) {
	opened := w.openedFiles(vm)
	found, err := once(ctx, w.agent, fmt.Sprint("needs ", w.uid, vm.GetGeneration()), func() (needs, error) {
		ctx, cancel := context.WithTimeout(ctx, digestPatience)
		defer cancel()
		return w.needsOf(ctx, vm, details, opened)
	})
	if err != nil {
		w.logger.Debug("cannot tell what the guest needs of a host", "error", err)
		return
	}
	w.life.needs = proto.CloneOf(found.GuestPlatform)
	w.update(func() {
		w.opened, w.openedIn = found.opened, vm.GetGeneration()
		// A guest's drivers take up what its present host offers whenever it reboots.
		if w.wasReset && w.facts != nil && len(found.GetMtus()) > 0 {
			hazard.OffloadsOn(w.host, vm.GetMachineType()).AddTo(w.life.needs)
		}
	})
}

// openedFiles returns a guest's files as its worker last found them.
func (a *agent) openedFiles(vm *nodev1.Assignment) []foundFile {
	a.mu.Lock()
	defer a.mu.Unlock()
	if w := a.workers[vm.GetUid()]; w != nil && w.openedIn == vm.GetGeneration() {
		return w.opened
	}
	return nil
}

// readNeeds gives the target a fresh look at the guest. It waits for the checksums of discs that the target cannot share.
func (s *source) readNeeds(ctx context.Context, details hypervisor.Details) error {
	vm := s.given.GetVm()
	soon, cancel := context.WithTimeout(ctx, digestPatience)
	defer cancel()
	found, err := s.needsOf(soon, vm, details, s.openedFiles(vm))
	if slices.ContainsFunc(found.GetFiles(), func(file *droverv1.File) bool {
		dir, _ := s.directory(file.GetPool())
		return file.GetUse() == discFile && file.GetSha256() == "" && (file.GetPool() == "" || dir.Local)
	}) {
		found, err = s.needsOf(ctx, vm, details, s.openedFiles(vm))
	}
	s.needs = found.GuestPlatform
	return err
}

// checkHazards applies the rules again, to what the guest and this host have at this moment.
func (t *target) checkHazards(ctx context.Context, facts *hypervisor.Facts) error {
	here := t.describeMachine(facts)
	t.update(func() { here.Pools = t.host.GetPools() })
	here.Files = t.describeFiles(ctx, slices.DeleteFunc(slices.Clone(t.needs.GetFiles()), func(file *droverv1.File) bool {
		return !hazard.NeedsCopy(file, poolNamed(here.GetPools(), file.GetPool()))
	}), here.GetPools())
	// The offer shows the guest's label even if its source is too old to report it.
	guest := new(droverv1.GuestPlatform)
	proto.Merge(guest, t.needs)
	guest.SecurityDriver = cmp.Or(domain.SecurityDriver(t.offer.XML), guest.GetSecurityDriver())
	move := hazard.Move{
		Live: true, Guest: guest, CPU: cpu.FromProto(t.given.GetVm().GetCpu()), MachineType: t.given.GetVm().GetMachineType(),
		Target: hazard.Host{Status: here, CPU: facts.CPU}, Overrides: t.given.GetHazards(),
	}
	var reasons []string
	for _, finding := range move.Judge(hazard.Refuse).Findings {
		reasons = append(reasons, finding.Message)
	}
	if len(reasons) > 0 {
		return errors.New(strings.Join(reasons, "; "))
	}
	if settings := proto.CloneOf(t.given.GetSettings()); t.mayDropPostCopy() {
		if report := move.Tune(settings); !settings.GetAllowPostCopy() {
			t.dropPostCopy(report.Findings[0].Message)
		}
	}
	return nil
}

// mayDropPostCopy is false for a source too old to hear of it.
func (t *target) mayDropPostCopy() bool { return t.mode().PostCopy && t.sourceLooked }

func (t *target) dropPostCopy(why string) {
	t.withoutPostCopy, t.warning = true, "on "+t.config.Credentials.Identity.Name+": "+why
}

// provideFirmware chooses the UEFI image that fits a VM's variables, and makes those if they are not there.
// libvirt could not on a server that squashes root. It returns nil to leave the choice to libvirt or to an adopted domain.
func (a *agent) provideFirmware(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts) (*droverv1.FirmwareImage, error) {
	wanted, variables := proto.CloneOf(vm.GetPlatform().GetFirmware()), object.Variables(vm.GetSpec())
	switch {
	case vm.GetAdoption() != nil && (!a.isAway(vm) || wanted == nil), len(facts.Platform.GetFirmware()) == 0, wanted == nil && variables == nil:
		return nil, nil
	case variables == nil:
		return hazard.Firmware(wanted, facts.Platform, false), nil
	}
	dir, err := a.directory(variables.GetPool())
	if err != nil {
		return nil, err
	}
	wanted = cmp.Or(wanted, new(droverv1.FirmwareImage))
	info, err := dir.Stat(variables.GetVolume())
	if err == nil {
		wanted.VariablesSize = uint32(info.Size())
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	image := hazard.Firmware(wanted, facts.Platform, false)
	switch {
	case image == nil && info == nil:
		return nil, nil
	case image == nil:
		return nil, fmt.Errorf("no UEFI firmware here fits its variables %s, of %d bytes; install the build of OVMF that they were made for, or "+
			"name a new volume under boot.variables", nameOf(variables), info.Size())
	}
	return image, dir.Provide(ctx, variables.GetVolume(), func() (storage.Content, error) {
		return storage.Content{Format: diskimage.Raw, Image: image.GetVariablesTemplate(), ImageFormat: diskimage.Raw}, nil
	})
}

// isAway reports whether a VM was adopted on another host.
func (a *agent) isAway(vm *nodev1.Assignment) bool {
	return vm.GetAdoption() != nil && vm.GetAdoption().GetHost() != a.config.Credentials.Identity.Name
}

// describeAdopted fills in what a domain needs of a host while it runs, and to boot again.
func (a *agent) describeAdopted(ctx context.Context, vm *droverv1.VirtualMachine, found *hypervisor.Examined) error {
	ctx, cancel := context.WithTimeout(ctx, digestPatience)
	defer cancel()
	running, err := a.needsOf(ctx, &nodev1.Assignment{Spec: vm.GetSpec()}, hypervisor.Details{XML: found.Live}, nil)
	if err != nil {
		return err
	}
	next, err := domain.Needs(running.GuestPlatform, hypervisor.Details{XML: found.Saved})
	if err != nil {
		return err
	}
	boot := &droverv1.GuestPlatform{Firmware: next.GetFirmware(), Tpm: next.GetTpm(), HugePages: next.GetHugePages(), HostCpus: next.GetHostCpus(), NumaNodes: next.GetNumaNodes()}
	if domain.HasStaticLabel(found.Saved) {
		boot.SecurityDriver = next.GetSecurityDriver()
	}
	for _, file := range next.GetFiles() {
		if file = a.inPool(file); file != nil && file.GetPool() == "" { // the spec has those in pools
			boot.Files = append(boot.Files, &droverv1.File{Use: file.GetUse(), Path: file.GetPath()})
		}
	}
	vm.Status.Platform, vm.Status.Adoption.Needs = running.GuestPlatform, boot
	return nil
}
