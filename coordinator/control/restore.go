package control

import (
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// revisionGap keeps the versions that clients hold from the lost history from being given out again.
const revisionGap = 1_000_000_000

// Restore returns the state that is to replace current. It keeps what users wanted, and forgets what
// the cluster was doing and where VMs ran, as any of that may have changed since.
func Restore(from backup.File, current *state.State, user string, now time.Time, seed [32]byte) (*state.State, error) {
	if level := from.State.Term().GetLevel(); version.Level(level) > current.Level() {
		return nil, apierror.New(apierror.WrongPhase, "cannot restore the file: it has feature level %d, and this cluster has %d; upgrade every coordinator, and have all of them running", level, current.Level())
	}
	t := newTurn(from.State, nil, now, seed)
	t.rehearsing, t.user.Name = true, user
	t.state.SkipTo(max(from.State.Revision(), current.Revision()) + revisionGap)
	steps := []func(*draft){func(d *draft) {
		d.term = &storev1.Term{
			Leader: current.Term().GetLeader(), ApiAddress: current.Term().GetApiAddress(), StartTime: d.timestamp(), Level: uint32(current.Level()),
			Epoch:       d.epochAbove(max(current.Term().GetEpoch(), from.State.Term().GetEpoch())),
			Restoration: &droverv1.Restoration{SnapshotTime: timestamppb.New(from.Time), Time: d.timestamp()},
		}
		d.warn(d.state.Config(), "Restored", "restored to how it was at %s", from.Time.UTC().Format(time.RFC3339))
		d.auditLine("Restore", 0, "", "the snapshot of "+from.Time.UTC().Format(time.RFC3339))
		// Who has been revoked since stays so.
		for p := range current.Principals() {
			kept := d.principal(p.GetRole(), p.GetName())
			if revoked := kept.GetRevocationTime(); !revoked.AsTime().After(p.GetRevocationTime().AsTime()) {
				proto.Reset(kept)
				proto.Merge(kept, p)
			}
		}
	}}
	for job := range from.State.ActiveJobs() {
		steps = append(steps, func(d *draft) { d.remove(copyOf(d, job)) })
	}
	for m := range state.All[*droverv1.Migration](from.State) {
		if !object.Ended(m) || m.GetStatus().GetSourceOpen() || m.GetStatus().GetTargetOpen() {
			steps = append(steps, func(d *draft) { d.remove(copyOf(d, m)) })
		}
	}
	for vm := range from.State.VMs() {
		steps = append(steps, func(d *draft) { forgetWhereabouts(copyOf(d, vm)) })
	}
	// A host that has joined since is known to be there, and has to answer too.
	for h := range current.Hosts() {
		if from.State.Host(h.Name) == nil {
			steps = append(steps, func(d *draft) { d.doubt(d.hostOrNew(h.Name)) })
		}
	}
	for h := range from.State.Hosts() {
		steps = append(steps, func(d *draft) { d.doubt(copyOf(d, h.Object)) })
	}
	for _, step := range steps {
		if err := t.decide(func(d *draft) error { step(d); return nil }); err != nil {
			return nil, err
		}
	}
	return t.state, nil
}

func (d *draft) doubt(host *droverv1.Host) {
	status := host.GetStatus()
	status.Phase, status.Message = hostNotReady, "its agent has not connected since the restore"
	status.SilentSince, status.Fence, status.Survey = d.timestamp(), nil, new(droverv1.Survey)
	status.BootId = "" // it may have booted since, so a fence is for whichever boot it is in
}

// forgetWhereabouts keeps the arrival time, by which a later boot is told from the one that the snapshot knew.
func forgetWhereabouts(vm *droverv1.VirtualMachine) {
	before := vm.GetStatus()
	if before.Migration, before.Disposal, before.NominatedHost, before.Eviction = "", 0, "", nil; before.GetHost() == "" {
		before.RunningSpec, before.RollCall = nil, 0
		return
	}
	unhost(vm, unknown, "the cluster has been restored, and no host has said that it runs this VM")
	vm.Status.ArrivalTime, vm.Status.StartTime = before.GetArrivalTime(), before.GetStartTime()
}

// checkAtWork keeps calls from changing anything but hosts while the cluster is being restored.
func (t *Turn) checkAtWork(command *storev1.Command) error {
	if t.state.Restoring() && slices.ContainsFunc(command.GetWrites(), func(w *storev1.Write) bool { return w.GetKind() != state.KindHost }) {
		return apierror.New(apierror.WrongPhase, "the cluster has been restored, and changes nothing but hosts until drover snapshot confirm")
	}
	return nil
}

// Outstanding says what keeps a host from counting as known after a restore, or returns "".
func Outstanding(host *droverv1.Host) string {
	status := host.GetStatus()
	switch {
	case status.GetFence().GetPhase() == fenced:
		return ""
	case status.GetSurvey() == nil:
		return status.GetMessage() // it has been applied since, and its agent has not connected
	case !status.GetSurvey().GetAnswered() && status.GetPhase() == hostNotReady:
		return status.GetMessage()
	default:
		return unvouched(status.GetSurvey())
	}
}

// Confirm takes an operator's word that the cluster knows every host.
func (t *Turn) Confirm(request *droverv1.ConfirmRequest) (*droverv1.ConfirmResponse, error) {
	_, err := t.serve(request, func(d *draft) error {
		if !d.state.Restoring() {
			return apierror.New(apierror.WrongPhase, "there is nothing to confirm: the cluster is at work")
		}
		if err := errors.Join(d.checkHostList(request.GetHosts()), d.checkAllKnown()); err != nil {
			return apierror.New(apierror.WrongPhase, "cannot confirm the restore: %s", strings.ReplaceAll(err.Error(), "\n", ". "))
		}
		d.openTerm().Restoration.Confirmed = true
		d.note(d.state.Config(), "RestoreConfirmed", "back at work, with %s", spelling.Count(len(request.GetHosts()), "host"))
		return nil
	})
	if err == nil {
		err = t.finishRestore()
	}
	return new(droverv1.ConfirmResponse), err
}

func (d *draft) checkHostList(given []string) error {
	given = slices.Sorted(slices.Values(given))
	var missing []string
	for h := range d.state.Hosts() {
		if _, listed := slices.BinarySearch(given, h.Name); !listed {
			missing = append(missing, h.Name)
		}
	}
	if strangers := slices.DeleteFunc(given, func(name string) bool { return d.state.Host(name) != nil }); len(strangers) > 0 {
		return errors.New("it has not heard from " + spelling.Some(strangers, 5) + "; start the agent, or apply the host and fence it")
	}
	if len(missing) > 0 {
		return errors.New("your list lacks " + spelling.Some(missing, 5))
	}
	return nil
}

func (d *draft) checkAllKnown() error {
	var clauses []string
	for h := range d.state.Hosts() {
		if why := Outstanding(h.Object); why != "" {
			clauses = append(clauses, h.Name+" ("+clipTo(why, 300)+")")
		}
	}
	if len(clauses) > 0 {
		return errors.New("every host has to answer or be fenced, and it waits for " + spelling.Some(clauses, 5))
	}
	return nil
}

// finishRestore settles, after the confirmation, the VMs that no host has.
func (t *Turn) finishRestore() error {
	if !t.state.Term().GetRestoration().GetConfirmed() {
		return nil
	}
	var steps []func(*draft)
	for vm := range t.state.VMs() {
		switch status := vm.GetStatus(); {
		case status.GetHost() != "":
		case status.GetPhase() == unknown:
			steps = append(steps, func(d *draft) { d.notFound(copyOf(d, vm)) })
		case vm.GetMetadata().GetDeletionTimestamp() != nil || status.GetPhase() == stopped && vm.GetSpec().GetPowerState() == powerOn:
			steps = append(steps, func(d *draft) { d.steer(copyOf(d, vm)) }) // it waited for a cold move
		}
	}
	return t.untilFull(append(steps, func(d *draft) { d.openTerm().Restoration = nil }))
}

// notFound does not start a VM that a live host has let go of, as its user may have stopped or deleted it.
func (d *draft) notFound(vm *droverv1.VirtualMachine) {
	if last := vm.GetStatus().GetLastHost(); d.state.Host(last).Fenced() && d.state.HighlyAvailable(vm) {
		d.startAgain(vm, last)
	} else if vm.GetMetadata().GetDeletionTimestamp() == nil {
		unhost(vm, stopped, "it ran on "+last+" when the snapshot was taken, and no host has it now")
		vm.Spec.PowerState = powerOff
		d.warn(vm, "NotFound", "%s", vm.GetStatus().GetMessage())
	}
	d.steer(vm)
}
