package control_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var (
	rebootAction = &droverv1.OperationAction{Kind: &droverv1.OperationAction_Reboot{Reboot: new(droverv1.RebootAction)}}
	pauseAction  = &droverv1.OperationAction{Kind: &droverv1.OperationAction_Pause{Pause: new(droverv1.PauseAction)}}
)

const (
	noOutcomeYet   = droverv1.OperationOutcome_OPERATION_OUTCOME_UNSPECIFIED
	outcomeSuccess = droverv1.OperationOutcome_OPERATION_OUTCOME_SUCCEEDED
	outcomeFailure = droverv1.OperationOutcome_OPERATION_OUTCOME_FAILED
	outcomeUnknown = droverv1.OperationOutcome_OPERATION_OUTCOME_UNKNOWN
)

// ask asks for an operation on the VM web.
func (c *cluster) ask(action *droverv1.OperationAction, id string) error {
	return c.turn(func(t *txn.Turn) error {
		_, err := vmctl.Operate(t, &droverv1.OperateRequest{Vm: "web", RequestId: id, Action: action}, action)
		return err
	})
}

// reportsResult has the host of web report a result, and the guest's conditions after it.
func (c *cluster) reportsResult(id string, outcome droverv1.OperationOutcome, conditions ...droverv1.ConditionType) {
	seen := &nodev1.Observation{OperationResult: &droverv1.OperationResult{Id: id, Outcome: outcome}}
	for _, conditionType := range conditions {
		seen.Conditions = append(seen.Conditions, &droverv1.Condition{Type: conditionType, Message: "so says its host"})
	}
	c.observes("web", seen)
}

func (c *cluster) outcomeIs(id string, want droverv1.OperationOutcome) {
	c.Helper()
	if got := vmctl.ResultOf(c.state.VM("web"), id).GetOutcome(); got != want {
		c.Fatalf("the outcome of %s is %s, want %s", id, got, want)
	}
}

func withWeb(t *testing.T) *cluster {
	c := ranked(t, "8Gi", "8Gi")
	c.run("web", "1Gi", "", "a")
	return c
}

func TestARebootHappensOnceAndOutlastsAMigration(t *testing.T) {
	c := withWeb(t)
	c.ok(c.ask(rebootAction, "r1"))
	_, err := c.migrate("web", "b")
	c.refused(err, apierror.WrongPhase, "has yet to answer a request to reboot it")

	c.reportsResult("r1", outcomeSuccess)
	c.ok(c.ask(rebootAction, "r1"))
	c.outcomeIs("r1", outcomeSuccess) // the retry has not asked again
	c.move("web", "b")
	c.sees("web", domainStopped)
	c.is("web", "Starting on a")
	c.outcomeIs("r1", outcomeSuccess)

	c.sees("web", domainRunning)
	c.ok(c.ask(rebootAction, "r2"))
	c.observes("web", &nodev1.Observation{OperationResult: &droverv1.OperationResult{Id: "r2", Outcome: outcomeSuccess}, Rebooted: "r2"})
	c.sees("web", domainStopped)
	c.is("web", "Stopped")
}

func TestAnOperationThatNoHostAnswersIsUnknownUntilTheHostDoes(t *testing.T) {
	c := withWeb(t)
	c.ok(c.ask(pauseAction, "p"))
	c.pass(59 * time.Second)
	c.outcomeIs("p", noOutcomeYet)
	c.pass(2 * time.Second)
	c.outcomeIs("p", outcomeUnknown)
	c.told("a has not answered, so it may or may not have been done")

	c.reportsResult("p", outcomeSuccess, vmctl.Paused)
	c.outcomeIs("p", outcomeSuccess)
	if !c.state.VM("web").GetStatus().GetPauseOrdered() {
		t.Error("the pause is not taken for Drover's own")
	}
}

func TestAVMCanMoveOnceItsOperationHasExpired(t *testing.T) {
	c := withWeb(t)
	c.ok(c.ask(pauseAction, ""))
	c.pass(61 * time.Second)
	c.move("web", "b")
}

