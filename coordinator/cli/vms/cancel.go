package vms

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) cancelCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "cancel MIGRATION|VM|backup NAME|drain HOST|rebalance NAME|rollingrestart NAME|maintenance NAME",
		Short:   "Give up a migration, the work on a VM's disks, a backup, or a job such as a drain",
		Example: "  drover cancel db\n  drover cancel drain h1",
		Args:    cobra.RangeArgs(1, 2),
	}
	o := env.OutputFlag(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error { return a.cancel(ctx, o, args) })
	return command
}

func (a *app) cancel(ctx context.Context, o *env.Output, args []string) error {
	if kind, names, err := env.ParseObjects(args); err == nil && len(names) == 1 {
		switch kind {
		case state.KindDrain, state.KindRebalance, state.KindRollingRestart:
			return a.cancelJob(ctx, o, kind, names[0])
		case state.KindMaintenance:
			return a.cancelMaintenance(ctx, o, names[0])
		case state.KindBackup:
			return a.cancelBackup(ctx, o, names[0])
		default:
		}
	}
	if vm := a.workingVM(ctx, args); vm != nil {
		return a.cancelWork(ctx, o, vm, "")
	}
	name, err := a.migrationNamed(ctx, args)
	if err != nil {
		return err
	}
	response, err := a.Client.Migrations.Cancel(ctx, &droverv1.CancelRequest{Migration: name})
	if err != nil {
		return err
	}
	m, err := a.Follow(ctx, response.GetMigration())
	if err != nil {
		return err
	}
	if status := m.GetStatus(); status.GetVerdict() != droverv1.Verdict_VERDICT_STAYED {
		return fmt.Errorf("too late: the guest had switched over to %s, and the migration is %s",
			status.GetTarget(), spelling.Of(status.GetPhase()))
	}
	return a.Reportf(o, m, "%s cancelled; %s stays on %s", env.ReferenceTo(m), m.GetSpec().GetVm(), m.GetStatus().GetSource())
}

// migrationNamed returns the name of the migration that args name. If they name a VM, that is its current migration.
func (a *app) migrationNamed(ctx context.Context, args []string) (string, error) {
	name, err := env.ParseName(state.KindMigration, args)
	if err != nil {
		name, err = env.ParseName(state.KindVM, args)
		if err != nil {
			return "", err
		}
	}
	c, err := a.Connect()
	if err != nil {
		return "", err
	}
	if vm, err := client.Get[*droverv1.VirtualMachine](ctx, c, name); err == nil {
		name = vm.GetStatus().GetMigration()
		if name == "" {
			return "", fmt.Errorf("%s is not migrating", object.Describe(vm))
		}
	}
	return name, nil
}

// cancelJob cancels a drain or a rebalance, and waits until it has ended or is blocked.
func (a *app) cancelJob(ctx context.Context, o *env.Output, kind droverv1.Kind, name string) error {
	c, err := a.Connect()
	if err != nil {
		return err
	}
	request := &droverv1.CancelJobRequest{Job: &droverv1.CancelJobRequest_Rebalance{Rebalance: name}}
	after := ""
	switch kind {
	case state.KindDrain:
		request.Job = &droverv1.CancelJobRequest_Drain{Drain: name}
		after = "; drover uncordon " + name + " puts the host back into use"
	case state.KindRollingRestart:
		request.Job = &droverv1.CancelJobRequest_RollingRestart{RollingRestart: name}
	default:
	}
	if _, err := c.Maintenance.CancelJob(ctx, request); err != nil {
		return err
	}
	jobs, err := a.FollowJobs(ctx, kind, name)
	if err == nil && !object.JobEnded(jobs[0]) {
		return fmt.Errorf("%s begins nothing more, but has not ended: %s", object.Describe(jobs[0]), jobs[0].GetStatus().GetMessage())
	}
	if err != nil {
		return err
	}
	return a.Reportf(o, jobs[0], "%s cancelled with %s done%s", env.Reference(kind, name), jobctl.Tally(jobs[0]), after)
}

func (a *app) cancelMaintenance(ctx context.Context, o *env.Output, name string) error {
	c, err := a.ConnectFor(ctx, state.KindMaintenance)
	if err != nil {
		return err
	}
	request := &droverv1.CancelJobRequest{Job: &droverv1.CancelJobRequest_Maintenance{Maintenance: name}}
	if _, err := c.Maintenance.CancelJob(ctx, request); err != nil {
		return err
	}
	a.Sayf(o, "%s cancelled; the hosts of its last wave stay cordoned, and drover maintain --resume goes on with them",
		env.Reference(state.KindMaintenance, name))
	return a.WriteLatest(ctx, o, state.KindMaintenance, name)
}

// workingVM returns the VM that args name if it has work on its disks to cancel, and otherwise nil.
func (a *app) workingVM(ctx context.Context, args []string) *droverv1.VirtualMachine {
	name, errName := env.ParseName(state.KindVM, args)
	c, err := a.Connect()
	if errName != nil || err != nil {
		return nil // the search for a migration reports both
	}
	vm, _ := client.Get[*droverv1.VirtualMachine](ctx, c, name)
	record := vm.GetStatus().GetStorage()
	pending := len(record.GetPending()) + len(vm.GetStatus().GetHotPlug().GetPending())
	if state.WorkOf(vm) != nil || record.GetCloningFrom() != "" || pending > 0 && vm.GetStatus().GetMigration() == "" {
		return vm
	}
	return nil
}

func (a *app) cancelBackup(ctx context.Context, o *env.Output, name string) error {
	c, err := a.ConnectFor(ctx, state.KindBackup)
	if err != nil {
		return err
	}
	backup, err := client.Get[*droverv1.Backup](ctx, c, name)
	if err != nil {
		return err
	} else if object.Over(backup) {
		return fmt.Errorf("cannot cancel %s: it has ended as %s", object.Describe(backup), spelling.Of(backup.GetStatus().GetPhase()))
	}
	vm, err := client.Get[*droverv1.VirtualMachine](ctx, c, backup.GetSpec().GetVm())
	if err != nil {
		return err
	}
	return a.cancelWork(ctx, o, vm, backup.GetMetadata().GetUid())
}

// cancelWork calls off the work on a VM's disks, or only the operation with an ID, and waits until that has been undone.
func (a *app) cancelWork(ctx context.Context, o *env.Output, vm *droverv1.VirtualMachine, only string) error {
	name, operation := vm.GetMetadata().GetName(), vm.GetStatus().GetOperation()
	response, err := a.Client.VMs.CancelOperation(ctx, &droverv1.CancelOperationRequest{Vm: name, Operation: only})
	if err != nil {
		return err
	} else if state.WorkOf(vm) == nil {
		return a.Reportf(o, cmp.Or(response.GetVm(), vm), "%s: its pending changes are cancelled", env.ReferenceTo(vm))
	}
	what := vmctl.DescribeAction(operation.GetAction(), name)
	switch result, err := a.FollowWork(ctx, cmp.Or(response.GetVm(), vm), operation.GetId(), what); {
	case err == nil:
		return fmt.Errorf("too late: the request to %s has been carried out", what)
	case result == nil && operation.GetAction().GetRestoreBackup() == nil: // a restore that is cancelled removes its VM
		return err
	}
	a.Sayf(o, "%s: the request to %s is cancelled", env.ReferenceTo(vm), what)
	if operation.GetAction().GetRestoreBackup() != nil {
		return a.WriteOutcomes(o, env.OutcomeOf(state.KindVM, name, "deleted"))
	}
	return a.WriteLatest(ctx, o, state.KindVM, name)
}
