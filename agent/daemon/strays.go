package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxStrays keeps a report small. Guests that run come first.
const maxStrays = 200

// refreshStrays keeps the list of stray domains current, and answers roll calls.
func (a *agent) refreshStrays(ctx context.Context, relist <-chan struct{}) error {
	for {
		select {
		case <-relist:
		case <-time.After(refreshInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
		relist = a.relist.next()
		if err := a.listStrays(ctx); err != nil {
			return err
		}
	}
}

// accountedFor reports whether a worker or an end speaks for a domain. It is called with the lock held.
func (a *agent) accountedFor(uid string) bool { return a.workers[uid] != nil || a.handingOver(uid) }

// dropStray is for a domain that has ended, or that a worker or an end has spoken for until now or
// does from now on. A listing that is under way may have seen it before that. It is called with the lock held.
func (a *agent) dropStray(uid string) {
	a.settled[uid] = true
	a.strays = slices.DeleteFunc(slices.Clone(a.strays), func(s *nodev1.Stray) bool { return s.GetDomain().GetUuid() == uid })
}

func (a *agent) listStrays(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, factsTimeout)
	defer cancel()
	a.mu.Lock()
	rollCall := a.rollCall
	clear(a.settled)
	a.mu.Unlock()

	listed, err := a.hypervisor.Marked(ctx)
	if err != nil {
		return err
	}
	a.mu.Lock()
	listed = slices.DeleteFunc(listed, func(d hypervisor.Listed) bool { return a.accountedFor(d.UUID) })
	// Until the first assignments, every guest of the host's own looks like a stray.
	describe := a.instructed
	a.mu.Unlock()
	slices.SortStableFunc(listed, func(x, y hypervisor.Listed) int { return cmp.Compare(x.State, y.State) })

	// A stray whose storage hangs must not hold up a roll call.
	describing, cancel := context.WithTimeout(ctx, poolTimeout)
	defer cancel()
	var strays []*nodev1.Stray
	for _, d := range listed[:min(len(listed), maxStrays)] {
		stray := &nodev1.Stray{Domain: &droverv1.StrayDomain{Name: d.Name, Uuid: d.UUID, State: d.State}}
		if describe && d.State == droverv1.StrayState_STRAY_STATE_ACTIVE {
			if stray.Vm, err = once(describing, a, "stray "+d.UUID, func() (*droverv1.VirtualMachine, error) { return a.describeStray(describing, d.UUID) }); err != nil {
				stray.Vm, stray.Domain.Obstacle = nil, err.Error()
			}
		}
		strays = append(strays, stray)
	}

	a.update(func() {
		a.strays = slices.DeleteFunc(strays, func(s *nodev1.Stray) bool {
			return a.accountedFor(s.GetDomain().GetUuid()) || a.settled[s.GetDomain().GetUuid()]
		})
		switch {
		case len(a.strays) < len(strays) || describe != a.instructed:
			a.relist.raise() // only a listing that nothing has overtaken answers a roll call
		case rollCall == a.rollCall:
			a.answered = rollCall
		}
	})
	return nil
}

// describeStray returns the VM of a guest that can be followed here, or says why it cannot.
func (a *agent) describeStray(ctx context.Context, uid string) (*droverv1.VirtualMachine, error) {
	vm, live, err := a.readMark(ctx, uid)
	if err != nil {
		return nil, err
	}
	devices, err := domain.ReadDevices(live)
	if err != nil {
		return nil, err
	}
	for _, drive := range domain.Drives(&nodev1.Assignment{Spec: vm.GetSpec(), Adoption: vm.GetStatus().GetAdoption()}) {
		layers := layersAt(devices, drive.Target)
		if drive.Disk != nil && len(layers) > 0 && !slices.ContainsFunc(layers, func(l domain.Layer) bool { return a.isVolume(l.Source, drive.Disk) }) {
			return nil, fmt.Errorf("its drive %s is %s, and not the volume %s", drive.Target, layers[0].Path, nameOf(drive.Disk))
		}
	}
	if len(vm.GetStatus().GetAdoption().GetObstacles()) > 0 && vm.GetStatus().GetAdoption().GetHost() != a.config.Credentials.Identity.Name {
		return nil, errors.New("it has disks or devices outside the pools, which may not be the same here")
	}
	return vm, nil
}

// equip gives a guest that has been followed here what a boot or a migration would have.
func (w *worker) equip(ctx context.Context, vm *nodev1.Assignment) {
	if !vm.GetFollowed() || w.life.equipped {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := errors.Join(w.fitPorts(ctx, vm), w.limitMemory(ctx, vm))
	if w.life.equipped = err == nil; err != nil && !errors.Is(err, hypervisor.ErrNoDomain) {
		w.logger.Warn("cannot set up a guest that was followed here; will try again", "error", err)
	}
}
