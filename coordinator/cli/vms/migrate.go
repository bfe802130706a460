package vms

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) migrateCommand() *cobra.Command {
	request := new(droverv1.MigrateRequest)
	var wait, rehearse bool
	command := &cobra.Command{
		Use:   "migrate VM [--to HOST]",
		Short: "Live-migrate a VM, or move a stopped one's local disks, and wait for the outcome",
		Long: "Migrate refuses a move that the guest would not survive, and says why. Ctrl-C stops the\n" +
			"waiting and not the migration; drover cancel does that.",
		Example: "  drover migrate db --dry-run\n  drover migrate db --to h2 --rehearse\n  drover migrate db --to h2 --bandwidth 100Mi",
		Args:    cobra.RangeArgs(1, 2),
	}
	flags := command.Flags()
	o := env.OutputFlag(command)
	p := env.PlanningFlags(command)
	flags.StringVar(&request.Target, "to", "", "the target `host` (default: the best one)")
	settings := tuningFlags(command)
	flags.BoolVar(&request.DryRun, "dry-run", false,
		"say where it would go and how long that would take, or why it cannot, and move nothing")
	flags.BoolVar(&rehearse, "rehearse", false,
		"have the target prepare for the guest, move a canary with its hardware, and leave the guest as it is")
	flags.BoolVar(&wait, "wait", true, "wait for the outcome")
	command.RunE = a.Runs(func(ctx context.Context, args []string) (err error) {
		request.Vm, err = env.ParseName(state.KindVM, args)
		if err != nil {
			return err
		}
		if flags.Changed("to") && request.GetTarget() == "" {
			return env.WrongCallf("--to is empty; name a host, or leave it out to have one chosen")
		}
		request.Settings, err = settings()
		if err != nil {
			return err
		}
		if rehearse {
			return a.rehearseMove(ctx, o, p, request, wait)
		}
		response, err := a.beginMigration(ctx, request, p)
		if err != nil {
			return err
		}
		m := response.GetMigration()
		if wait && !request.GetDryRun() {
			m, err = a.Follow(ctx, m)
			if err != nil {
				return err
			}
		}
		return a.ReportMigration(o, m, request.GetDryRun())
	})
	return command
}

func (a *app) beginMigration(ctx context.Context, request *droverv1.MigrateRequest, p *env.Planning) (*droverv1.MigrateResponse, error) {
	if !p.Offline() {
		c, err := a.Connect()
		if err != nil {
			return nil, err
		}
		return c.VMs.Migrate(ctx, request)
	}
	if err := p.CheckDryRun(request.GetDryRun()); err != nil {
		return nil, err
	}
	if violations := validate.Message(request); len(violations) > 0 {
		return nil, env.WrongCallf("%s", violations[0])
	}
	p.Subject = request.GetVm()
	s, err := a.ClusterState(ctx, p)
	if err != nil {
		return nil, err
	}
	return migration.Migrate(txn.NewTurn(s, scheduler.Of(s), time.Now(), [32]byte{}), request)
}
