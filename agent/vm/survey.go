package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// surveyInterval is how often the inventory is taken again while the leader asks for one.
const surveyInterval = 2 * time.Second

// survey is the leader's request for an inventory, and the answer. The leader asks after a restore or a fence,
// when it cannot be sure what the host runs.
type survey struct {
	// order is nil while the leader does not ask.
	order *nodev1.SurveyOrder
	epoch uint64
	// inventory is nil until it has been taken in this epoch.
	inventory *nodev1.Inventory
}

func (s *survey) follow(assignments *nodev1.Assignments) {
	s.order = assignments.GetSurvey()
	if epoch := assignments.GetPosition().GetEpoch(); epoch != s.epoch || s.order == nil {
		s.epoch, s.inventory = epoch, nil
	}
}

// ListHandovers adds the host's hand-overs to an inventory, and returns the UIDs of the VMs whose hand-over is not over.
type ListHandovers func(*nodev1.Inventory) (busy map[string]bool)

// AnswerSurveys keeps an inventory current whenever the leader asks for one. It returns when ctx ends.
func (ws *Workers) AnswerSurveys(ctx context.Context, listHandovers ListHandovers) {
	for ctx.Err() == nil && ws.mu.Await(ctx, func() bool { return ws.survey.order != nil && ws.facts != nil }) == nil {
		relist := ws.relist.Next()
		if err := ws.takeInventory(ctx, listHandovers); err != nil && ctx.Err() == nil {
			ws.logger.Warn("cannot list the guests for the leader", "error", err)
		}
		select {
		case <-relist:
		case <-time.After(surveyInterval):
		case <-ctx.Done():
		}
	}
}

func (ws *Workers) takeInventory(ctx context.Context, listHandovers ListHandovers) error {
	if err := ws.retireForSurvey(ctx); err != nil {
		return err
	}
	ws.mu.Lock()
	order, inventory := ws.survey.order, &nodev1.Inventory{Epoch: ws.survey.epoch}
	ws.mu.Unlock()
	// The hand-overs are read before the domains. One that is over by now will not touch its domain again.
	busy := listHandovers(inventory)

	ctx, cancel := context.WithTimeout(ctx, host.LibvirtTimeout)
	defer cancel()
	listed, err := ws.hypervisor.Marked(ctx)
	if err != nil {
		return err
	}
	for _, d := range listed {
		uid := d.UUID
		if busy[uid] || d.Rehearsal != "" || d.State == droverv1.StrayState_STRAY_STATE_DEFINED {
			continue
		}
		if slices.Contains(order.GetDestroy(), uid) {
			ws.logger.Warn("destroying a guest that has been started elsewhere", "uuid", uid)
			if err := hypervisor.EnsureGone(ctx, ws.hypervisor, uid); err != nil {
				return err
			}
			ws.store.RemoveSeed(uid)
			continue
		}
		switch vm, _, err := ws.readMark(ctx, uid); {
		case err == nil:
			inventory.Vms = append(inventory.Vms, vm)
		case errors.Is(err, hypervisor.ErrUnavailable):
			return err
		case !errors.Is(err, hypervisor.ErrNoDomain):
			inventory.Problems = append(inventory.Problems, fmt.Sprintf("its domain %s cannot be made a VM again: %v", uid, err))
		}
	}
	ws.mu.Update(func() {
		if ws.survey.order != nil && ws.facts != nil && ws.survey.epoch == inventory.GetEpoch() {
			ws.survey.inventory = inventory
		}
	})
	return nil
}

// retireForSurvey retires all workers. It first lets each finish its step and cancels its boot or operation, so that no domain can
// appear after the inventory has been taken.
func (ws *Workers) retireForSurvey(ctx context.Context) error {
	ws.mu.Lock()
	workers := slices.Collect(maps.Values(ws.workers))
	ws.mu.Unlock()
	for _, w := range workers {
		w.stepping.Lock()
		err := errors.Join(w.cancelBoot(ctx), w.cancelOperation())
		w.stepping.Unlock()
		if err != nil {
			return err
		}
	}
	ws.mu.Update(func() {
		if ws.survey.order != nil {
			ws.setWorkers(ctx, nil)
		}
	})
	return ws.PruneJournal()
}

// readMark rebuilds a VM from its domain's mark and from what this host knows. It also returns the domain's XML.
func (in Inspector) readMark(ctx context.Context, uid string) (vm *droverv1.VirtualMachine, live string, err error) {
	live, err = in.hypervisor.XML(ctx, uid)
	if err != nil {
		return nil, "", err
	}
	vm, err = domain.Recall(live)
	if err != nil {
		return nil, "", err
	}
	if state, err := in.hypervisor.State(ctx, uid); err != nil || state.PostCopy {
		return nil, "", cmp.Or(err, errors.New("it is half of a post-copy that the journal does not know; "+
			"if that does not end, remove it with virsh destroy"))
	}
	spec, status := vm.GetSpec(), vm.GetStatus()
	if spec.GetCloudInit() != nil {
		spec.CloudInit, err = in.store.Media().Seed(uid)
		if err != nil {
			return nil, "", fmt.Errorf("read its cloud-init seed: %w", err)
		}
	}
	if adoption := status.GetAdoption(); adoption != nil {
		found, err := in.hypervisor.Examine(ctx, adoption.GetDomain())
		if err == nil {
			adoption.Definition, err = domain.Unmarked(found.Saved)
		}
		if err != nil {
			return nil, "", err
		}
	}
	status.Accelerator, status.Pools = in.host.Accelerator(), in.store.PoolsOf(spec)
	for _, pool := range status.GetPools() {
		here, err := in.store.Probe(ctx, pool.GetName())
		if err != nil {
			return nil, "", err
		}
		pool.Id, pool.Local = here.GetId(), here.GetLocal()
	}
	return vm, live, nil
}
