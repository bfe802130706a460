package vm

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/agent/diskwork"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	noResult  = droverv1.OperationOutcome_OPERATION_OUTCOME_UNSPECIFIED
	succeeded = droverv1.OperationOutcome_OPERATION_OUTCOME_SUCCEEDED
	failed    = droverv1.OperationOutcome_OPERATION_OUTCOME_FAILED
	unknown   = droverv1.OperationOutcome_OPERATION_OUTCOME_UNKNOWN
)

func TestEveryKindOfOperationHasAHandler(t *testing.T) {
	kinds := object.ActionKinds()
	for i := range kinds.Len() {
		if name := kinds.Get(i).Name(); (handlers[name] != nil) == diskwork.Knows(name) {
			t.Errorf("%s must either have an entry in handlers, or be work on disks", name)
		}
	}
	for name := range handlers {
		if kinds.ByName(name) == nil {
			t.Errorf("OperationAction has no field %s", name)
		}
	}
}

func webWithReboot(id string) *nodev1.Assignment {
	vm := web()
	vm.Operation = &droverv1.Operation{
		Id: id, Generation: vm.GetGeneration(), Timeout: durationpb.New(time.Minute),
		// The leader's clock is an hour behind.
		Deadline: timestamppb.New(time.Now().Add(-time.Hour)),

		Action: &droverv1.OperationAction{Kind: &droverv1.OperationAction_Reboot{Reboot: new(droverv1.RebootAction)}},
	}
	return vm
}

func (f *fixture) expect(outcome droverv1.OperationOutcome, reboots int) {
	f.Helper()
	result, got := f.seen().GetOperationResult(), 0
	f.guest.with(func() { got = f.guest.reboots })
	if result.GetOutcome() != outcome || got != reboots {
		f.Fatalf("the result is {%v} after %d reboots, want %s after %d", result, got, outcome, reboots)
	}
}

func untilCancelled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAnOperationIsCarriedOutOnceAndItsResultOutlastsTheAgent(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.assign(webWithReboot("r1"))
		f.assign(webWithReboot("r1"))
		f.expect(succeeded, 1)
		f.crashAndRestart()
		f.assign(webWithReboot("r1"))
		f.expect(succeeded, 1)
		f.assign(webWithReboot("r2"))
		f.expect(succeeded, 2)
	})
}

func TestAnOperationThatACrashInterruptsIsUnknownAndNotRepeated(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.guest.onReboot = untilCancelled
		f.assign(webWithReboot("r1"))
		f.expect(noResult, 1)
		f.crashAndRestart()
		f.assign(webWithReboot("r1"))
		f.expect(unknown, 1)
	})
}

func TestOnlyARefusalIsAFailure(t *testing.T) {
	for name, c := range map[string]struct {
		onReboot func(context.Context) error
		want     droverv1.OperationOutcome
	}{
		"libvirt refuses":   {func(context.Context) error { return errors.New("no") }, failed},
		"libvirt goes away": {func(context.Context) error { return hypervisor.ErrUnavailable }, unknown},
		"QEMU is silent":    {untilCancelled, unknown},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.guest.onReboot = c.onReboot
				f.assign(webWithReboot("r1"))
				time.Sleep(qemuTimeout)
				f.expect(c.want, 1)
			})
		})
	}
}

func TestOperationsThatAreNotBegun(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*droverv1.Operation)
		want   droverv1.OperationOutcome
	}{
		"of another generation": {func(o *droverv1.Operation) { o.Generation-- }, noResult},
		"given up":              {func(o *droverv1.Operation) { o.Result = &droverv1.OperationResult{Outcome: unknown} }, noResult},
		"of an unknown kind":    {func(o *droverv1.Operation) { o.Action = new(droverv1.OperationAction) }, failed},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				vm := webWithReboot("r1")
				c.change(vm.GetOperation())
				f.assign(vm)
				f.expect(c.want, 0)
			})
		})
	}
}

func TestAnOperationWaitsForAHandOverAndForALeader(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.workers.BeginHandover(webUID)()
		f.assign(webWithReboot("r1"))
		f.expect(noResult, 0)
		f.workers.LeaderLost()
		f.workers.EndHandover(webUID)
		f.expect(noResult, 0)
		f.assign(webWithReboot("r1"))
		f.expect(succeeded, 1)
	})
}

func TestAHandlerThatIsStillAtWorkHoldsBackMovesAndTheEndOfTheGuest(t *testing.T) {
	withFixture(t, func(f *fixture) {
		letGo := make(chan struct{})
		f.guest.onReboot = func(ctx context.Context) error {
			<-letGo
			return ctx.Err()
		}
		f.assign(webWithReboot("r1"))
		if f.workers.CheckCanLeave(webUID) == nil {
			f.Error("a migration could begin")
		}

		stop := webWithReboot("r1")
		stop.Action, stop.Spec.TerminationGracePeriodSeconds = nodev1.Action_ACTION_STOP, new(uint32(0))
		f.assign(stop)
		if _, err := f.guest.State(f.ctx, webUID); err == nil || hasEnded(f.seen()) {
			f.Errorf("the domain gives %v, and is reported as %v", err, f.seen())
		}

		close(letGo)
		f.expect(unknown, 1) // the stop has cancelled it
		if f.seen().GetState() != domainStopped || f.workers.CheckCanLeave(webUID) != nil {
			f.Errorf("once the handler has returned, the report is %v", f.seen())
		}
	})
}

func TestAGuestThatIsOwedAThawLeavesOnlyOnceTheLeaderKnows(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.check(f.journal.RecordFrozen(webUID))
		f.crashAndRestart()
		f.assign(web())
		if f.workers.CheckCanLeave(webUID) == nil {
			f.Error("a migration could begin, whose target would not thaw the guest")
		}
		known := web()
		known.Frozen = true
		f.assign(known)
		f.check(f.workers.CheckCanLeave(webUID))
	})
}

func TestAHotPlugHasFailedOnlyIfTheGuestGotNoneOfIt(t *testing.T) {
	for spare, want := range map[uint32]droverv1.OperationOutcome{0: failed, 1: unknown} {
		withFixture(t, func(f *fixture) {
			f.guest.spareVCPUs = spare
			vm := webWithReboot("p1")
			vm.Plugged = &droverv1.VirtualMachineSpec{Vcpus: 3, Memory: vm.GetSpec().GetMemory()}
			vm.Operation.Action.Kind = &droverv1.OperationAction_HotPlug{
				HotPlug: &droverv1.HotPlugAction{Change: &droverv1.HotPlugAction_Vcpus{Vcpus: 3}},
			}
			f.assign(vm)
			f.expect(want, 0)
			if said := f.seen().GetOperationResult().GetMessage(); !strings.Contains(said, "QEMU refuses a vCPU") {
				f.Errorf("the result says %q", said)
			}
		})
	}
}
