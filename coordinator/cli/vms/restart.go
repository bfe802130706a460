package vms

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type restartOptions struct {
	*env.Planning
	output  *env.Output
	request *droverv1.RestartVMsRequest
	noWait  bool
	timeout time.Duration
}

func (a *app) restartCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restart VM...|-l SELECTOR|--all [--outdated]",
		Short: "Shut VMs down and boot them again, with the hardware of their specs and of today's hosts",
		Long: "Unlike a reboot, it applies the changes that wait for a restart, and may choose another host. It refuses a VM that no host\n" +
			"could start again. VMs that are only named are restarted one at a time, by this command.\n\n" +
			"With --selector, --all, --outdated, --max-parallel or --settle, the cluster does it as a job that outlives the command. That\n" +
			"keeps to disruption budgets, waits until each guest is healthy, and stops at the first that is not.\n" +
			"A tenant gets no job: this command restarts their VMs one at a time.",
		Example: "  drover restart web db\n  drover restart -l app=web --outdated --dry-run",
	}
	spec := new(droverv1.RollingRestartSpec)
	o := restartOptions{
		Planning: env.PlanningFlags(command), output: env.OutputFlag(command), request: &droverv1.RestartVMsRequest{Spec: spec},
	}
	flags := command.Flags()
	flags.StringVarP(&spec.Selector, "selector", "l", "", "the running VMs with these `labels`")
	flags.BoolVar(&spec.All, "all", false, "every running VM")
	flags.BoolVar(&spec.Outdated, "outdated", false, "only those that would gain CPU features, a machine type or firmware")
	parallel := flags.Int32("max-parallel", 2, "the most `VMs` that are away at once")
	settle := flags.Duration("settle", 30*time.Second, "how long a guest has to run without a fault to count as healthy")
	flags.BoolVar(&o.request.DryRun, "dry-run", false, "list the VMs and what each gains, and change nothing")
	flags.BoolVar(&o.noWait, "no-wait", false, "return once the job has begun, or once the named VMs have all been told to shut down")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long to wait for each")
	command.RunE = a.Runs(func(ctx context.Context, args []string) (err error) {
		jobFlags := []string{"selector", "all", "outdated", "max-parallel", "settle", "dry-run", "from", "output"}
		if len(args) > 0 && !slices.ContainsFunc(jobFlags, flags.Changed) {
			return a.restartEach(ctx, args, &o)
		}
		if len(args) > 0 {
			spec.Vms, err = env.ParseNames(state.KindVM, args)
		}
		if err != nil {
			return err
		}
		if !o.Offline() && a.IsTenant() {
			if slices.ContainsFunc([]string{"outdated", "max-parallel", "settle"}, flags.Changed) {
				return errors.New("--outdated, --max-parallel and --settle need a job, which a tenant cannot begin; name the VMs, or give -l")
			} else if o.noWait && len(args) == 0 {
				return errors.New("a tenant cannot begin a job, so --no-wait would shut all these VMs down together; leave it out, or name them")
			}
			return a.restartAsTenant(ctx, &o)
		}
		spec.MaxParallel, spec.Settle, spec.Timeout = parallel, durationpb.New(*settle), durationpb.New(o.timeout)
		return a.restartAsJob(ctx, &o)
	})
	return command
}

func (a *app) restartEach(ctx context.Context, args []string, o *restartOptions) error {
	names, err := a.ExistingNames(ctx, state.KindVM, args)
	for _, name := range names {
		if err == nil {
			err = a.restart(ctx, name, o)
		}
	}
	return err
}

// restartAsTenant does the work of a job here, one VM at a time.
func (a *app) restartAsTenant(ctx context.Context, o *restartOptions) error {
	spec, choose := o.request.GetSpec(), a.ChooseSome
	if spec.GetAll() {
		choose = a.Choose
	}
	vms, err := choose(ctx, state.KindVM, spec.GetVms(), env.Selector(spec.GetSelector()))
	if err != nil {
		return err
	}
	var names []string
	plan := new(droverv1.Plan)
	for _, typed := range vms {
		if vm, _ := typed.(*droverv1.VirtualMachine); vm.GetStatus().GetPhase() == vmctl.Running || len(spec.GetVms()) > 0 {
			names = append(names, vm.GetMetadata().GetName())
			plan.Steps = append(plan.Steps, &droverv1.Step{Vm: vm.GetMetadata().GetName(), Source: vm.GetStatus().GetHost()})
		}
	}
	if o.request.GetDryRun() || len(names) == 0 {
		return a.writeRestarts(o.output, plan)
	}
	if err := a.restartEach(ctx, names, o); err != nil {
		return err
	}
	return a.WriteLatest(ctx, o.output, state.KindVM, names...)
}

func (a *app) restart(ctx context.Context, name string, o *restartOptions) error {
	response, err := a.Client.VMs.Restart(ctx, &droverv1.RestartRequest{Vm: name})
	if err != nil {
		return err
	} else if o.noWait {
		a.Sayf(o.output, "%s is %s", env.Reference(state.KindVM, name), env.VMPhase(response.GetVm()))
		return nil
	}
	// It is Stopping now, so it is Running again only after its next boot.
	return a.Wait(ctx, o.output, state.KindVM, []string{name}, env.Goal{Phase: "Running"}, o.timeout)
}

func (a *app) restartAsJob(ctx context.Context, o *restartOptions) error {
	response, err := a.askForRestarts(ctx, o)
	job := response.GetRestart()
	switch {
	case err != nil:
		return err
	case job == nil:
		return a.writeRestarts(o.output, response.GetPlan())
	case o.noWait && o.output.Structured():
		return a.WriteMessage(o.output, job)
	case o.noWait:
		a.Printf("%s has begun", env.ReferenceTo(job))
		return nil
	}
	a.Notef("%s restarts %s", env.ReferenceTo(job), spelling.Count(len(job.GetStatus().GetSteps()), "VM"))
	jobs, err := a.FollowJobs(ctx, state.KindRollingRestart, job.GetMetadata().GetName())
	if err != nil {
		return err
	}
	return a.ReportJobs(o.output, jobs)
}

func (a *app) askForRestarts(ctx context.Context, o *restartOptions) (*droverv1.RestartVMsResponse, error) {
	err := o.CheckDryRun(o.request.GetDryRun())
	for _, v := range validate.Message(o.request.GetSpec()) {
		err = errors.Join(err, env.WrongCallf("%s", v))
	}
	if err != nil {
		return nil, err
	}
	if o.Offline() {
		s, err := a.ClusterState(ctx, o.Planning)
		if err != nil {
			return nil, err
		}
		plan, err := jobctl.PlanRestarts(s, o.request.GetSpec())
		return &droverv1.RestartVMsResponse{Plan: plan}, err
	}
	c, err := a.ConnectFor(ctx, state.KindRollingRestart)
	if err != nil {
		return nil, err
	}
	return c.Maintenance.RestartVMs(ctx, o.request)
}

func (a *app) writeRestarts(o *env.Output, plan *droverv1.Plan) error {
	switch {
	case o.Structured() && len(plan.GetSteps()) == 0:
		return env.WriteResult(a.Env, o, map[string][]string{"steps": {}})
	case o.Structured():
		return a.WriteMessage(o, plan)
	case len(plan.GetSteps()) == 0:
		a.Printf("There is nothing to restart.")
		return nil
	}
	t := env.NewTable("VM", "HOST", "REASON")
	for _, step := range plan.GetSteps() {
		t.Add(step.GetVm(), step.GetSource(), step.GetReason())
	}
	return t.Write(a.Stdout)
}