func TestAVMHasOneOperationAtATimeAndNoneWhileItMigrates(t *testing.T) {
	c := withWeb(t)
	c.refused(c.ask(new(droverv1.OperationAction), ""), apierror.Invalid, "no action")
	c.ok(c.ask(rebootAction, "r"))
	c.refused(c.ask(pauseAction, ""), apierror.WrongPhase, "has yet to answer a request to reboot it")
	c.reportsResult("another", outcomeSuccess)
	c.outcomeIs("r", noOutcomeYet)

	c.reportsResult("r", outcomeFailure)
	c.has("web", "")
	_, err := c.migrate("web", "b")
	c.ok(err)
	c.refused(c.ask(pauseAction, ""), apierror.WrongPhase, "it is migrating")
}

func TestEveryVerdictOnAMoveKnowsOfAnOperation(t *testing.T) {
	c := withWeb(t)
	c.ok(c.ask(rebootAction, "r"))
	verdict := scheduler.Of(c.state).Explain(c.state.VM("web"))
	if len(verdict.GetFeasible()) > 0 || !strings.Contains(fmt.Sprint(verdict.GetRejected()), "a request to reboot it") {
		t.Errorf("the verdict is %v", verdict)
	}

	// A drain neither moves nor stops the VM, and goes on when the operation has ended.
	c.drain(nil, "a")
	c.drainIs("Running", "a request to reboot it")
	c.is("web", "Running on a")
	c.doing("")
	c.reportsResult("r", outcomeSuccess)
	c.pass(time.Second)
	c.doing("web>b")
}

func TestResultsOutlastLaterOperationsAndTheGuest(t *testing.T) {
	c := withWeb(t)
	for i := range 6 {
		c.ok(c.ask(rebootAction, fmt.Sprint("r", i)))
		c.reportsResult(fmt.Sprint("r", i), outcomeFailure)
	}
	c.outcomeIs("r0", outcomeUnknown)
	c.outcomeIs("r1", outcomeFailure)

	c.ok(c.ask(pauseAction, "p"))
	c.sees("web", domainFailed)
	c.outcomeIs("p", outcomeUnknown)
	c.outcomeIs("r5", outcomeFailure)
}

func TestAPauseStaysDroversOwnUntilTheGuestRuns(t *testing.T) {
	c := withWeb(t)
	ordered := func() bool { return control.Assignments(c.state, "a").GetVms()[0].GetPauseOrdered() }
	c.ok(c.ask(pauseAction, "p"))
	c.reportsResult("p", outcomeSuccess, vmctl.Paused)
	c.ok(c.ask(rebootAction, "r"))
	c.reportsResult("r", outcomeFailure, vmctl.Paused)
	if !ordered() {
		t.Error("a later operation has made the pause someone else's")
	}
	c.sees("web", domainRunning)
	c.finds("web", isPaused)
	if ordered() {
		t.Error("a later pause through virsh is taken for Drover's")
	}
}

func TestAPauseOfAPausedGuestStaysWhoseItWas(t *testing.T) {
	for _, byDrover := range []bool{true, false} {
		c := withWeb(t)
		if byDrover {
			c.ok(c.ask(pauseAction, "first"))
			c.reportsResult("first", outcomeSuccess, vmctl.Paused)
		} else {
			c.finds("web", isPaused)
		}
		c.ok(c.ask(pauseAction, "again"))
		asked := c.state.VM("web").GetStatus().GetPauseOrdered()
		c.reportsResult("again", outcomeSuccess, vmctl.Paused)
		if answered := c.state.VM("web").GetStatus().GetPauseOrdered(); asked != byDrover || answered != byDrover {
			t.Errorf("paused by Drover: %t; taken for its own when asked: %t, and when answered: %t", byDrover, asked, answered)
		}
	}
}

func TestAPauseAfterAResumeIsSomeoneElses(t *testing.T) {
	resume := &droverv1.OperationAction{Kind: &droverv1.OperationAction_Resume{Resume: new(droverv1.ResumeAction)}}
	for _, byDrover := range []bool{true, false} {
		c, last := withWeb(t), "pause"
		c.ok(c.ask(pauseAction, last))
		c.reportsResult(last, outcomeSuccess, vmctl.Paused, vmctl.Checkpoints)
		if byDrover {
			last = "resume"
			c.ok(c.ask(resume, last))
		}
		c.reportsResult(last, outcomeSuccess, vmctl.Checkpoints)
		c.reportsResult(last, outcomeSuccess, vmctl.Paused, vmctl.Checkpoints)
		if control.Assignments(c.state, "a").GetVms()[0].GetPauseOrdered() {
			t.Errorf("a backup's pause is taken for Drover's own, after a resume by Drover: %v", byDrover)
		}
	}
}
