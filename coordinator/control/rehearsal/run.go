package rehearsal

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// canaryTime is what a rehearsal is allowed beside starting its three QEMUs, each of which may take as long as a target's preparation.
const canaryTime = 2 * time.Minute

// TimeAllowed returns how long a rehearsal may run.
func TimeAllowed(s *state.State) time.Duration {
	return canaryTime + 3*s.EvictionPolicy(nil).GetMigrationTargetInitializationTimeout().AsDuration()
}

// Tick gives up the rehearsals that can no longer end well, forgets what no longer holds, and begins the next.
func Tick(t *txn.Turn) error {
	var steps []func(*txn.Draft)
	for r := range state.All[*droverv1.Rehearsal](t.State()) {
		if object.RehearsalEnded(r) && hasLapsed(t, r) {
			steps = append(steps, func(d *txn.Draft) { d.Remove(txn.Edit(d, r)) })
		} else if why := whyPointless(t, r); why != "" {
			steps = append(steps, func(d *txn.Draft) { end(d, txn.Edit(d, r), inconclusive, why) })
		}
	}
	if err := t.UntilFull(steps); err != nil {
		return err
	}
	return BeginPending(t)
}

// whyPointless says why a rehearsal that has not ended cannot give a verdict any more, or returns "".
func whyPointless(t *txn.Turn, r *droverv1.Rehearsal) string {
	if object.RehearsalEnded(r) {
		return ""
	}
	spec, status := r.GetSpec(), r.GetStatus()
	for _, name := range []string{spec.GetSource(), spec.GetTarget()} {
		if !canRehearse(t.State().Host(name)) {
			return name + " is not ready"
		}
	}
	switch {
	case !hasSameStacks(t.State(), r):
		return "the stack of one of its hosts has changed"
	case status.GetPhase() == running && t.Now().After(status.GetDeadline().AsTime()):
		return "it did not end by its deadline"
	case GuestOf(t.State(), r) == nil:
		return spec.GetVm() + " no longer runs on " + spec.GetSource()
	default:
		return ""
	}
}

// GuestOf returns a rehearsal's VM if that still runs as it did when the rehearsal was asked for, and otherwise nil.
func GuestOf(s *state.State, r *droverv1.Rehearsal) *droverv1.VirtualMachine {
	vm := s.VMWithUID(r.GetStatus().GetVmUid())
	if vm.GetStatus().GetHostGeneration() != r.GetStatus().GetHostGeneration() || vmctl.KnownPhase(vm) != vmctl.Running {
		return nil
	}
	return vm
}

func hasSameStacks(s *state.State, r *droverv1.Rehearsal) bool {
	has := func(host string, stack *droverv1.Stack) bool {
		return s.Host(host) != nil && string(s.Host(host).StackID) == stack.GetId()
	}
	return has(r.GetSpec().GetSource(), r.GetStatus().GetSourceStack()) && has(r.GetSpec().GetTarget(), r.GetStatus().GetTargetStack())
}

// BeginPending begins the rehearsals whose hosts have no other, up to the cluster's limit on migrations. Those of single moves
// come first, as someone is waiting for each.
func BeginPending(t *txn.Turn) error {
	var ofMoves, ofFleet []*droverv1.Rehearsal
	for r := range state.All[*droverv1.Rehearsal](t.State()) {
		if r.GetStatus().GetPhase() == pending && r.GetSpec().GetCanaryOnly() {
			ofFleet = append(ofFleet, r)
		} else if r.GetStatus().GetPhase() == pending {
			ofMoves = append(ofMoves, r)
		}
	}
	busy, room := map[string]bool{}, t.State().MigrationLimits().GetPerCluster()
	occupy := func(r *droverv1.Rehearsal) {
		busy[r.GetSpec().GetSource()], busy[r.GetSpec().GetTarget()] = true, true
		room--
	}
	for r := range t.State().RunningRehearsals() {
		occupy(r)
	}
	var steps []func(*txn.Draft)
	for _, r := range slices.Concat(ofMoves, ofFleet) {
		if room > 0 && !busy[r.GetSpec().GetSource()] && !busy[r.GetSpec().GetTarget()] {
			occupy(r)
			steps = append(steps, func(d *txn.Draft) { begin(d, txn.Edit(d, r)) })
		}
	}
	return t.UntilFull(steps)
}

