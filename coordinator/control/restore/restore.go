package restore

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/backup"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// revisionGap is skipped at a restore, so that no resource version from the lost history is given out again.
const revisionGap = 1_000_000_000

// Restore returns the state that is to replace current. It keeps what users wanted, and forgets what
// the cluster was doing and where VMs ran, as any of that may have changed since.
func Restore(from backup.File, current *state.State, user string, now time.Time, seed [32]byte) (*state.State, error) {
	if level := from.State.Term().GetLevel(); version.Level(level) > current.Level() {
		return nil, apierror.New(apierror.WrongPhase, "cannot restore the file: it has feature level %d, and this cluster has %d; "+
			"upgrade every coordinator, and have all of them running", level, current.Level())
	}
	t := txn.NewDetached(from.State, now, seed)
	t.As(pki.Identity{Name: user})
	t.State().SkipTo(max(from.State.Revision(), current.Revision()) + revisionGap)
	steps := []func(*txn.Draft){func(d *txn.Draft) {
		term := d.EditTerm()
		proto.Reset(term)
		term.Leader, term.ApiAddress = current.Term().GetLeader(), current.Term().GetApiAddress()
		term.StartTime, term.Level = d.Timestamp(), uint32(current.Level())
		term.Epoch = d.EpochAbove(max(current.Term().GetEpoch(), from.State.Term().GetEpoch()))
		term.Restoration = &droverv1.Restoration{SnapshotTime: timestamppb.New(from.Time), Time: d.Timestamp()}
		d.Warn(d.State().Config(), "Restored", "restored to how it was at %s", from.Time.UTC().Format(time.RFC3339))
		d.AuditLine("Restore", 0, "", "the snapshot of "+from.Time.UTC().Format(time.RFC3339))
		// Users and hosts that were revoked after the snapshot stay revoked.
		for p := range current.Principals() {
			kept := d.EditPrincipal(p.GetRole(), p.GetName())
			if revoked := kept.GetRevocationTime(); !revoked.AsTime().After(p.GetRevocationTime().AsTime()) {
				proto.Reset(kept)
				proto.Merge(kept, p)
			}
		}
	}}
	for job := range from.State.ActiveJobs() {
		steps = append(steps, func(d *txn.Draft) { d.Remove(txn.Edit(d, job)) })
	}
	for run := range state.All[*droverv1.Maintenance](from.State) {
		steps = append(steps, func(d *txn.Draft) { d.Remove(txn.Edit(d, run)) })
	}
	for r := range state.All[*droverv1.Rehearsal](from.State) {
		if !object.RehearsalEnded(r) {
			steps = append(steps, func(d *txn.Draft) { d.Remove(txn.Edit(d, r)) })
		}
	}
	// What has killed a guest since the snapshot would kill the next one too.
	for pair := range state.All[*droverv1.ClosedPair](current) {
		if name := pair.GetMetadata().GetName(); from.State.Get(state.KindClosedPair, name) == nil {
			steps = append(steps, func(d *txn.Draft) { d.Create(&droverv1.ClosedPair{Metadata: d.NewMeta(name), Spec: pair.GetSpec()}) })
		}
	}
	for m := range state.All[*droverv1.Migration](from.State) {
		if !object.Ended(m) || m.GetStatus().GetSourceOpen() || m.GetStatus().GetTargetOpen() {
			steps = append(steps, func(d *txn.Draft) { d.Remove(txn.Edit(d, m)) })
		}
	}
	for vm := range from.State.VMs() {
		steps = append(steps, func(d *txn.Draft) { forgetHost(txn.Edit(d, vm)) })
	}
	// A host that joined after the snapshot has to report too.
	for h := range current.Hosts() {
		if from.State.Host(h.Name) == nil {
			steps = append(steps, func(d *txn.Draft) { markUnheard(d, hostctl.EditOrCreate(d, h.Name)) })
		}
	}
	for h := range from.State.Hosts() {
		steps = append(steps, func(d *txn.Draft) { markUnheard(d, txn.Edit(d, h.Object)) })
	}
	for _, step := range steps {
		if err := t.Decide(func(d *txn.Draft) error { step(d); return nil }); err != nil {
			return nil, err
		}
	}
	return t.State(), nil
}

func markUnheard(d *txn.Draft, host *droverv1.Host) {
	status := host.GetStatus()
	status.Phase, status.Message = hostctl.NotReady, "its agent has not connected since the restore"
	status.SilentSince = d.Timestamp()
	status.Fence = nil
	status.Watchdog = nil // it may have been disarmed since
	status.Survey = new(droverv1.Survey)
	status.BootId = "" // it may have booted since, so a fence is for whichever boot it is in
}

