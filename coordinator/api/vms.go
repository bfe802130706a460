package api

import (
	"context"
	"slices"
	"time"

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

const (
	measureTimeout = 6 * time.Second
	// reportDelay is how long a refused migration waits for a newer report, in case a disc was ejected just before the request.
	reportDelay = time.Second
)

type vms struct {
	droverv1.UnsafeVirtualMachineServiceServer
	router *router
}

func (vms) Start(ctx context.Context, request *droverv1.StartRequest) (*droverv1.StartResponse, error) {
	return change(ctx, request, vmctl.Start)
}

func (vms) Stop(ctx context.Context, request *droverv1.StopRequest) (*droverv1.StopResponse, error) {
	return change(ctx, request, vmctl.Stop)
}

func (v vms) Migrate(ctx context.Context, request *droverv1.MigrateRequest) (*droverv1.MigrateResponse, error) {
	response, err := change(ctx, request, migration.Migrate)
	if refusedForFiles(err) {
		select {
		case <-time.After(reportDelay):
			response, err = change(ctx, request, migration.Migrate)
		case <-ctx.Done():
		}
	}
	s, m := v.router.replica.State(), response.GetMigration()
	if err != nil || !request.GetDryRun() || s.VM(request.GetVm()) == nil {
		return response, err
	}
	var dirty *uint64
	if !m.GetStatus().GetCold() {
		ctx, cancel := context.WithTimeout(ctx, measureTimeout)
		defer cancel()
		// The estimate says so if there is no measurement.
		_ = v.router.askAgent(s, m.GetStatus().GetSource(), "measure", func(agent nodev1.AgentServiceClient) error {
			answer, err := agent.Measure(ctx, &nodev1.MeasureRequest{Uid: m.GetStatus().GetVmUid()})
			if err == nil {
				dirty = new(answer.GetDirtyBytesPerSecond())
			}
			return err
		})
	}
	m.Status.Estimate = migration.Estimate(s, m, dirty)
	return response, nil
}

func refusedForFiles(err error) bool {
	explanation, _ := apierror.Detail[*droverv1.Explanation](err)
	return slices.ContainsFunc(explanation.GetRejected(), scheduler.Rule(hazard.Files).Rejects)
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
		return vmctl.Adopt(turn, request, found.GetVm())
	})
	if err == nil {
		response.Warnings = found.GetWarnings()
	}
	return response, err
}

func (vms) Release(ctx context.Context, request *droverv1.ReleaseRequest) (*droverv1.ReleaseResponse, error) {
	return change(ctx, request, vmctl.Release)
}

func (vms) Explain(ctx context.Context, request *droverv1.ExplainRequest) (*droverv1.ExplainResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	return placement.Explain(s, request)
}
