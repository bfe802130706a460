package hosts

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) rebalanceCommand() *cobra.Command {
	request := &droverv1.RebalanceRequest{Spec: new(droverv1.RebalanceSpec)}
	command := &cobra.Command{
		Use:     "rebalance",
		Short:   "Migrate the VMs that break a rule, and then even out the load",
		Long:    "Rebalance never stops a VM. rebalanceInterval in the ClusterConfig has the cluster do it by itself.",
		Example: "  drover rebalance --dry-run\n  drover rebalance --by Usage --dry-run",
		Args:    cobra.NoArgs,
	}
	flags := command.Flags()
	o := env.OutputFlag(command)
	p := env.PlanningFlags(command)
	tolerance := flags.Int32("tolerance", 0, "how far a host's load may be from the mean, in `percent` (default: the cluster's, else 10)")
	maxMoves := flags.Int32("max-moves", 0, "the most `VMs` to move (default: the cluster's, else 50)")
	by := flags.String("by", "", "the `measure` of load, Reservations or Usage (default: the cluster's, else Reservations)")
	threshold := flags.Int32("threshold", 0, "by Usage: the load above which a host is hot, in `percent` (default: the cluster's, else 92)")
	wait := flags.Bool("wait", true, "wait for the outcome")
	flags.BoolVar(&request.DryRun, "dry-run", false, "print the plan, and change nothing")
	command.RunE = a.Runs(func(ctx context.Context, _ []string) error {
		request.Spec.Tolerance = env.IfGiven(command, "tolerance", tolerance)
		request.Spec.MaxMoves = env.IfGiven(command, "max-moves", maxMoves)
		request.Spec.Threshold = env.IfGiven(command, "threshold", threshold)
		if err := env.ParseEnum(&request.Spec.By, *by); err != nil {
			return env.WrongCallf("--by: %w", err)
		}
		response, err := a.rebalance(ctx, p, request)
		job := response.GetRebalance()
		if err == nil && (job == nil || !o.Structured()) {
			err = a.writePlan(o, response.GetPlan())
		}
		switch {
		case err != nil || job == nil:
			return err
		case *wait:
			return a.awaitRebalances(ctx, o, job.GetMetadata().GetName())
		default:
			return a.reportBegun(o, job)
		}
	})
	return command
}

func (a *app) rebalance(ctx context.Context, p *env.Planning, request *droverv1.RebalanceRequest) (*droverv1.RebalanceResponse, error) {
	err := p.CheckDryRun(request.GetDryRun())
	for _, v := range validate.Message(request.GetSpec()) {
		err = errors.Join(err, env.WrongCallf("%s", v))
	}
	if err != nil {
		return nil, err
	}
	if p.Offline() {
		s, err := a.ClusterState(ctx, p)
		if err != nil {
			return nil, err
		}
		plan := planner.Rebalance(s, request.GetSpec(), nil)
		forecast.Learn(s).TimePlan(s, plan, forecast.Rebalance, nil)
		return &droverv1.RebalanceResponse{Plan: plan}, nil
	}
	c, err := a.Connect()
	if err != nil {
		return nil, err
	}
	// An older leader would ignore the measure, and move VMs by their reservations.
	if request.GetSpec().GetBy() == droverv1.RebalanceBy_REBALANCE_BY_USAGE {
		if _, err := c.Usage.TopHosts(ctx, &droverv1.TopHostsRequest{Limit: 1}); err != nil {
			return nil, err
		}
	}
	return c.Maintenance.Rebalance(ctx, request)
}

func (a *app) awaitRebalances(ctx context.Context, o *env.Output, names ...string) error {
	jobs, err := a.FollowJobs(ctx, state.KindRebalance, names...)
	if err != nil {
		return err
	}
	return a.ReportJobs(o, jobs)
}
