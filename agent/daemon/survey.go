package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const surveyInterval = 2 * time.Second

// answerSurveys keeps an inventory current for as long as the leader asks for one.
func (a *agent) answerSurveys(ctx context.Context) {
	for a.await(ctx, func() bool { return a.survey != nil && a.facts != nil }) == nil {
		stale := a.stale.next()
		if err := a.answerSurvey(ctx); err != nil && ctx.Err() == nil {
			a.logger.Warn("cannot list the guests for the leader", "error", err)
		}
		select {
		case <-stale:
		case <-time.After(surveyInterval):
		case <-ctx.Done():
		}
	}
}

func (a *agent) answerSurvey(ctx context.Context) error {
	if err := a.dismissWorkers(ctx); err != nil {
		return err
	}
	// The stages are read first. An end that is over by then has done all that it will to its domain.
	a.mu.Lock()
	order, inventory, busy := a.survey, &nodev1.Inventory{Epoch: a.epoch}, map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(a.ends)) {
		e := a.ends[id]
		end := &nodev1.Handover{Id: id, Role: e.given.GetRole(), Peer: e.given.GetPeer(), Vm: &nodev1.Assignment{Name: e.given.GetVm().GetName()}}
		inventory.Handovers, inventory.Stages = append(inventory.Handovers, end), append(inventory.Stages, e.status.GetStage())
		busy[e.uid] = busy[e.uid] || !handover.Over(e.status.GetStage())
	}
	a.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, factsTimeout)
	defer cancel()
	listed, err := a.hypervisor.Marked(ctx)
	if err != nil {
		return err
	}
	for _, d := range listed {
		uid := d.UUID
		if busy[uid] || d.State == droverv1.StrayState_STRAY_STATE_DEFINED {
			continue
		}
		if slices.Contains(order.GetDestroy(), uid) {
			a.logger.Warn("destroying a guest that has been started elsewhere", "uuid", uid)
			if err := a.destroy(ctx, uid); err != nil {
				return err
			}
			a.removeSeed(uid)
			continue
		}
		switch vm, _, err := a.readMark(ctx, uid); {
		case err == nil:
			inventory.Vms = append(inventory.Vms, vm)
		case errors.Is(err, hypervisor.ErrUnavailable):
			return err
		case !errors.Is(err, hypervisor.ErrNoDomain):
			inventory.Problems = append(inventory.Problems, fmt.Sprintf("its domain %s cannot be made a VM again: %v", uid, err))
		}
	}
	a.update(func() {
		if a.survey != nil && a.facts != nil && a.epoch == inventory.GetEpoch() {
			a.inventory = inventory
		}
	})
	return nil
}

// dismissWorkers lets each finish its step and calls off its boot first, so that no domain appears after the inventory.
func (a *agent) dismissWorkers(ctx context.Context) error {
	a.mu.Lock()
	workers := slices.Collect(maps.Values(a.workers))
	a.mu.Unlock()
	for _, w := range workers {
		if err := w.standDown(ctx); err != nil {
			return err
		}
	}
	a.update(func() {
		if a.survey != nil {
			a.assignWorkers(ctx, nil)
		}
	})
	return a.forgetBoots()
}

// readMark adds to a domain's mark what this host knows. It also returns the domain's XML.
func (a *agent) readMark(ctx context.Context, uid string) (vm *droverv1.VirtualMachine, live string, err error) {
	live, err = a.hypervisor.XML(ctx, uid)
	if err != nil {
		return nil, "", err
	}
	vm, err = domain.Recall(live)
	if err != nil {
		return nil, "", err
	}
	if state, err := a.hypervisor.State(ctx, uid); err != nil || state.PostCopy {
		return nil, "", cmp.Or(err, errors.New("it is half of a post-copy that the journal does not know; if that does not end, remove it with virsh destroy"))
	}
	spec, status := vm.GetSpec(), vm.GetStatus()
	if spec.GetCloudInit() != nil {
		if spec.CloudInit, err = a.config.Media.Seed(uid); err != nil {
			return nil, "", fmt.Errorf("read its cloud-init seed: %w", err)
		}
	}
	if adoption := status.GetAdoption(); adoption != nil {
		found, err := a.hypervisor.Examine(ctx, adoption.GetDomain())
		if err == nil {
			adoption.Definition, err = domain.Unmarked(found.Saved)
		}
		if err != nil {
			return nil, "", err
		}
	}
	status.Accelerator, status.Pools = a.config.Accelerator, a.poolsOf(spec)
	for _, pool := range status.GetPools() {
		here, err := a.describePool(ctx, pool.GetName())
		if err != nil {
			return nil, "", err
		}
		pool.Id, pool.Local = here.GetId(), here.GetLocal()
	}
	return vm, live, nil
}

// poolsOf names the pools that a VM writes to, each with the size of its disks there.
func (a *agent) poolsOf(spec *droverv1.VirtualMachineSpec) (pools []*droverv1.Pool) {
	sizes := a.poolSizes(spec)
	for _, disk := range object.Written(spec) {
		if !slices.ContainsFunc(pools, func(p *droverv1.Pool) bool { return p.GetName() == disk.GetPool() }) {
			pools = append(pools, &droverv1.Pool{Name: disk.GetPool(), Size: quantity.Bytes(sizes[disk.GetPool()]).String()})
		}
	}
	return pools
}
