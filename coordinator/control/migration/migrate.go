package migration

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/scheduler/summary"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxRejections bounds the explanation in an error, which travels in a gRPC trailer.
const maxRejections = 20

// Migrate chooses or checks a target, and reserves it.
func Migrate(t *txn.Turn, request *droverv1.MigrateRequest) (*droverv1.MigrateResponse, error) {
	t = t.DryRun(request.GetDryRun())
	created, err := t.Serve(request, func(d *txn.Draft) error {
		if violations := validate.MigrationSettings("settings", request.GetSettings()); len(violations) > 0 {
			return txn.Invalid("the request", "", violations)
		}
		if err := CheckSettings(d.State(), request.GetSettings()); err != nil {
			return err
		}
		defer d.Fleet().Ask(request.GetSettings())()
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, request.GetVm())
		if err != nil {
			return err
		}
		if request.GetTarget() != "" && d.State().Host(request.GetTarget()) == nil {
			return d.State().NotFound(state.KindHost, request.GetTarget())
		}
		if phase := vm.GetStatus().GetPhase(); (phase == vmctl.Stopped || phase == vmctl.Failed) && vm.GetStatus().GetMigration() == "" {
			return beginColdMove(d, vm, request)
		}
		if err := CheckMovable(d, vm); err != nil {
			return err
		}
		target, err := chooseTarget(d, vm, request.GetTarget())
		if err != nil {
			return err
		}
		// A user who asks for a move wants it even if the guest was paused a moment ago.
		m := Begin(d, vm, target, request)
		m.Status.MayStayPaused = txn.CheckLevel(d.State(), version.Conditions, "", vm.GetStatus().GetHost(), target) == nil
		return nil
	})
	if err != nil {
		return nil, err
	}
	_, name, _ := strings.Cut(created[0], "/")
	if t.State().Migration(name) == nil { // a late retry
		return nil, t.State().NotFound(state.KindMigration, name)
	}
	return &droverv1.MigrateResponse{Migration: t.State().Migration(name)}, nil
}

// CheckMovable returns why a VM cannot begin a live migration now, whatever the target.
func CheckMovable(d *txn.Draft, vm *droverv1.VirtualMachine) error {
	name, status := vm.GetMetadata().GetName(), vm.GetStatus()
	if status.GetMigration() != "" {
		target := d.State().Migration(status.GetMigration()).GetStatus().GetTarget()
		return apierror.New(apierror.AlreadyMigrating, "cannot migrate %s: it is already migrating%s; wait for that, or run drover cancel %s",
			name, strings.TrimSuffix(" to "+target, " to "), status.GetMigration())
	}
	if status.GetPhase() != vmctl.Running {
		return apierror.New(apierror.WrongPhase, "cannot migrate %s: only a running VM can migrate, and it is %s",
			name, vmctl.DescribePhase(status))
	}
	if c := vmctl.Busy(vm); c != nil {
		return apierror.New(apierror.WrongPhase, "cannot migrate %s: %s", name, c.GetMessage())
	}
	if vmctl.Adopting(vm) || status.GetDisposal() == vmctl.Releasing {
		return apierror.New(apierror.WrongPhase, "cannot migrate %s: it is being adopted or released", name)
	}
	if !d.State().Host(status.GetHost()).Ready() {
		return apierror.New(apierror.WrongPhase, "cannot migrate %s: its host %s is not ready", name, status.GetHost())
	}
	if m := d.State().Unsettled(name, status.GetHost()); m != nil {
		return apierror.New(apierror.AlreadyMigrating, "cannot migrate %s: %s has yet to finish with %s",
			name, status.GetHost(), object.Describe(m))
	}
	return nil
}

