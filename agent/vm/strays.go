package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxStrays keeps a report small. Running guests are listed first.
const maxStrays = 200

// strays is what is known of the domains that have Drover's mark, but neither a worker nor a hand-over.
type strays struct {
	// list is nil until the domains have been listed. Reports share it, so it is replaced and never changed.
	list []*nodev1.Stray
	// outdated has the domains that have gained or lost a worker or a hand-over since the latest listing began.
	outdated map[string]bool
	// rollCall is the leader's latest roll call, and answered the latest that was received before list was made.
	rollCall, answered uint64
}

// drop takes a domain off the list, and off the result of any listing that is under way.
func (s *strays) drop(uid string) {
	s.outdated[uid] = true
	s.list = slices.DeleteFunc(slices.Clone(s.list), func(stray *nodev1.Stray) bool { return stray.GetDomain().GetUuid() == uid })
}

// RollCall has the domains listed afresh. Report returns the number once it holds the result.
func (ws *Workers) RollCall(number uint64) {
	ws.mu.Update(func() { ws.strays.rollCall = number })
	ws.relist.Raise()
}

// KeepStraysCurrent lists the strays again and again, until libvirt fails or ctx ends, and returns why.
// It calls listed after the first listing.
func (ws *Workers) KeepStraysCurrent(ctx context.Context, listed func()) error {
	for first := true; ; first = false {
		relist := ws.relist.Next()
		if err := ws.host.AwaitListing(ctx, ws.listStrays); err != nil {
			return err
		}
		if first {
			listed()
		}
		select {
		case <-relist:
		case <-time.After(host.RefreshInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// accountedFor reports whether a worker or a hand-over reports on a domain. The caller holds mu.
func (ws *Workers) accountedFor(uid string) bool {
	// A worker that only works on the disks of a stopped VM does not.
	w := ws.workers[uid]
	return w != nil && w.shared.vm.GetAction() != nodev1.Action_ACTION_WORK || ws.handovers[uid] > 0
}

func (ws *Workers) listStrays(ctx context.Context) error {
	ws.mu.Lock()
	rollCall := ws.strays.rollCall
	clear(ws.strays.outdated)
	ws.mu.Unlock()

	listed, err := ws.hypervisor.Marked(ctx)
	if err != nil {
		return err
	}
	ws.mu.Lock()
	listed = slices.DeleteFunc(listed, func(d hypervisor.MarkedDomain) bool { return ws.accountedFor(d.UUID) || d.Rehearsal != "" })
	// Before the first assignments, all of the host's own guests look like strays, and describing them would be wasted.
	describe := ws.fresh
	ws.mu.Unlock()
	slices.SortStableFunc(listed, func(x, y hypervisor.MarkedDomain) int { return cmp.Compare(x.State, y.State) })

	// A stray whose storage hangs must not delay a roll call.
	describing, cancel := context.WithTimeout(ctx, storage.AnswerTimeout)
	defer cancel()
	var found []*nodev1.Stray
	for _, d := range listed[:min(len(listed), maxStrays)] {
		stray := &nodev1.Stray{Domain: &droverv1.StrayDomain{Name: d.Name, Uuid: d.UUID, State: d.State}}
		if describe && d.State == droverv1.StrayState_STRAY_STATE_ACTIVE {
			stray.Vm, err = storage.Ask(describing, ws.store, "stray "+d.UUID, func() (*droverv1.VirtualMachine, error) {
				return ws.describeStray(describing, d.UUID)
			})
			if err != nil {
				stray.Vm, stray.Domain.Obstacle = nil, err.Error()
			}
		}
		found = append(found, stray)
	}

	ws.mu.Update(func() {
		ws.strays.list = slices.DeleteFunc(found, func(stray *nodev1.Stray) bool {
			return ws.accountedFor(stray.GetDomain().GetUuid()) || ws.strays.outdated[stray.GetDomain().GetUuid()]
		})
		switch {
		case len(ws.strays.list) < len(found) || describe != ws.fresh:
			ws.relist.Raise() // something changed during this listing, so it cannot answer a roll call
		case rollCall == ws.strays.rollCall:
			ws.strays.answered = rollCall
		}
	})
	return nil
}

// describeStray returns the VM of a stray if the leader could safely record it as running here, and otherwise says why not.
func (in Inspector) describeStray(ctx context.Context, uid string) (*droverv1.VirtualMachine, error) {
	vm, live, err := in.readMark(ctx, uid)
	if err != nil {
		return nil, err
	}
	devices, err := domain.ReadDevices(live)
	if err != nil {
		return nil, err
	}
	adoption := vm.GetStatus().GetAdoption()
	marked := &nodev1.Assignment{Spec: vm.GetSpec(), Adoption: adoption, DriveNames: vm.GetStatus().GetDriveNames()}
	for _, drive := range domain.Drives(marked) {
		layers := devices.LayersAt(drive.Target)
		isVolume := func(l domain.Layer) bool { return in.store.IsVolume(l.Source, drive.Disk) }
		if drive.Disk != nil && len(layers) > 0 && !slices.ContainsFunc(layers, isVolume) {
			return nil, fmt.Errorf("its drive %s is %s, and not the volume %s", drive.Target, layers[0].Path, storage.Name(drive.Disk))
		}
	}
	if len(adoption.GetObstacles()) > 0 && in.host.AdoptedElsewhere(adoption) {
		return nil, errors.New("it has disks or devices outside the pools, which may not be the same here")
	}
	return vm, nil
}

// equip sets up what a guest that this agent has not started may lack. If virsh has migrated it here, that is its VLANs and its memory
// limit. Any guest may be on other CPUs than the host's configuration or its pinning now gives it.
func (w *worker) equip(ctx context.Context, vm *nodev1.Assignment) {
	if w.current.equipped && proto.Equal(w.current.pinning, vm.GetPinning()) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, qemuTimeout)
	defer cancel()
	err := w.host.Pin(ctx, vm)
	if vm.GetFollowed() {
		err = errors.Join(err, w.host.SetUpPorts(ctx, vm), w.host.LimitMemory(ctx, vm))
	}
	if vm.GetFollowed() && vm.GetPinning() != nil {
		err = errors.Join(err, w.remark(ctx, vm))
	}
	w.current.equipped, w.current.pinning = err == nil, vm.GetPinning()
	if err != nil && !errors.Is(err, hypervisor.ErrNoDomain) {
		w.logger.Warn("cannot set up the guest's CPUs, ports or memory limit; will try again", "error", err)
	}
}