func begin(d *txn.Draft, r *droverv1.Rehearsal) {
	if why := whyPointless(d.Turn, r); why != "" {
		end(d, r, inconclusive, why)
		return
	}
	if spec, vm := r.GetSpec(), GuestOf(d.State(), r); !spec.GetCanaryOnly() {
		if err := migration.CheckMovable(d, vm); err != nil || d.State().Unsettled(spec.GetVm(), spec.GetTarget()) != nil {
			end(d, r, inconclusive, spec.GetVm()+" has become busy with a migration or an operation")
			return
		}
		vmctl.SetCondition(d, txn.Edit(d, vm), vmctl.Rehearsing, "its move to "+spec.GetTarget()+" is being rehearsed; wait for that")
	}
	r.Status.Phase, r.Status.Deadline = running, timestamppb.New(d.Now().Add(TimeAllowed(d.State())))
}

// Observe records the results that a host has reported, and begins the rehearsals that have waited for them.
func Observe(t *txn.Turn, host string, results []*nodev1.RehearsalResult) (unfinished bool, err error) {
	var steps []func(*txn.Draft)
	for _, result := range results {
		for r := range t.State().RunningRehearsals() {
			if r.GetMetadata().GetUid() == result.GetId() && r.GetSpec().GetSource() == host {
				steps = append(steps, func(d *txn.Draft) { takeResult(d, txn.Edit(d, r), result) })
			}
		}
	}
	unfinished, err = t.EachStep(steps)
	if len(steps) == 0 || err != nil {
		return unfinished, err
	}
	return unfinished, BeginPending(t)
}

func takeResult(d *txn.Draft, r *droverv1.Rehearsal, result *nodev1.RehearsalResult) {
	spec := r.GetSpec()
	switch why := whyPointless(d.Turn, r); {
	case why != "" || result.GetPhase() != passed && result.GetPhase() != failed:
		end(d, r, inconclusive, cmp.Or(why, result.GetMessage()))
	case result.GetPhase() == failed:
		r.Status.Fault = result.GetFault()
		end(d, r, failed, result.GetMessage())
	case spec.GetCanaryOnly():
		r.Status.Canary = result.GetCanary()
		end(d, r, passed, "a canary with its hardware moved to "+spec.GetTarget()+" and ran there")
	default:
		r.Status.Canary = result.GetCanary()
		end(d, r, passed, spec.GetTarget()+" prepared for the guest, and a canary with its hardware moved there and ran")
	}
}

// maxMessage leaves room for libvirt's errors, which quote QEMU's.
const maxMessage = 1000

func end(d *txn.Draft, r *droverv1.Rehearsal, phase droverv1.RehearsalPhase, message string) {
	spec, status := r.GetSpec(), r.GetStatus()
	releaseVM(d, r)
	status.Phase, status.Message, status.EndTime = phase, txn.ClipTo(message, maxMessage), d.Timestamp()
	if phase == failed {
		d.Warn(r, "RehearsalFailed", "the move of %s from %s to %s would fail: %s", spec.GetVm(), spec.GetSource(), spec.GetTarget(), message)
	}
	if state.HasVerdict(r) {
		forgetOutdated(d, r)
	}
}

// releaseVM lets the VM of a rehearsal that is ending take moves and operations again.
func releaseVM(d *txn.Draft, r *droverv1.Rehearsal) {
	if vm := d.State().VMWithUID(r.GetStatus().GetVmUid()); vm != nil && r.GetStatus().GetPhase() == running && !r.GetSpec().GetCanaryOnly() {
		if vm.GetStatus().GetHostGeneration() == r.GetStatus().GetHostGeneration() {
			vmctl.SetCondition(d, txn.Edit(d, vm), vmctl.Rehearsing, "")
		}
	}
}

// Delete forgets a rehearsal's verdict, or calls it off if it has not ended.
func Delete(d *txn.Draft, r *droverv1.Rehearsal) {
	releaseVM(d, r)
	d.Remove(txn.Edit(d, r))
}