func chooseTarget(d *txn.Draft, vm *droverv1.VirtualMachine, asked string) (string, error) {
	name := vm.GetMetadata().GetName()
	if c := disruption.BlockingCondition(vm); c != nil {
		rejected := d.Fleet().Explain(vm).GetRejected()
		return "", apierror.New(apierror.NoFeasibleHost, "cannot migrate %s: %s", name, c.GetMessage()).
			With(&droverv1.Explanation{Rejected: rejected[:min(len(rejected), maxRejections)]})
	}
	if asked != "" {
		reasons := d.Fleet().Judge(vm, asked)
		if len(reasons) == 0 {
			return asked, nil
		}
		rejected := []*droverv1.Rejection{{Host: asked, Reasons: reasons}}
		return "", apierror.New(apierror.NoFeasibleHost, "cannot migrate %s to %s: %s%s",
			name, asked, summary.Clauses(reasons), remedy(vm, rejected)).
			With(&droverv1.Explanation{Rejected: rejected})
	}
	if target := d.Fleet().Target(vm); target != "" {
		return target, nil
	}
	rejected := d.Fleet().Explain(vm).GetRejected()
	return "", apierror.New(apierror.NoFeasibleHost, "cannot migrate %s: %s%s", name, summary.Of(rejected), remedy(vm, rejected)).
		With(&droverv1.Explanation{Rejected: rejected[:min(len(rejected), maxRejections)]})
}

// remedy suggests a way out if the guest's CPU is the obstacle. The other reasons include their own remedies.
func remedy(vm *droverv1.VirtualMachine, rejected []*droverv1.Rejection) string {
	if !slices.ContainsFunc(rejected, scheduler.CPU.Rejects) {
		return ""
	}
	return "; " + scheduler.CPURemedy(vm)
}

// Begin starts a live migration to a target that has been judged fit, and reserves room there.
func Begin(d *txn.Draft, vm *droverv1.VirtualMachine, target string, request *droverv1.MigrateRequest) *droverv1.Migration {
	m := openMigration(d, vm, vm.GetStatus().GetHost(), target, request)
	m.Status.Pinning = d.Pin(d.State().Hardware(vm), target)
	m.Status.MayStayPaused = object.Condition(vm, vmctl.Paused) != nil
	m.Status.Warning = txn.Join(m.GetStatus().GetWarning(), object.Condition(vm, vmctl.Checkpoints).GetMessage())
	return m
}

// beginColdMove copies the local disks of a VM that is stopped.
func beginColdMove(d *txn.Draft, vm *droverv1.VirtualMachine, request *droverv1.MigrateRequest) error {
	name, status := request.GetVm(), vm.GetStatus()
	source := vmctl.HolderOf(d, status)
	isLocal := func(disk *droverv1.Disk) bool {
		return slices.ContainsFunc(status.GetPools(), func(pool *droverv1.Pool) bool {
			return pool.GetLocal() && pool.GetName() == disk.GetPool()
		})
	}
	switch {
	case vmctl.Busy(vm) != nil:
		return apierror.New(apierror.WrongPhase, "cannot move %s: %s", name, vmctl.Busy(vm).GetMessage())
	case !slices.ContainsFunc(vmctl.OwnDisks(vm), isLocal):
		return apierror.New(apierror.WrongPhase, "cannot migrate %s: it is %s and has not run with any local disk of its spec, "+
			"so there is nothing to move", name, spelling.Of(status.GetPhase()))
	case !source.Ready():
		return apierror.New(apierror.WrongPhase, "cannot move %s: no host that has its disks is ready", name)
	case d.State().Unsettled(name, source.Name) != nil:
		return apierror.New(apierror.AlreadyMigrating, "cannot move %s: %s has yet to finish with its last migration", name, source.Name)
	}
	// The scheduler allows disks to be copied only for a VM that has a migration, so it gets a placeholder for now.
	status.Migration = name
	target := request.GetTarget()
	if target == "" {
		feasible := slices.DeleteFunc(d.Fleet().Explain(vm).GetFeasible(), func(host string) bool {
			return len(d.Fleet().CopiedPools(vm, host)) == 0
		})
		if len(feasible) == 0 {
			return apierror.New(apierror.NoFeasibleHost, "cannot move %s: no other host can take it; %s",
				name, summary.Of(d.Fleet().Explain(vm).GetRejected()))
		}
		target = feasible[0]
	}
	if _, err := chooseTarget(d, vm, target); err != nil {
		return err
	}
	if len(d.Fleet().CopiedPools(vm, target)) == 0 {
		return apierror.New(apierror.WrongPhase, "cannot move %s: %s has its disks already", name, target)
	}
	openMigration(d, vm, source.Name, target, request)
	return nil
}

