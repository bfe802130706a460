package leader

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/rehearsal"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Rehearse judges the move on the caller's goroutine, and then queues its rehearsal.
func (t *Term) Rehearse(ctx context.Context, request *droverv1.RehearseRequest) (*droverv1.RehearseResponse, error) {
	s, err := t.Read()
	if err != nil {
		return nil, err
	}
	proposed, refusal := rehearsal.Propose(s, request, time.Now())
	return Do(ctx, t, func(turn *txn.Turn) (*droverv1.RehearseResponse, error) {
		return rehearsal.Rehearse(turn, request, proposed, refusal)
	})
}

// RehearseFleet plans on the caller's goroutine, and then queues the canaries. Calls take turns, so that no kind of move gets two.
func (t *Term) RehearseFleet(ctx context.Context, request *droverv1.RehearseFleetRequest) (*droverv1.RehearseFleetResponse, error) {
	select {
	case t.covering <- struct{}{}:
		defer func() { <-t.covering }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s, err := t.Read()
	if err != nil {
		return nil, err
	}
	cover, err := rehearsal.PlanCover(s, request)
	if err != nil {
		return nil, err
	}
	return Do(ctx, t, func(turn *txn.Turn) (*droverv1.RehearseFleetResponse, error) {
		return rehearsal.RehearseFleet(turn, request, cover)
	})
}

// rehearseNewHosts covers the fleet whenever a host is due. It lets the queue empty first, so that hosts which come together
// share a plan.
func (t *Term) rehearseNewHosts(ctx context.Context) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case <-t.over:
			return
		case <-ticker.C:
		}
		s := t.replica.State()
		if due := rehearsal.DueHosts(s); len(due) > 0 && !hasQueuedRehearsals(s) {
			_, err := t.RehearseFleet(ctx, &droverv1.RehearseFleetRequest{Hosts: due[:min(len(due), hostsPerCover)]})
			t.check("rehearse new hosts", err)
		}
	}
}

// hostsPerCover leaves half of the canaries that one call may queue for the kinds of move.
const hostsPerCover = 100

func hasQueuedRehearsals(s *state.State) bool {
	for r := range state.All[*droverv1.Rehearsal](s) {
		if !object.RehearsalEnded(r) {
			return true
		}
	}
	return false
}
