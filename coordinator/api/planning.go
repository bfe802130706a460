package api

import (
	"context"

	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// queriesAtOnce bounds the CPU and memory that viewers' questions can take from the leader.
const queriesAtOnce = 2

type planning struct {
	droverv1.UnsafePlanningServiceServer
	router    *router
	replica   *replica.Replica
	forecasts *forecaster
	slots     *semaphore.Weighted
}

// answer runs a query on the latest committed state. It runs on the caller's goroutine, and so holds up no turn.
func answer[Request, Response any](
	ctx context.Context, p *planning, request *Request, ask func(*state.State, *Request) (*Response, error),
) (*Response, error) {
	return answerOn(ctx, p, termOf(ctx).Read, request, ask)
}

func answerOn[Request, Response any](
	ctx context.Context, p *planning, read func() (*state.State, error), request *Request, ask func(*state.State, *Request) (*Response, error),
) (*Response, error) {
	if err := p.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer p.slots.Release(1)
	s, err := read()
	if err != nil {
		return nil, err
	}
	return ask(s, request)
}

// withScope gives a query the caller's scope.
func withScope[Request, Response any](
	ctx context.Context, ask func(*state.State, tenancy.Scope, *Request) (*Response, error),
) func(*state.State, *Request) (*Response, error) {
	return func(s *state.State, request *Request) (*Response, error) {
		return ask(s, gate.ScopeOf(ctx, s), request)
	}
}

func (p *planning) Capacity(ctx context.Context, request *droverv1.CapacityRequest) (*droverv1.CapacityResponse, error) {
	return answer(ctx, p, request, query.Capacity)
}

func (p *planning) Resilience(ctx context.Context, request *droverv1.ResilienceRequest) (*droverv1.ResilienceResponse, error) {
	return answer(ctx, p, request, query.Resilience)
}

func (p *planning) Baseline(ctx context.Context, request *droverv1.BaselineRequest) (*droverv1.BaselineResponse, error) {
	return answer(ctx, p, request, query.Baseline)
}

func (p *planning) CompareCPU(ctx context.Context, request *droverv1.CompareCPURequest) (*droverv1.CompareCPUResponse, error) {
	return answer(ctx, p, request, query.CompareCPU)
}

func (p *planning) WhatIf(ctx context.Context, request *droverv1.WhatIfRequest) (*droverv1.WhatIfResponse, error) {
	return answer(ctx, p, request, query.WhatIf)
}

func (p *planning) ListOutdated(ctx context.Context, request *droverv1.ListOutdatedRequest) (*droverv1.ListOutdatedResponse, error) {
	return answer(ctx, p, request, withScope(ctx, query.Outdated))
}

func (p *planning) Waves(ctx context.Context, request *droverv1.WavesRequest) (*droverv1.WavesResponse, error) {
	return answer(ctx, p, request, func(s *state.State, request *droverv1.WavesRequest) (*droverv1.WavesResponse, error) {
		return query.Waves(s, request, p.replica.Members(), func(plans ...*droverv1.Plan) forecast.Readings {
			return p.forecasts.readPlans(ctx, s, plans...)
		})
	})
}

// VMDefaults is quick, so it does not wait for a slot behind slower questions.
func (p *planning) VMDefaults(ctx context.Context, request *droverv1.VMDefaultsRequest) (*droverv1.VMDefaultsResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	response, err := query.VMDefaults(s, gate.ScopeOf(ctx, s), request)
	if err != nil {
		return nil, err
	}
	// A deleted VM of the same name may have left a disk, which the new one must not boot.
	named := new(droverv1.VirtualMachineSpec)
	for i, disk := range response.GetVm().GetSpec().GetDisks() {
		if request.GetVm().GetSpec().GetDisks()[i].GetVolume() == "" {
			named.Disks = append(named.Disks, disk)
		}
	}
	if boot := response.GetVm().GetSpec().GetBoot(); boot.GetVariables() == nil {
		named.Boot = boot
	}
	named.Tpm = response.GetVm().GetSpec().GetTpm() && response.GetVm().GetSpec().GetTpmState() == nil
	vmctl.AvoidTaken(s, named, p.router.takenNames(ctx, s, object.Written(named)), uuid.NewString())
	return response, nil
}
