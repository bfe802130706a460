package control_test

import (
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// threeHosts has web running on a.
func threeHosts(t *testing.T) *cluster {
	c := newCluster(t)
	for _, name := range []string{"a", "b", "c"} {
		c.join(name, "Haswell", "8Gi")
	}
	c.run("web", "6Gi", "", "a")
	return c
}

func TestAMigratingVMCountsOnBothHostsUntilEachIsDone(t *testing.T) {
	c := threeHosts(t)
	m := c.begin("web", "b")
	c.reserved("6Gi 6Gi 0")
	c.reaches(m, "b", nodev1.Stage_STAGE_MAY_HAVE_RUN, "")
	c.is("web", "Running on b")
	c.reserved("6Gi 6Gi 0")
	c.reaches(m, "b", nodev1.Stage_STAGE_ARRIVED, "")
	c.stands(m, "Migrating", "")
	c.reaches(m, "a", nodev1.Stage_STAGE_RELEASED, "")
	c.stands(m, "Succeeded", "")
	c.reserved("0 6Gi 0")
}

func TestRoomOnItsWayInIsTakenAndACancelledMoveFreesIt(t *testing.T) {
	c := threeHosts(t)
	c.run("db", "6Gi", "", "c")
	m := c.begin("web", "b")
	_, err := c.migrate("db", "b")
	c.refused(err, apierror.NoFeasibleHost, "it has 2Gi of memory free and the VM needs 6Gi")

	_, err = call(c, migration.Cancel, &droverv1.CancelRequest{Migration: m.GetMetadata().GetName()})
	c.ok(err)
	if !control.Assignments(c.state, "b").GetHandovers()[0].GetAbort() {
		t.Fatal("the target is not told")
	}
	c.reaches(m, "b", nodev1.Stage_STAGE_REFUSED, "")
	c.begin("db", "b")
	c.reaches(m, "a", nodev1.Stage_STAGE_KEPT, "")
	c.stands(m, "Cancelled", "")
}

func TestTwoDecisionsInOneEntryCannotShareRoom(t *testing.T) {
	c := threeHosts(t)
	c.run("db", "6Gi", "", "c")
	c.refused(c.turn(func(turn *txn.Turn) error {
		_, err := migration.Migrate(turn, &droverv1.MigrateRequest{Vm: "web"})
		c.ok(err)
		_, err = migration.Migrate(turn, &droverv1.MigrateRequest{Vm: "db"})
		return err
	}), apierror.NoFeasibleHost, "memory free")
}

func TestAPlanMadeOnAnOldStateIsRefusedWhenItIsApplied(t *testing.T) {
	c := threeHosts(t)
	c.run("db", "6Gi", "", "c")
	stale := func(name string) func() error {
		turn := txn.NewTurn(c.state, scheduler.Of(c.state), c.now, [32]byte{})
		_, err := migration.Migrate(turn, &droverv1.MigrateRequest{Vm: name, Target: "b"})
		c.ok(err)
		return func() error { _, err := c.state.Clone().Apply(turn.Entry().GetCommands()[0], nil); return err }
	}
	web, db := stale("web"), stale("db")
	c.begin("web", "b")
	c.refused(web(), apierror.Conflict, "VM web has changed")
	c.refused(db(), apierror.NoFeasibleHost, "host b has no room")
}

func TestBadRequestsChangeNothing(t *testing.T) {
	c := threeHosts(t)
	c.ok(c.apply(vm("off", "1Gi", "powerState: Stopped")))
	c.run("busy", "1Gi", "", "a")
	c.begin("busy", "b")
	before := len(c.log)
	for _, test := range []struct {
		request *droverv1.MigrateRequest
		reason  droverv1.ErrorReason
		phrase  string
	}{
		{&droverv1.MigrateRequest{Vm: "nobody"}, apierror.NotFound, `VM "nobody" not found`},
		{&droverv1.MigrateRequest{Vm: "web", Target: "d"}, apierror.NotFound, `host "d" not found`},
		{&droverv1.MigrateRequest{Vm: "web", Target: "a"}, apierror.NoFeasibleHost, "already there"},
		{&droverv1.MigrateRequest{Vm: "web", Settings: &droverv1.MigrationSettings{Bandwidth: "10"}}, apierror.Invalid, "between 1Mi and 1Ti"},
		{&droverv1.MigrateRequest{Vm: "off"}, apierror.WrongPhase, "it is Stopped"},
		{&droverv1.MigrateRequest{Vm: "busy"}, apierror.AlreadyMigrating, "already migrating to b"},
	} {
		_, err := call(c, migration.Migrate, test.request)
		c.refused(err, test.reason, test.phrase)
	}
	_, err := call(c, migration.Migrate, &droverv1.MigrateRequest{Vm: "web", DryRun: true})
	c.ok(err)
	if len(c.log) != before {
		t.Error("something was written")
	}
}

func TestARetryBeginsNoSecondMigration(t *testing.T) {
	c := threeHosts(t)
	request := &droverv1.MigrateRequest{Vm: "web", RequestId: "r1"}
	first, err := call(c, migration.Migrate, request)
	c.ok(err)
	c.reaches(first.GetMigration(), "b", nodev1.Stage_STAGE_ARRIVED, "")
	c.reaches(first.GetMigration(), "a", nodev1.Stage_STAGE_RELEASED, "")
	again, err := call(c, migration.Migrate, request)
	c.ok(err)
	if again.GetMigration().GetMetadata().GetUid() != first.GetMigration().GetMetadata().GetUid() {
		t.Errorf("the retry gave %v", again)
	}
	_, err = call(c, vmctl.Stop, &droverv1.StopRequest{Vm: "web", RequestId: "r1"})
	c.refused(err, apierror.RequestIDReused, "a different request")
}

func TestAFailedTargetIsShownAndTheNextTryGoesElsewhere(t *testing.T) {
	c := threeHosts(t)
	m := c.begin("web", "")
	c.reaches(m, "b", nodev1.Stage_STAGE_REFUSED, "error while loading state for instance 0x0 of device 'virtio-net'")
	c.reaches(m, "a", nodev1.Stage_STAGE_KEPT, "")
	c.stands(m, "Failed", "on b: error while loading state")
	c.is("web", "Running on a")
	if target := c.begin("web", "").GetStatus().GetTarget(); target != "c" {
		t.Errorf("the next try goes to %s", target)
	}
}

func TestASourceThatDiesAfterTheSwitchOverIsOnlyAWarning(t *testing.T) {
	c := threeHosts(t)
	m := c.begin("web", "b")
	c.silence("a")
	c.reaches(m, "b", nodev1.Stage_STAGE_ARRIVED, "")
	c.pass(time.Minute)
	c.stands(m, "Succeeded", "a has yet to remove its stale copy")
	c.is("web", "Running on b")
	c.reserved("6Gi 6Gi 0")

	c.report("a", new(nodev1.Report))
	told := control.Assignments(c.state, "a")
	if len(told.GetVms()) != 0 || told.GetHandovers()[0].GetVerdict() != droverv1.Verdict_VERDICT_MOVED {
		t.Errorf("a is told %v", told)
	}
	_, err := c.migrate("web", "a")
	c.refused(err, apierror.NoFeasibleHost, "is not over")
	c.reaches(m, "a", nodev1.Stage_STAGE_RELEASED, "")
	c.move("web", "a")
}

func TestSilenceLeavesAMigrationUnresolvedWithBothReservations(t *testing.T) {
	c := threeHosts(t)
	m := c.begin("web", "b")
	c.silence("a")
	c.silence("b")
	c.pass(24 * time.Hour)
	c.stands(m, "Unresolved", "neither a nor b is ready")
	c.is("web", "Unknown on a")
	c.reserved("6Gi 6Gi 0")
	c.reaches(m, "b", nodev1.Stage_STAGE_ARRIVED, "")
	c.is("web", "Running on b")
}

func TestGoneFromTheSourceIsNotGone(t *testing.T) {
	c := threeHosts(t)
	before := c.state.VM("web")
	gone := &nodev1.Observation{Uid: before.GetMetadata().GetUid(), Generation: before.GetStatus().GetHostGeneration(), State: domainFailed}
	m := c.begin("web", "b")
	c.report("a", &nodev1.Report{Vms: []*nodev1.Observation{gone}})
	c.is("web", "Running on a")
	c.reaches(m, "b", nodev1.Stage_STAGE_ARRIVED, "")
	c.reaches(m, "a", nodev1.Stage_STAGE_RELEASED, "")
	c.move("web", "a")
	c.report("a", &nodev1.Report{Vms: []*nodev1.Observation{gone}})
	c.is("web", "Running on a")
}

func TestAMigrationIsGivenUpAtItsDeadline(t *testing.T) {
	c := threeHosts(t)
	m := c.begin("web", "b")
	for _, aborted := range []bool{false, true} {
		c.pass(100 * time.Second)
		if control.Assignments(c.state, "a").GetHandovers()[0].GetAbort() != aborted {
			t.Fatalf("at %s, abort is not %t", c.now, aborted)
		}
	}
	c.reaches(m, "a", nodev1.Stage_STAGE_KEPT, "")
	c.reaches(m, "b", nodev1.Stage_STAGE_REFUSED, "")
	c.stands(m, "Failed", "deadline")
}

func TestADeletedVMIsStoppedWhereItsMigrationLeavesIt(t *testing.T) {
	c := threeHosts(t)
	m := c.begin("web", "b")
	_, err := call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindVM, Name: "web"})
	c.ok(err)
	c.is("web", "Running on a")
	c.reaches(m, "b", nodev1.Stage_STAGE_ARRIVED, "")
	c.reaches(m, "a", nodev1.Stage_STAGE_RELEASED, "")
	c.is("web", "Stopping on b")
	c.sees("web", domainStopped)
	if c.state.VM("web") != nil {
		t.Error("it is still there")
	}
	c.reserved("0 0 0")
}

func TestAGuestThatCannotBeResumedOnTheTargetIsAFailure(t *testing.T) {
	c := threeHosts(t)
	m := c.begin("web", "b")
	c.reaches(m, "a", nodev1.Stage_STAGE_RELEASED, "")
	c.reaches(m, "b", nodev1.Stage_STAGE_ARRIVED, "the guest cannot be resumed: no lock")
	c.stands(m, "Failed", "no lock; it is paused there")
	c.reserved("0 6Gi 0")
}

func TestATargetThatIsGoneForGoodCanBeDeleted(t *testing.T) {
	c := threeHosts(t)
	m := c.begin("web", "b")
	c.silence("b")
	deletion := &droverv1.DeleteRequest{Kind: state.KindHost, Name: "b"}
	_, err := call(c, control.Delete, deletion)
	c.refused(err, apierror.InUse, "it has migration")
	c.reaches(m, "a", nodev1.Stage_STAGE_KEPT, "")
	c.pass(time.Minute)
	_, err = call(c, control.Delete, deletion)
	c.ok(err)
	if len(control.Assignments(c.state, "a").GetHandovers()) != 0 {
		t.Error("the source still has the hand-over")
	}
}
