package hosts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// draining is the flags that say what a drain may do.
type draining struct {
	env.Consent
	timeout time.Duration
}

func drainFlags(command *cobra.Command) *draining {
	d := new(draining)
	command.Flags().BoolVarP(&d.All, "yes", "y", false, "stop VMs as their eviction strategy says, without asking")
	command.Flags().DurationVar(&d.timeout, "timeout", 0, "when a drain is given up (default: 1h, or as long as its migrations may take)")
	return d
}

func (d *draining) request(hosts []string) *droverv1.DrainRequest {
	spec := &droverv1.DrainSpec{AllowStops: d.All, ConfirmedStops: d.VMs}
	if d.timeout != 0 {
		spec.Timeout = durationpb.New(d.timeout)
	}
	return &droverv1.DrainRequest{Hosts: hosts, Spec: spec}
}

func (a *app) drainCommand() *cobra.Command {
	var dryRun, wait, moveStopped bool
	command := &cobra.Command{
		Use:   "drain HOST...",
		Short: "Cordon hosts and empty them, by a plan for all of their VMs",
		Long: "Drain asks before it stops a VM. It waits until the hosts are empty, or it can do no more.\n" +
			"Ctrl-C stops the waiting and not the drain; drover cancel drain HOST does that.",
		Example: "  drover drain h1 --dry-run\n  drover drain h1 --yes",
		Args:    cobra.MinimumNArgs(1),
	}
	o := env.OutputFlag(command)
	p := env.PlanningFlags(command)
	d := drainFlags(command)
	command.Flags().BoolVar(&dryRun, "dry-run", false, "print the plan, and change nothing")
	command.Flags().BoolVar(&wait, "wait", true, "wait for the outcome")
	command.Flags().BoolVar(&moveStopped, "move-stopped", false, "then move the local disks of stopped VMs to other hosts")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		hosts, err := env.ParseNames(state.KindHost, args)
		err = errors.Join(err, p.CheckDryRun(dryRun))
		if err != nil {
			return err
		}
		if moveStopped && !wait {
			return env.WrongCallf("--move-stopped comes after the drain, so it needs --wait")
		}
		slices.Sort(hosts)
		hosts = slices.Compact(hosts)
		plan, err := a.planDrain(ctx, p, d.request(hosts))
		if err == nil && (dryRun || !o.Structured()) {
			err = a.writePlan(o, plan)
		}
		if err != nil || dryRun {
			return err
		}
		if err := a.AskToStop(ctx, &d.Consent, plan.GetSteps()); err != nil {
			return fmt.Errorf("nothing was done, because %w", err)
		}
		if !wait {
			return a.beginDrain(ctx, o, d.request(hosts))
		}
		if err := a.drain(ctx, o, d, hosts); err != nil {
			return err
		}
		vms := plan.GetStoppedVms()
		offer := len(vms) > 0 && !d.All && a.AtTerminal()
		if moveStopped || offer && a.Ask(ctx, "Move the disks of "+spelling.Some(vms, 10)+" too?") {
			return a.moveStopped(ctx, o, vms)
		}
		return nil
	})
	return command
}

// moveStopped moves the local disks of stopped VMs. It goes on to the next VM after a failure.
func (a *app) moveStopped(ctx context.Context, o *env.Output, vms []string) (failures error) {
	for _, vm := range vms {
		response, err := a.Client.VMs.Migrate(ctx, &droverv1.MigrateRequest{Vm: vm})
		m := response.GetMigration()
		if err == nil {
			m, err = a.Follow(ctx, m)
		}
		if err == nil {
			err = a.ReportMigration(o, m, false)
		}
		if err != nil {
			failures = errors.Join(failures, errors.New(a.ExplainError(err)))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return failures
}

func (a *app) planDrain(ctx context.Context, p *env.Planning, request *droverv1.DrainRequest) (*droverv1.Plan, error) {
	if violations := validate.Message(request.GetSpec()); len(violations) > 0 {
		return nil, env.WrongCallf("--%s", violations[0])
	}
	request.DryRun = true
	if p.Offline() {
		s, err := a.ClusterState(ctx, p)
		if err != nil {
			return nil, err
		}
		plan, err := jobctl.PlanDrain(scheduler.Of(s), request)
		forecast.Learn(s).TimePlan(s, plan, forecast.Drain, nil)
		return plan, err
	}
	c, err := a.Connect()
	if err != nil {
		return nil, err
	}
	response, err := c.Maintenance.Drain(ctx, request)
	return response.GetPlan(), err
}

func (a *app) beginDrain(ctx context.Context, o *env.Output, request *droverv1.DrainRequest) error {
	response, err := a.Client.Maintenance.Drain(ctx, request)
	for _, drain := range response.GetDrains() {
		err = errors.Join(err, a.reportBegun(o, drain))
	}
	return err
}

func (a *app) reportBegun(o *env.Output, job object.Job) error {
	if o.Structured() {
		return a.WriteMessage(o, job)
	}
	a.Printf("%s has begun", env.ReferenceTo(job))
	return nil
}

// drain empties hosts. If failed migrations make more stops necessary, it asks the user again.
func (a *app) drain(ctx context.Context, o *env.Output, d *draining, hosts []string) error {
	for {
		if _, err := a.Client.Maintenance.Drain(ctx, d.request(hosts)); err != nil {
			return err
		}
		jobs, err := a.FollowJobs(ctx, state.KindDrain, hosts...)
		if err != nil {
			return err
		}
		var unconfirmed []*droverv1.Step
		for _, job := range jobs {
			for _, step := range object.Steps(job) {
				if step.GetPhase() == droverv1.StepPhase_STEP_PHASE_UNCONFIRMED {
					unconfirmed = append(unconfirmed, step)
					a.Notef("%s: %s", step.GetVm(), step.GetReason())
				}
			}
		}
		if d.Lacks(unconfirmed) == nil {
			return a.ReportJobs(o, jobs)
		}
		if err := a.AskToStop(ctx, &d.Consent, unconfirmed); err != nil {
			return errors.Join(a.ReportJobs(o, jobs), err)
		}
	}
}
