package rehearsal

import (
	"fmt"
	"strings"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	pending      = droverv1.RehearsalPhase_REHEARSAL_PHASE_PENDING
	running      = droverv1.RehearsalPhase_REHEARSAL_PHASE_RUNNING
	passed       = droverv1.RehearsalPhase_REHEARSAL_PHASE_PASSED
	failed       = droverv1.RehearsalPhase_REHEARSAL_PHASE_FAILED
	inconclusive = droverv1.RehearsalPhase_REHEARSAL_PHASE_INCONCLUSIVE
)

// Propose returns the rehearsal of the migration that a request would begin if no rehearsal had failed, or the error that would
// refuse it. It indexes the state, so it is called outside the turn.
func Propose(s *state.State, request *droverv1.RehearseRequest, now time.Time) (*droverv1.Rehearsal, error) {
	move := &droverv1.MigrateRequest{Vm: request.GetVm(), Target: request.GetTarget(), Settings: request.GetSettings(), DryRun: true}
	dryRun := func(s *state.State) (*droverv1.MigrateResponse, error) {
		return migration.Migrate(txn.NewTurn(s, scheduler.Of(s), now, [32]byte{}), move)
	}
	if vm := s.VM(request.GetVm()); vm != nil && vm.GetStatus().GetHost() == "" {
		return nil, apierror.New(apierror.WrongPhase, "cannot rehearse a move of %s: only a running VM has a live migration to rehearse",
			request.GetVm())
	}
	response, err := dryRun(s)
	if failures := failedRehearsals(s); err != nil && len(failures) > 0 {
		response, err = dryRun(s.Without(failures...))
	}
	if err != nil {
		return nil, err
	}
	status := response.GetMigration().GetStatus()
	if err := txn.CheckLevel(s, version.Operations, "rehearse a move", status.GetSource(), status.GetTarget()); err != nil {
		return nil, err
	}
	r := propose(s, s.VM(request.GetVm()), status.GetTarget())
	r.Status.Settings, r.Status.CopiedPools, r.Status.Warning = status.GetSettings(), status.GetCopiedPools(), status.GetWarning()
	return r, nil
}

func failedRehearsals(s *state.State) (failures []object.Typed) {
	for r := range state.All[*droverv1.Rehearsal](s) {
		if r.GetStatus().GetPhase() == failed {
			failures = append(failures, r)
		}
	}
	return failures
}

// propose returns a rehearsal that lacks its name and its settings.
func propose(s *state.State, vm *droverv1.VirtualMachine, target string) *droverv1.Rehearsal {
	source := vm.GetStatus().GetHost()
	return &droverv1.Rehearsal{
		Spec: &droverv1.RehearsalSpec{Vm: vm.GetMetadata().GetName(), Source: source, Target: target},
		Status: &droverv1.RehearsalStatus{
			Phase: pending, SourceStack: s.Host(source).Stack(), TargetStack: s.Host(target).Stack(), Hardware: string(state.HardwareOf(vm)),
			VmUid: vm.GetMetadata().GetUid(), HostGeneration: vm.GetStatus().GetHostGeneration(),
		},
	}
}

// Rehearse queues what Propose has returned, and begins it if its hosts are free. refusal is Propose's error. It is passed in because
// a retry of a call that has taken effect must get the first answer, although the VM is then busy with its rehearsal.
func Rehearse(
	t *txn.Turn, request *droverv1.RehearseRequest, proposed *droverv1.Rehearsal, refusal error,
) (*droverv1.RehearseResponse, error) {
	created, err := t.Serve(request, func(d *txn.Draft) error {
		if refusal == nil {
			create(d, proposed)
		}
		return refusal
	})
	if err != nil {
		return nil, err
	}
	if err := BeginPending(t); err != nil {
		return nil, err
	}
	if found := named(t.State(), created); len(found) > 0 {
		return &droverv1.RehearseResponse{Rehearsal: found[0]}, nil
	}
	return nil, apierror.New(apierror.NotFound, "the rehearsal that this request began is no longer on record")
}

func create(d *txn.Draft, r *droverv1.Rehearsal) {
	r.Metadata = d.NewMeta("")
	for r.GetMetadata().GetName() == "" || d.Find(state.KindRehearsal, r.GetMetadata().GetName()) != nil {
		// It is not named after its VM, because it also speaks for those of other teams.
		r.Metadata.Name = fmt.Sprintf("%.26s-%.26s-%.6s", r.GetSpec().GetSource(), r.GetSpec().GetTarget(), d.NewUID())
	}
	d.Create(r)
}

// named returns the rehearsals that have some qualified names.
func named(s *state.State, qualified []string) (found []*droverv1.Rehearsal) {
	for _, full := range qualified {
		_, name, _ := strings.Cut(full, "/")
		if r := state.Setting[*droverv1.Rehearsal](s, name); r != nil {
			found = append(found, r)
		}
	}
	return found
}

// RehearseFleet queues the canaries of a Cover, and begins those whose hosts are free.
func RehearseFleet(t *txn.Turn, request *droverv1.RehearseFleetRequest, cover Cover) (*droverv1.RehearseFleetResponse, error) {
	t = t.DryRun(request.GetDryRun())
	created, err := t.Serve(request, func(d *txn.Draft) error {
		for _, r := range cover.canaries {
			create(d, r)
		}
		for _, name := range request.GetHosts() {
			if h := d.State().Host(name); h != nil && h.Status().GetRehearsalDue() && cover.isComplete(h) {
				txn.Edit(d, h.Object).Status.RehearsalDue = false
			}
		}
		return txn.CheckLevel(d.State(), version.Operations, "rehearse moves")
	})
	if err == nil && !request.GetDryRun() {
		err = BeginPending(t)
	}
	return cover.response(named(t.State(), created)), err
}

// DueHosts returns the ready hosts that the cluster's settings want rehearsed.
func DueHosts(s *state.State) (hosts []string) {
	if !s.Config().GetSpec().GetRehearseNewHosts() || s.Restoring() {
		return nil
	}
	for h := range s.Hosts() {
		if h.Status().GetRehearsalDue() && canRehearse(h) {
			hosts = append(hosts, h.Name)
		}
	}
	return hosts
}

func canRehearse(h *state.Host) bool { return h.Ready() && h.Level() >= version.Operations }
