package migration

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/guestagent"
	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/vm"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type libvirtDown struct{ hypervisor.Hypervisor }

func (libvirtDown) Facts(context.Context) (*hypervisor.Facts, error) {
	return nil, hypervisor.ErrUnavailable
}

// withTarget runs a test on a host that has just been made the target of a migration whose source never calls.
// Such a target needs no storage, and can do without libvirt.
func withTarget(t *testing.T, test func(t *testing.T, ends *Ends, h *nodev1.Handover)) {
	synctest.Test(t, func(t *testing.T) {
		j, err := journal.Open(t.TempDir(), "h1")
		if err != nil {
			t.Fatal(err)
		}
		here := host.New(host.Config{Hypervisor: libvirtDown{}})
		guests, err := guestagent.New(guestagent.Config{Journal: j})
		if err != nil {
			t.Fatal(err)
		}
		ends := NewEnds(Config{Host: here, Workers: vm.NewWorkers(vm.Config{Guests: guests}), Journal: j, Logger: hclog.NewNullLogger()})
		h := &nodev1.Handover{
			Id: uuid.NewString(), Role: nodev1.Role_ROLE_TARGET, Vm: &nodev1.Assignment{Uid: "web"},
			JournalId: j.ID(), Timeout: durationpb.New(time.Minute),
		}
		ctx, cancel := context.WithCancel(t.Context())
		ends.Assign(ctx, &nodev1.Assignments{Handovers: []*nodev1.Handover{h}})
		test(t, ends, h)
		cancel()
		ends.Wait()
		if err := j.Close(); err != nil {
			t.Error(err)
		}
	})
}

func expectStage(t *testing.T, ends *Ends, want handover.Stage) {
	t.Helper()
	synctest.Wait()
	if statuses := ends.Statuses(); len(statuses) != 1 || statuses[0].GetStage() != want {
		t.Fatalf("the ends are %v, want one at %s", statuses, want)
	}
}

func TestATargetRefusesAtTheDeadlineAndRemembersThat(t *testing.T) {
	withTarget(t, func(t *testing.T, ends *Ends, _ *nodev1.Handover) {
		time.Sleep(59 * time.Second)
		expectStage(t, ends, handover.Fresh)
		time.Sleep(time.Second)
		expectStage(t, ends, handover.Refused)

		restarted := NewEnds(ends.config)
		if err := restarted.Recover(t.Context()); err != nil {
			t.Fatal(err)
		}
		expectStage(t, restarted, handover.Refused)
	})
}

func TestAnEndIsForgottenOnlyOnceItIsOverAndTheLeaderIsDoneWithIt(t *testing.T) {
	withTarget(t, func(t *testing.T, ends *Ends, h *nodev1.Handover) {
		expectKept := func(when string, assignments *nodev1.Assignments) {
			if forgotten := ends.Assign(t.Context(), assignments); len(forgotten) > 0 {
				t.Errorf("it is forgotten %s", when)
			}
		}
		expectKept("before it is over", new(nodev1.Assignments))
		if busy := ends.AddToInventory(new(nodev1.Inventory)); !busy["web"] {
			t.Error("a survey would list its domain")
		}
		expectKept("at an abort", &nodev1.Assignments{Handovers: []*nodev1.Handover{{Id: h.GetId(), Abort: true}}})
		expectStage(t, ends, handover.Refused)
		expectKept("while the leader lists it", &nodev1.Assignments{Handovers: []*nodev1.Handover{h}})
		expectKept("in a survey", &nodev1.Assignments{Survey: new(nodev1.SurveyOrder)})
		if forgotten := ends.Assign(t.Context(), new(nodev1.Assignments)); len(forgotten) != 1 || len(ends.Statuses()) > 0 {
			t.Errorf("in the end it forgets %v, and keeps %v", forgotten, ends.Statuses())
		}
	})
}

func TestASourceHearsOfAStopOnlyWhileTheGuestIsItsOwn(t *testing.T) {
	stop := &nodev1.Assignment{
		Uid: "web", Action: nodev1.Action_ACTION_STOP, Spec: &droverv1.VirtualMachineSpec{TerminationGracePeriodSeconds: new(uint32(7))},
	}
	for name, c := range map[string]struct {
		stage handover.Stage
		vms   []*nodev1.Assignment
		want  time.Duration
	}{
		"while it sends":               {handover.Sending, nil, time.Minute},
		"once it has asked to finish":  {handover.FinishAsked, nil, 0},
		"after the target has refused": {handover.FinishAsked, []*nodev1.Assignment{stop}, 7 * time.Second},
	} {
		e := &end{uid: "web", latest: &nodev1.Handover{StopWithin: durationpb.New(time.Minute)}, status: &nodev1.HandoverStatus{Stage: c.stage}}
		e.noteStopOrder(c.vms)
		if grace, ordered := e.stopGrace(); ordered != (c.want > 0) || ordered && grace != c.want {
			t.Errorf("%s: got %s, %t", name, grace, ordered)
		}
	}
}
