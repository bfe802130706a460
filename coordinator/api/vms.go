package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/adoption"
	"github.com/drover-kvm/drover/coordinator/control/hotplug"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/placement"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/hazard"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// reportDelay is how long a refused migration waits for a newer report, in case a disc was ejected just before the request.
const reportDelay = time.Second

type vms struct {
	droverv1.UnsafeVirtualMachineServiceServer
	router    *router
	forecasts *forecaster
}

func (vms) Start(ctx context.Context, request *droverv1.StartRequest) (*droverv1.StartResponse, error) {
	return change(ctx, request, vmctl.Start)
}

func (vms) Stop(ctx context.Context, request *droverv1.StopRequest) (*droverv1.StopResponse, error) {
	return change(ctx, request, vmctl.Stop)
}

func (vms) Restart(ctx context.Context, request *droverv1.RestartRequest) (*droverv1.RestartResponse, error) {
	return change(ctx, request, hotplug.Restart)
}

func (v vms) Migrate(ctx context.Context, request *droverv1.MigrateRequest) (*droverv1.MigrateResponse, error) {
	response, err := change(ctx, request, migration.Migrate)
	if refusedFor(scheduler.Rule(hazard.Files), err) {
		select {
		case <-time.After(reportDelay):
			response, err = change(ctx, request, migration.Migrate)
		case <-ctx.Done():
		}
	}
	// A guest that is refused for its pause may have calmed down since it was last read.
	if !refusedFor(scheduler.MaxPause, err) && (err != nil || !request.GetDryRun()) {
		return response, err
	}
	host := cmp.Or(response.GetMigration().GetStatus().GetSource(), v.router.replica.State().VM(request.GetVm()).GetStatus().GetHost())
	reading, replaced := v.forecasts.readAfresh(ctx, request.GetVm(), host)
	if replaced {
		response, err = change(ctx, request, migration.Migrate)
	}
	if err == nil && request.GetDryRun() {
		v.forecasts.completeDryRun(ctx, response.GetMigration(), reading)
	}
	return response, err
}

func refusedFor(rule scheduler.Rule, err error) bool {
	explanation, _ := apierror.Detail[*droverv1.Explanation](err)
	return slices.ContainsFunc(explanation.GetRejected(), rule.Rejects)
}

func (v vms) Adopt(ctx context.Context, request *droverv1.AdoptRequest) (*droverv1.AdoptResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	var found *nodev1.InspectResponse
	if err := v.router.askAgent(s, request.GetHost(), "adopt "+request.GetDomain(), func(agent nodev1.AgentServiceClient) (err error) {
		found, err = agent.Inspect(ctx, &nodev1.InspectRequest{Domain: request.GetDomain()})
		return err
	}); err != nil {
		return nil, err
	}
	response, err := leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*droverv1.AdoptResponse, error) {
		return adoption.Adopt(turn, request, found.GetVm())
	})
	if err == nil {
		response.Warnings = found.GetWarnings()
	}
	return response, err
}

func (vms) Release(ctx context.Context, request *droverv1.ReleaseRequest) (*droverv1.ReleaseResponse, error) {
	return change(ctx, request, adoption.Release)
}

func (vms) Explain(ctx context.Context, request *droverv1.ExplainRequest) (*droverv1.ExplainResponse, error) {
	s, err := readFor(ctx, termOf(ctx), request)
	if err != nil {
		return nil, err
	}
	return placement.Explain(s, request)
}
