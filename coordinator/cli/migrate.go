package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// followPatience is how long the outcome of a migration is waited for while there is no leader.
const followPatience = time.Minute

func (a *app) migrateCommand() *cobra.Command {
	request := new(droverv1.MigrateRequest)
	var wait bool
	command := &cobra.Command{
		Use:     "migrate VM [--to HOST]",
		Short:   "Live-migrate a VM, or move a stopped one's local disks, and wait for the outcome",
		Long:    "Migrate refuses a move that the guest would not survive, and says why. Ctrl-C stops the\nwaiting and not the migration; drover cancel does that.",
		Example: "  drover migrate db --dry-run\n  drover migrate db --to h2 --bandwidth 100Mi",
		Args:    cobra.RangeArgs(1, 2),
	}
	flags, o, p := command.Flags(), outputFlag(command), planningFlags(command)
	flags.StringVar(&request.Target, "to", "", "the target `host` (default: the best one)")
	settings := tuningFlags(command)
	flags.BoolVar(&request.DryRun, "dry-run", false, "say where it would go and how long that would take, or why it cannot, and change nothing")
	flags.BoolVar(&wait, "wait", true, "wait for the outcome")
	command.RunE = a.runs(func(ctx context.Context, args []string) (err error) {
		if request.Vm, err = parseName(state.KindVM, args); err != nil {
			return err
		}
		if flags.Changed("to") && request.GetTarget() == "" {
			return wrongf("--to is empty; name a host, or leave it out to have one chosen")
		}
		request.Settings = settings()
		response, err := a.beginMigration(ctx, request, p)
		if err != nil {
			return err
		}
		m := response.GetMigration()
		if wait && !request.GetDryRun() {
			if m, err = a.follow(ctx, m); err != nil {
				return err
			}
		}
		return a.reportMigration(o, m, request.GetDryRun())
	})
	return command
}

func (a *app) beginMigration(ctx context.Context, request *droverv1.MigrateRequest, p *planning) (*droverv1.MigrateResponse, error) {
	if !p.offline() {
		c, err := a.connect()
		if err != nil {
			return nil, err
		}
		return c.VMs.Migrate(ctx, request)
	}
	if err := p.checkDryRun(request.GetDryRun()); err != nil {
		return nil, err
	}
	if violations := validate.Message(request); len(violations) > 0 {
		return nil, wrongf("%s", violations[0])
	}
	p.subject = request.GetVm()
	s, err := a.clusterState(ctx, p)
	if err != nil {
		return nil, err
	}
	response, err := migration.Migrate(txn.NewTurn(s, scheduler.Of(s), time.Now(), [32]byte{}), request)
	if err == nil {
		response.Migration.Status.Estimate = migration.Estimate(s, response.GetMigration(), nil)
	}
	return response, err
}

// follow returns a migration once it has ended.
func (a *app) follow(ctx context.Context, m *droverv1.Migration) (*droverv1.Migration, error) {
	name := m.GetMetadata().GetName()
	display := a.newDisplay()
	defer display.close()
	bar := display.newProgress(m.GetSpec().GetVm(), m.GetStatus().GetSource(), m.GetStatus().GetTarget())
	defer bar.finish()
	for heard := time.Now(); ; {
		var failure error
		for update, err := range a.client.Follow(ctx, name) {
			if failure = err; err == nil {
				m, heard = update.GetMigration(), time.Now()
				bar.show(update)
			}
		}
		switch {
		case object.Ended(m):
			return m, nil
		case ctx.Err() != nil:
			return nil, fmt.Errorf("no longer waiting, but migration %s goes on; to give it up, run drover cancel %s", name, name)
		case failure != nil && (apierror.Reason(failure) != apierror.NoLeader || time.Since(heard) > followPatience):
			return nil, fmt.Errorf("the outcome is not known; the hosts finish without a leader, and drover get migration %s will tell: %w", name, failure)
		}
	}
}

func (a *app) reportMigration(o *output, m *droverv1.Migration, dryRun bool) error {
	vm, status := m.GetSpec().GetVm(), m.GetStatus()
	route := fmt.Sprintf("from %s to %s", status.GetSource(), status.GetTarget())
	if status.GetWarning() != "" {
		a.notef("warning: %s", status.GetWarning())
	}
	if o.structured() {
		if err := a.writeMessage(o, m); err != nil {
			return err
		}
	}
	switch succeeded := status.GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED; {
	case object.Ended(m) && !succeeded && status.GetVerdict() == droverv1.Verdict_VERDICT_STAYED:
		return fmt.Errorf("%s did not migrate to %s, and stays on %s: %s", vm, status.GetTarget(), status.GetSource(), status.GetMessage())
	case object.Ended(m) && !succeeded:
		return fmt.Errorf("the migration of %s %s failed: %s", vm, route, status.GetMessage())
	case o.structured():
	case dryRun:
		a.printf("%s would migrate %s", reference(state.KindVM, vm), route)
		a.printf("%s", describeEstimate(status.GetEstimate(), status.GetSettings(), status.GetCold()))
	case succeeded:
		if status.GetPostCopy() {
			route += " by post-copy"
		}
		if downtime(m) != "" {
			route += ", paused for " + downtime(m) + ","
		}
		a.printf("%s migrated %s in %s", reference(state.KindVM, vm), route, took(m))
	default:
		a.printf("%s is migrating %s as %s", reference(state.KindVM, vm), route, referenceTo(m))
	}
	return nil
}

func describeEstimate(e *droverv1.Estimate, settings *droverv1.MigrationSettings, cold bool) string {
	dirtying := ""
	if e.DirtyBytesPerSecond != nil {
		dirtying = ", and the guest writes " + mebibytes(e.GetDirtyBytesPerSecond()) + "/s"
	} else if !cold {
		dirtying = ", if the guest is idle, which was not measured"
	}
	outcome := "it converges in about " + e.GetDuration().AsDuration().String()
	switch {
	case e.GetDuration() == nil && e.GetConverges():
		outcome = "it would not finish by its deadline"
	case e.GetDuration() == nil:
		outcome = "it does not converge, and would be given up; allow throttling or post-copy"
	case !e.GetConverges() && settings.GetAllowThrottling():
		outcome = "it does not converge without throttling, and takes about " + e.GetDuration().AsDuration().String()
	case !e.GetConverges():
		outcome = "it does not converge without post-copy, and takes about " + e.GetDuration().AsDuration().String()
	}
	return fmt.Sprintf("%s at %s/s (%s)%s: %s", mebibytes(e.GetBytes()), mebibytes(e.GetBytesPerSecond()), e.GetBasis(), dirtying, outcome)
}
