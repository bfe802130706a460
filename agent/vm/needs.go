package vm

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/hazard"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// freezePlatform returns what a domain has got from this host. The result is exact only if the domain has just booted.
func (in Inspector) freezePlatform(
	ctx context.Context, live string, spec *droverv1.VirtualMachineSpec, facts *hypervisor.Facts,
) (*droverv1.GuestPlatform, error) {
	frozen, err := domain.FrozenPlatform(live, spec, in.host.DescribeMachine(facts))
	for _, file := range frozen.GetFiles() {
		found, _ := in.store.FindFile(ctx, file)
		file.Size = found.GetSize()
	}
	return frozen, err
}

// bootPlatform returns what a guest was recorded to have booted with. An older agent recorded nothing, and for its
// guests the host's present platform is the best guess.
func (in Inspector) bootPlatform(ctx context.Context, vm *nodev1.Assignment, live string) (*droverv1.GuestPlatform, error) {
	if vm.GetPlatform().GetLibvirtVersion() != "" {
		return vm.GetPlatform(), nil
	}
	if marked, _ := domain.Recall(live); marked.GetStatus().GetPlatform().GetLibvirtVersion() != "" {
		return marked.GetStatus().GetPlatform(), nil
	}
	_, facts := in.host.Status()
	if facts == nil {
		return nil, hypervisor.ErrUnavailable
	}
	return in.freezePlatform(ctx, live, vm.GetSpec(), facts)
}

// needs is what a guest needs of a host, together with its files as they were found.
type needs struct {
	platform *droverv1.GuestPlatform
	files    []storage.GuestFile
}

// needsOf waits for the checksums of discs until ctx ends. previous has the files as they were last found.
func (in Inspector) needsOf(
	ctx context.Context, vm *nodev1.Assignment, details hypervisor.Details, previous []storage.GuestFile,
) (needs, error) {
	frozen, err := in.bootPlatform(ctx, vm, details.XML)
	if err != nil {
		return needs{}, err
	}
	details.XML, err = domain.Unpinned(details.XML, vm, in.host.SplitsCPUs())
	if err != nil {
		return needs{}, err
	}
	platform, err := domain.Needs(frozen, details)
	if err != nil {
		return needs{}, err
	}
	if vm.GetSpec().GetHugePages() != "" {
		platform.HugePages = nil // the scheduler finds them in particular nodes
	}
	in.addNewNetworks(platform, vm, details.XML)
	files := in.store.GuestFiles(ctx, in.withoutLogDir(platform.GetFiles()), previous)
	platform.Files = nil
	for _, file := range files {
		platform.Files = append(platform.Files, file.File)
	}
	return needs{platform, files}, nil
}

// addNewNetworks adds what the interfaces that have been plugged into a guest have got from this host.
func (in Inspector) addNewNetworks(platform *droverv1.GuestPlatform, vm *nodev1.Assignment, live string) {
	isNew := func(nic *droverv1.Interface) bool {
		_, known := platform.GetMtus()[nic.GetNetwork()]
		return !known
	}
	status, _ := in.host.Status()
	if !slices.ContainsFunc(vm.GetSpec().GetInterfaces(), isNew) || status.GetPlatform() == nil {
		return
	}
	now, _ := domain.FrozenPlatform(live, vm.GetSpec(), status) // the XML has been read before
	if len(platform.GetMtus()) == 0 {
		platform.UdpSegmentation, platform.UdpTunnels, platform.RingReset = now.GetUdpSegmentation(), now.GetUdpTunnels(), now.GetRingReset()
		platform.OffloadsGuessed = now.GetOffloadsGuessed()
	}
	maps.Copy(now.GetMtus(), platform.GetMtus())
	platform.Mtus = now.GetMtus()
}

// withoutLogDir leaves out the directory of the console logs, which every agent creates for itself.
func (in Inspector) withoutLogDir(files []*droverv1.File) []*droverv1.File {
	return slices.DeleteFunc(slices.Clone(files), func(file *droverv1.File) bool { return file.GetPath() == string(in.host.Logs()) })
}

// updateNeeds works out what the guest needs of a host. If storage hangs, the last result stays.
func (w *worker) updateNeeds(ctx context.Context, vm *nodev1.Assignment, details hypervisor.Details) {
	previous := w.set.filesOf(vm)
	found, err := storage.Ask(ctx, w.store, fmt.Sprint("needs ", w.uid, vm.GetGeneration()), func() (needs, error) {
		ctx, cancel := context.WithTimeout(ctx, storage.ChecksumPatience)
		defer cancel()
		return w.needsOf(ctx, vm, details, previous)
	})
	w.current.needsOutdated = err != nil
	if err != nil {
		w.logger.Debug("cannot tell what the guest needs of a host", "error", err)
		return
	}
	w.current.needs = proto.CloneOf(found.platform)

	wasReset := false
	w.set.mu.Lock()
	if w.shared.vm.GetGeneration() == vm.GetGeneration() {
		w.shared.files, wasReset = found.files, w.shared.wasReset
	}
	w.set.mu.Unlock()
	// When a guest reboots, its drivers start to use the offloads of the host that it is on then.
	if status, facts := w.host.Status(); wasReset && facts != nil && len(found.platform.GetMtus()) > 0 {
		hazard.OffloadsOn(status, vm.GetMachineType()).AddTo(w.current.needs)
	}
}

// filesOf returns a guest's files as its worker last found them.
func (ws *Workers) filesOf(vm *nodev1.Assignment) []storage.GuestFile {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.workers[vm.GetUid()]; w != nil && w.shared.vm.GetGeneration() == vm.GetGeneration() {
		return w.shared.files
	}
	return nil
}

// filesChanged reports whether a file that the guest reads has changed since the last step, or cannot be checked.
func (w *worker) filesChanged(ctx context.Context) bool {
	w.set.mu.Lock()
	files := w.shared.files
	w.set.mu.Unlock()
	changed, err := storage.Ask(ctx, w.store, "files of "+w.uid, func() (bool, error) { return w.store.Changed(files), nil })
	return changed || err != nil
}

// Needs works out what a guest needs of the target of a migration. Until ctx ends, it waits for the checksum of any
// disc that is not in a shared pool.
func (ws *Workers) Needs(ctx context.Context, vm *nodev1.Assignment, details hypervisor.Details) (*droverv1.GuestPlatform, error) {
	briefly, cancel := context.WithTimeout(ctx, storage.ChecksumPatience)
	defer cancel()
	found, err := ws.needsOf(briefly, vm, details, ws.filesOf(vm))
	lacksChecksum := func(file *droverv1.File) bool {
		unshared := file.GetPool() == "" || ws.store.IsLocal(file.GetPool())
		return file.GetUse() == droverv1.FileUse_FILE_USE_DISC && file.GetSha256() == "" && unshared
	}
	if slices.ContainsFunc(found.platform.GetFiles(), lacksChecksum) {
		found, err = ws.needsOf(ctx, vm, details, ws.filesOf(vm))
	}
	return found.platform, err
}
