package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (s *agentServer) Inspect(ctx context.Context, request *nodev1.InspectRequest) (*nodev1.InspectResponse, error) {
	found, err := s.hypervisor.Examine(ctx, request.GetDomain())
	switch {
	case errors.Is(err, hypervisor.ErrNoDomain):
		return nil, apierror.New(apierror.NotFound, "its libvirt has no such domain")
	case err != nil:
		return nil, refusal(err)
	case found.Live == "":
		return nil, refusal(errors.New("it is not running; start it with virsh first"))
	case found.Snapshots > 0:
		return nil, refusal(fmt.Errorf("libvirt would forget its %s; delete them, or only their metadata, first", spelling.Count(found.Snapshots, "snapshot")))
	}
	facts, err := s.askFacts(ctx)
	if err != nil {
		return nil, refusal(err)
	}
	vm, warnings, err := domain.Adopt(found.Live, found.Saved, domain.Surroundings{CPU: &facts.CPU, Volume: s.volumeAt, Network: s.networkOn})
	if err == nil {
		err = s.describeAdopted(ctx, vm, found)
	}
	if err != nil {
		return nil, refusal(err)
	}
	vm.Status.Adoption.Autostart, vm.Status.Pools = found.Autostart, s.poolsOf(vm.GetSpec())
	return &nodev1.InspectResponse{Vm: vm, Warnings: warnings}, nil
}

func (a *agent) volumeAt(source domain.Source) (volume *droverv1.Volume, local bool) {
	for _, name := range slices.Sorted(maps.Keys(a.config.Pools)) {
		if found := a.volumeIn(name, source); found != "" {
			dir, _ := a.config.Pools[name].(storage.Directory)
			return &droverv1.Volume{Pool: name, Volume: found}, dir.Local
		}
	}
	return nil, false
}

// volumeIn returns the name that a source has in a pool, or "".
func (a *agent) volumeIn(name string, source domain.Source) string {
	found, ok := "", false
	switch pool := a.config.Pools[name].(type) {
	case storage.Directory:
		found, ok = pool.Holds(source.Path)
		ok = ok && source.Ceph == nil
	case storage.RBD:
		found, ok = strings.CutPrefix(source.Path, pool.CephPool+"/")
		ok = ok && source.Ceph != nil
	}
	if !ok || !object.IsPlainName(found) {
		return ""
	}
	return found
}

func (a *agent) networkOn(bridge string) string {
	for _, name := range slices.Sorted(maps.Keys(a.config.Networks)) {
		if a.config.Networks[name] == (Network{Bridge: bridge}) {
			return name
		}
	}
	return ""
}

// saveDefinition keeps in a folder one that is removed from libvirt. An adopted domain's is for a day
// when there is no cluster to release it.
func (w *worker) saveDefinition(folder string) func(definition string) error {
	return func(definition string) error {
		dir := filepath.Join(w.config.DataDir, folder)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, w.uid+".xml"), []byte(definition), 0o600)
	}
}

// claim completes an adoption.
func (w *worker) claim(ctx context.Context, vm *nodev1.Assignment) error {
	mark, err := domain.Mark(vm)
	if err != nil {
		return err
	}
	defer w.stale.raise()
	err = w.hypervisor.Claim(ctx, w.uid, mark, w.saveDefinition("adopted"))
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return nil // the next look reports that
	}
	return err
}

// checkDrives refuses a guest that may write to something else than its volumes.
func (w *worker) checkDrives(ctx context.Context, vm *nodev1.Assignment) error {
	state, err := w.hypervisor.State(ctx, w.uid)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return nil
	} else if err != nil {
		return err
	}
	e, err := w.examine(ctx, vm, state)
	if err == nil && (e.drives == nil || len(e.drives.GetChanges()) > 0) {
		return e.obstacle()
	}
	return err
}

// release hands a domain back to libvirt.
func (w *worker) release(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts) (finding, error) {
	if err := w.checkDrives(ctx, vm); err != nil {
		return retrying("it cannot be released", err), nil
	}
	site, err := w.site(ctx, vm, facts, nil)
	var definition string
	if err == nil {
		definition, err = domain.Plain(vm, site)
	}
	if err == nil {
		err = w.hypervisor.Disown(ctx, w.uid, definition, vm.GetAdoption().GetAutostart())
	}
	if err != nil {
		return retrying("it cannot be released", err), nil
	}
	w.stale.raise()
	return found(nodev1.DomainState_DOMAIN_STATE_RELEASED, ""), nil
}
