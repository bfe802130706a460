package control

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// timePerGiB is what KubeVirt allows.
	timePerGiB = 150 * time.Second
	// leastTime leaves a small guest's target half of it to prepare. A target that may take longer adds to it.
	leastTime = time.Minute
	// passesAllowed is how many times a limited link may carry the whole memory.
	passesAllowed = 3

	// maxRejections bounds the explanation in an error, which travels in a gRPC trailer.
	maxRejections = 20
)

// Migrate chooses or checks a target, and reserves it.
func (t *Turn) Migrate(request *droverv1.MigrateRequest) (*droverv1.MigrateResponse, error) {
	t = t.rehearsal(request.GetDryRun())
	created, err := t.serve(request, func(d *draft) error {
		bandwidth, err := parseBandwidth(request.GetBandwidth())
		if err != nil {
			return Invalid("the request", "", validate.Violations{{Field: "bandwidth", Message: err.Error()}})
		}
		vm, err := open[*droverv1.VirtualMachine](d, request.GetVm())
		if err != nil {
			return err
		}
		if request.GetTarget() != "" && d.state.Host(request.GetTarget()) == nil {
			return d.state.NotFound(state.KindHost, request.GetTarget())
		}
		if err := d.checkMovable(vm); err != nil {
			return err
		}
		target, err := d.chooseTarget(vm, request.GetTarget())
		if err != nil {
			return err
		}
		d.beginMigration(vm, target, request, bandwidth)
		return nil
	})
	if err != nil {
		return nil, err
	}
	_, name, _ := strings.Cut(created[0], "/")
	if t.state.Migration(name) == nil { // a late retry
		return nil, t.state.NotFound(state.KindMigration, name)
	}
	return &droverv1.MigrateResponse{Migration: t.state.Migration(name)}, nil
}

// parseBandwidth returns 0 for no limit.
func parseBandwidth(text string) (quantity.Bytes, error) {
	if text == "" {
		return 0, nil
	}
	bandwidth, err := quantity.ParseBytes(text)
	if err == nil && (bandwidth < 1e6 || bandwidth > quantity.TiB) {
		err = fmt.Errorf("%s is not between 1Mi and 1Ti, in bytes a second; leave it out for no limit", text)
	}
	return bandwidth, err
}

func (d *draft) checkMovable(vm *droverv1.VirtualMachine) error {
	name, status := vm.GetMetadata().GetName(), vm.GetStatus()
	if status.GetMigration() != "" {
		target := d.state.Migration(status.GetMigration()).GetStatus().GetTarget()
		return apierror.New(apierror.AlreadyMigrating, "cannot migrate %s: it is already migrating%s; wait for that, or run drover cancel %s",
			name, strings.TrimSuffix(" to "+target, " to "), status.GetMigration())
	}
	if status.GetPhase() != running {
		why := strings.TrimSuffix(spelling.Of(status.GetPhase())+" ("+status.GetMessage()+")", " ()")
		if why == "" {
			why = "on no host"
		}
		return apierror.New(apierror.WrongPhase, "cannot migrate %s: only a running VM can migrate, and it is %s", name, why)
	}
	if !d.state.Host(status.GetHost()).Ready() {
		return apierror.New(apierror.WrongPhase, "cannot migrate %s: its host %s is not ready", name, status.GetHost())
	}
	if m := d.state.Unsettled(name, status.GetHost()); m != nil {
		return apierror.New(apierror.AlreadyMigrating, "cannot migrate %s: %s has yet to finish with %s", name, status.GetHost(), object.Describe(m))
	}
	return nil
}