// forgetHost forgets where a VM ran. It keeps the arrival time, which tells a later boot from the one that the snapshot
// knew.
func forgetHost(vm *droverv1.VirtualMachine) {
	before := vm.GetStatus()
	before.Migration = ""
	before.Disposal = 0
	before.NominatedHost = ""
	before.Eviction = nil
	vmctl.ForgetWork(vm)
	if before.GetHost() == "" {
		before.RunningSpec, before.RollCall = nil, 0
		return
	}
	vmctl.RemoveFromHost(vm, vmctl.Unknown, "the cluster has been restored, and no host has said that it runs this VM")
	vm.Status.ArrivalTime, vm.Status.StartTime = before.GetArrivalTime(), before.GetStartTime()
}

// WhyUnknown says why a restored cluster does not yet know what a host runs, or returns "".
func WhyUnknown(host *droverv1.Host) string {
	status := host.GetStatus()
	switch {
	case status.GetFence().GetPhase() == hostctl.Fenced:
		return ""
	case status.GetPhase() == hostctl.NotReady && !status.GetSurvey().GetAnswered():
		return cmp.Or(status.GetMessage(), "it is not ready")
	default:
		return hostctl.WhyUnsurveyed(status.GetSurvey())
	}
}

// Confirm takes an operator's word that the cluster knows every host.
func Confirm(t *txn.Turn, request *droverv1.ConfirmRequest) (*droverv1.ConfirmResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		if !d.State().Restoring() {
			return apierror.New(apierror.WrongPhase, "there is nothing to confirm: the cluster is at work")
		}
		if err := errors.Join(checkHostList(d, request.GetHosts()), checkAllKnown(d)); err != nil {
			return apierror.New(apierror.WrongPhase, "cannot confirm the restore: %s", strings.ReplaceAll(err.Error(), "\n", ". "))
		}
		d.EditTerm().Restoration.Confirmed = true
		d.Note(d.State().Config(), "RestoreConfirmed", "back at work, with %s", spelling.Count(len(request.GetHosts()), "host"))
		return nil
	})
	if err == nil {
		err = FinishRestore(t)
	}
	return new(droverv1.ConfirmResponse), err
}

func checkHostList(d *txn.Draft, given []string) error {
	given = slices.Sorted(slices.Values(given))
	var missing []string
	for h := range d.State().Hosts() {
		if _, listed := slices.BinarySearch(given, h.Name); !listed {
			missing = append(missing, h.Name)
		}
	}
	if unknown := slices.DeleteFunc(given, func(name string) bool { return d.State().Host(name) != nil }); len(unknown) > 0 {
		return errors.New("it has not heard from " + spelling.Some(unknown, 5) + "; start the agent, or apply the host and fence it")
	}
	if len(missing) > 0 {
		return errors.New("your list lacks " + spelling.Some(missing, 5))
	}
	return nil
}

func checkAllKnown(d *txn.Draft) error {
	var clauses []string
	for h := range d.State().Hosts() {
		if why := WhyUnknown(h.Object); why != "" {
			clauses = append(clauses, h.Name+" ("+txn.ClipTo(why, 300)+")")
		}
	}
	if len(clauses) > 0 {
		return errors.New("every host has to answer or be fenced, and it waits for " + spelling.Some(clauses, 5))
	}
	return nil
}

// FinishRestore deals with the VMs that no host has reported, once an operator has confirmed the restore.
func FinishRestore(t *txn.Turn) error {
	if !t.State().Term().GetRestoration().GetConfirmed() {
		return nil
	}
	var steps []func(*txn.Draft)
	for vm := range t.State().VMs() {
		switch status := vm.GetStatus(); {
		case status.GetHost() != "":
		case status.GetPhase() == vmctl.Unknown:
			steps = append(steps, func(d *txn.Draft) { notFound(d, txn.Edit(d, vm)) })
		case vm.GetMetadata().GetDeletionTimestamp() != nil ||
			status.GetPhase() == vmctl.Stopped && vm.GetSpec().GetPowerState() == vmctl.PowerOn:
			steps = append(steps, func(d *txn.Draft) { vmctl.Reconcile(d, txn.Edit(d, vm)) }) // it waited for a cold move
		}
	}
	return t.UntilFull(append(steps, func(d *txn.Draft) { d.EditTerm().Restoration = nil }))
}

// notFound handles a VM that no host runs after a restore. It is started again only if its last host was fenced.
// Otherwise its user may have stopped or deleted it since the snapshot.
func notFound(d *txn.Draft, vm *droverv1.VirtualMachine) {
	if last := vm.GetStatus().GetLastHost(); d.State().Host(last).Fenced() && d.State().HighlyAvailable(vm) {
		hostctl.StartAgain(d, vm, last)
	} else if vm.GetMetadata().GetDeletionTimestamp() == nil {
		vmctl.RemoveFromHost(vm, vmctl.Stopped, "it ran on "+last+" when the snapshot was taken, and no host has it now")
		vm.Spec.PowerState = vmctl.PowerOff
		d.Warn(vm, "NotFound", "%s", vm.GetStatus().GetMessage())
	}
	vmctl.Reconcile(d, vm)
}
