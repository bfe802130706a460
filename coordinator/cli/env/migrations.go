package env

import (
	"context"
	"fmt"
	"time"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// leaderlessFollowTime is how long Follow keeps waiting while the cluster has no leader.
const leaderlessFollowTime = time.Minute

// Follow shows a migration's progress, and returns the migration when it has ended.
func (e *Env) Follow(ctx context.Context, m *droverv1.Migration) (*droverv1.Migration, error) {
	name := m.GetMetadata().GetName()
	display := e.NewDisplay()
	defer display.Close()
	bar := display.newProgress(m.GetSpec().GetVm(), m.GetStatus().GetSource(), m.GetStatus().GetTarget())
	defer bar.finish()
	for lastUpdate := time.Now(); ; {
		var failure error
		for update, err := range e.Client.Follow(ctx, name) {
			failure = err
			if err == nil {
				m, lastUpdate = update.GetMigration(), time.Now()
				bar.show(update)
			}
		}
		switch {
		case object.Ended(m):
			return m, nil
		case ctx.Err() != nil:
			return nil, fmt.Errorf("no longer waiting, but migration %s goes on; to give it up, run drover cancel %s", name, name)
		case failure != nil && (apierror.Reason(failure) != apierror.NoLeader || time.Since(lastUpdate) > leaderlessFollowTime):
			return nil, fmt.Errorf("the outcome is not known; the hosts finish without a leader, and drover get migration %s will tell: %w",
				name, failure)
		}
	}
}

// ReportMigration prints the outcome of a migration. It returns an error if the migration has ended without success.
func (e *Env) ReportMigration(o *Output, m *droverv1.Migration, dryRun bool) error {
	vm, status := m.GetSpec().GetVm(), m.GetStatus()
	route := fmt.Sprintf("from %s to %s", status.GetSource(), status.GetTarget())
	if status.GetWarning() != "" {
		e.Notef("warning: %s", status.GetWarning())
	}
	if o.Structured() {
		if err := e.WriteMessage(o, m); err != nil {
			return err
		}
	}
	switch succeeded := status.GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED; {
	case object.Ended(m) && !succeeded && status.GetVerdict() == droverv1.Verdict_VERDICT_STAYED:
		return fmt.Errorf("%s did not migrate to %s, and stays on %s: %s", vm, status.GetTarget(), status.GetSource(), status.GetMessage())
	case object.Ended(m) && !succeeded:
		return fmt.Errorf("the migration of %s %s failed: %s", vm, route, status.GetMessage())
	case o.Structured():
	case dryRun:
		e.Printf("%s would migrate %s", Reference(state.KindVM, vm), route)
		for _, line := range DescribeEstimate(status) {
			e.Printf("%s", line)
		}
	case succeeded:
		if status.GetPostCopy() {
			route += " by post-copy"
		}
		if Downtime(m) != "" {
			route += ", paused for " + Downtime(m) + ","
		}
		e.Printf("%s migrated %s in %s", Reference(state.KindVM, vm), route, Took(m))
	default:
		e.Printf("%s is migrating %s as %s", Reference(state.KindVM, vm), route, ReferenceTo(m))
	}
	return nil
}