func (d *draft) chooseTarget(vm *droverv1.VirtualMachine, asked string) (string, error) {
	name := vm.GetMetadata().GetName()
	if asked != "" {
		reasons := d.fleet.Judge(vm, asked)
		if len(reasons) == 0 {
			return asked, nil
		}
		rejected := []*droverv1.Rejection{{Host: asked, Reasons: reasons}}
		return "", apierror.New(apierror.NoFeasibleHost, "cannot migrate %s to %s: %s%s", name, asked, scheduler.Clauses(reasons), remedy(vm, rejected)).
			With(&droverv1.Explanation{Rejected: rejected})
	}
	if target := d.fleet.Target(vm); target != "" {
		return target, nil
	}
	rejected := d.fleet.Explain(vm).GetRejected()
	return "", apierror.New(apierror.NoFeasibleHost, "cannot migrate %s: %s%s", name, scheduler.Summarize(rejected), remedy(vm, rejected)).
		With(&droverv1.Explanation{Rejected: rejected[:min(len(rejected), maxRejections)]})
}

// remedy offers a way out only where the guest's CPU is in the way. The other reasons show theirs.
func remedy(vm *droverv1.VirtualMachine, rejected []*droverv1.Rejection) string {
	if !slices.ContainsFunc(rejected, scheduler.CPU.Rejects) {
		return ""
	}
	return "; " + scheduler.CPURemedy(vm)
}

func (d *draft) beginMigration(vm *droverv1.VirtualMachine, target string, request *droverv1.MigrateRequest, bandwidth quantity.Bytes) {
	meta := d.newMeta("")
	for meta.GetName() == "" || d.state.Migration(meta.GetName()) != nil {
		meta.Name = fmt.Sprintf("%.56s-%.6s", request.GetVm(), d.newUID())
	}
	status := vm.GetStatus()
	longWait := max(d.state.EvictionPolicy(vm).GetMigrationTargetInitializationTimeout().AsDuration()-leastTime/2, 0)
	d.create(&droverv1.Migration{
		Metadata: meta,
		Spec:     &droverv1.MigrationSpec{Vm: request.GetVm(), Target: request.GetTarget(), Bandwidth: request.GetBandwidth()},
		Status: &droverv1.MigrationStatus{
			Phase:           migrating,
			Source:          status.GetHost(),
			Target:          target,
			SourceOpen:      true,
			TargetOpen:      true,
			Deadline:        timestamppb.New(d.now.Add(longWait + timeAllowed(object.RunningSpec(vm), bandwidth))),
			Reserved:        status.GetReserved(),
			VmUid:           vm.GetMetadata().GetUid(),
			HostGeneration:  status.GetHostGeneration(),
			SourceJournalId: d.state.Host(status.GetHost()).Status().GetJournalId(),
			TargetJournalId: d.state.Host(target).Status().GetJournalId(),
		},
	})
	status.Migration, status.RebalancedFrom = meta.GetName(), nil
	d.note(vm, "Migrating", "migrating from %s to %s as %s", status.GetHost(), target, meta.GetName())
}

func timeAllowed(spec *droverv1.VirtualMachineSpec, bandwidth quantity.Bytes) time.Duration {
	memory, _ := quantity.ParseBytes(spec.GetMemory())
	allowed := max(leastTime, timePerGiB*time.Duration(memory/quantity.MiB)/1024)
	if bandwidth > 0 {
		allowed = max(allowed, passesAllowed*time.Duration(memory/bandwidth)*time.Second)
	}
	return allowed.Round(time.Second)
}

// Cancel asks for a migration to be given up.
func (t *Turn) Cancel(request *droverv1.CancelRequest) (*droverv1.CancelResponse, error) {
	_, err := t.serve(request, func(d *draft) error {
		m, err := open[*droverv1.Migration](d, request.GetMigration())
		switch status := m.GetStatus(); {
		case err != nil:
			return err
		case status.GetPhase() == migrationCancelled:
		case object.Ended(m):
			return apierror.New(apierror.WrongPhase, "cannot cancel %s: it has ended as %s", object.Describe(m), spelling.Of(status.GetPhase()))
		case status.GetVerdict() == moved:
			return apierror.New(apierror.WrongPhase, "cannot cancel %s: the guest has switched over to %s", object.Describe(m), status.GetTarget())
		default:
			abort(m, abortCancelled)
		}
		return nil
	})
	return &droverv1.CancelResponse{Migration: t.state.Migration(request.GetMigration())}, err
}