func openMigration(d *txn.Draft, vm *droverv1.VirtualMachine, source, target string, request *droverv1.MigrateRequest) *droverv1.Migration {
	meta := d.NewMeta("")
	for meta.GetName() == "" || d.State().Migration(meta.GetName()) != nil {
		meta.Name = fmt.Sprintf("%.56s-%.6s", request.GetVm(), d.NewUID())
	}
	status := vm.GetStatus()
	m := &droverv1.Migration{
		Metadata: meta,
		Spec:     &droverv1.MigrationSpec{Vm: request.GetVm(), Target: request.GetTarget(), Settings: request.GetSettings()},
		Status: &droverv1.MigrationStatus{
			Phase:           Migrating,
			Source:          source,
			Target:          target,
			SourceOpen:      true,
			TargetOpen:      true,
			Cold:            status.GetHost() == "",
			CopiedPools:     d.Fleet().CopiedPools(vm, target),
			Reserved:        status.GetReserved(),
			ReservedAmounts: d.Fleet().CopySpace(vm, target),
			SourceStack:     d.State().Host(source).Stack(),
			TargetStack:     d.State().Host(target).Stack(),
			VmUid:           vm.GetMetadata().GetUid(),
			HostGeneration:  status.GetHostGeneration(),
			SourceJournalId: d.State().Host(source).Status().GetJournalId(),
			TargetJournalId: d.State().Host(target).Status().GetJournalId(),
		},
	}
	fillSettings(d, vm, m)
	// This goes by what is stored. The leader replaces it a moment later if it can read the guest.
	if move, ok := MoveOf(d.State(), vm, m); ok && d.State().Level() >= version.Operations {
		m.Status.Estimate = d.Fleet().History().Estimate(move)
	}
	longWait := max(d.State().EvictionPolicy(vm).GetMigrationTargetInitializationTimeout().AsDuration()-leastTime/2, 0)
	m.Status.Deadline = timestamppb.New(d.Now().Add(longWait + m.GetStatus().GetSettings().GetCompletionTimeout().AsDuration()))
	d.Create(m)
	status.Migration, status.RebalancedFrom = meta.GetName(), nil
	d.Note(vm, "Migrating", "migrating from %s to %s as %s", source, target, meta.GetName())
	return m
}

// Cancel asks for a migration to be given up.
func Cancel(t *txn.Turn, request *droverv1.CancelRequest) (*droverv1.CancelResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		m, err := txn.EditNamed[*droverv1.Migration](d, request.GetMigration())
		switch status := m.GetStatus(); {
		case err != nil:
			return err
		case status.GetPhase() == cancelled:
		case object.Ended(m):
			return apierror.New(apierror.WrongPhase, "cannot cancel %s: it has ended as %s", object.Describe(m), spelling.Of(status.GetPhase()))
		case status.GetPostCopy() && status.GetVerdict() != Stayed:
			return apierror.New(apierror.WrongPhase, "cannot cancel %s: it is in post-copy, and the guest needs both hosts until that ends",
				object.Describe(m))
		case status.GetVerdict() == Moved:
			return apierror.New(apierror.WrongPhase, "cannot cancel %s: the guest has switched over to %s", object.Describe(m), status.GetTarget())
		default:
			vmctl.AbortMigration(m, AbortCancelled)
		}
		return nil
	})
	return &droverv1.CancelResponse{Migration: t.State().Migration(request.GetMigration())}, err
}
