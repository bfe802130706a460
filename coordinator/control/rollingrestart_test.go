package control_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// risen has four baseline guests that booted beside an old host, which has since been retired.
func risen(t *testing.T) *cluster {
	c := newCluster(t)
	c.join("a", "Broadwell-IBRS", "64Gi")
	c.join("old", "Nehalem", "1Mi")
	for _, name := range []string{"w", "x", "y", "z"} {
		c.runManifest(name, strings.Replace(vm(name, "1Gi", "cpu: {mode: baseline}"), "}, spec", ", labels: {app: db}}, spec", 1), "a")
	}
	c.ok(c.remove(state.KindHost, "old"))
	delete(c.facts, "old")
	c.pass(time.Minute)
	return c
}

// restartAll returns the name of the job, or "".
func (c *cluster) restartAll(spec *droverv1.RollingRestartSpec) (name string, _ error) {
	plan, err := jobctl.PlanRestarts(c.state, spec)
	c.ok(err)
	err = c.turn(func(t *txn.Turn) error {
		response, err := jobctl.RestartVMs(t, &droverv1.RestartVMsRequest{Spec: spec}, plan)
		name = response.GetRestart().GetMetadata().GetName()
		return err
	})
	return name, err
}

func (c *cluster) restartOutdated() string {
	name, err := c.restartAll(&droverv1.RollingRestartSpec{Selector: "app=db", Outdated: true})
	c.ok(err)
	return name
}

func (c *cluster) stopping(want string) {
	c.Helper()
	got := names(c.state.VMs(), func(vm *droverv1.VirtualMachine) bool { return spelling.Of(vm.GetStatus().GetPhase()) == "Stopping" })
	if strings.Join(got, " ") != want {
		c.Fatalf("%q are stopping, want %q", got, want)
	}
}

// comeBack has some guests shut down and boot.
func (c *cluster) comeBack(vms ...string) {
	for _, name := range vms {
		c.sees(name, nodev1.DomainState_DOMAIN_STATE_STOPPED)
		c.sees(name, domainRunning)
	}
}

func TestOutdatedVMsRestartAFewAtATimeEachHealthyFirst(t *testing.T) {
	c := risen(t)
	job := c.restartOutdated()
	c.stopping("w")
	c.comeBack("w")
	c.pass(29 * time.Second)
	c.stopping("")
	c.pass(time.Second)
	c.stopping("x y")
	if again := c.restartOutdated(); again != job {
		t.Errorf("the same command has begun %s beside %s", again, job)
	}
	_, err := c.restartAll(&droverv1.RollingRestartSpec{Vms: []string{"z"}})
	c.refused(err, apierror.InUse, "z is part of rollingrestart "+job)

	c.comeBack("x", "y")
	c.pass(30 * time.Second)
	c.comeBack("z")
	c.pass(30 * time.Second)
	c.job(state.KindRollingRestart, job, "Succeeded", "4 VMs restarted")
	if model := c.state.VM("z").GetStatus().GetCpu().GetModel(); model != "Broadwell-IBRS" {
		t.Errorf("z has a %s", model)
	}
	if again := c.restartOutdated(); again != "" {
		t.Errorf("%s restarts them again", again)
	}
}

func TestAGuestThatHasYetToProveHealthyCountsAgainstItsBudget(t *testing.T) {
	c := risen(t)
	c.ok(c.apply(setting("DisruptionBudget", "db", "selector: {matchLabels: {app: db}}, minAvailable: 4")))
	job := c.restartOutdated()
	c.pass(time.Second)
	c.job(state.KindRollingRestart, job, "Blocked", "w waits: the disruption budget db does not allow it to stop")

	c.ok(c.apply(setting("DisruptionBudget", "db", "selector: {matchLabels: {app: db}}, minAvailable: 3")))
	for _, name := range []string{"w", "x", "y", "z"} {
		c.stopping(name)
		c.comeBack(name)
		c.pass(time.Second)
		c.stopping("")
		c.job(state.KindRollingRestart, job, "Running", "")
		c.pass(30 * time.Second)
	}
	c.job(state.KindRollingRestart, job, "Succeeded", "4 VMs restarted")
}

func TestARollingRestartEndsAtTheFirstVMThatDoesNotComeBack(t *testing.T) {
	for phrase, fault := range map[string]func(*cluster){
		"w did not stay up": func(c *cluster) {
			c.comeBack("w")
			c.sees("w", nodev1.DomainState_DOMAIN_STATE_FAILED)
		},
		"w was not healthy in time, as it is Starting": func(c *cluster) {
			c.sees("w", nodev1.DomainState_DOMAIN_STATE_STOPPED)
			c.pass(10 * time.Minute)
		},
		"cancelled": func(c *cluster) {
			request := &droverv1.CancelJobRequest{Job: &droverv1.CancelJobRequest_RollingRestart{RollingRestart: c.restartOutdated()}}
			_, err := call(c, jobctl.CancelJob, request)
			c.ok(err)
			c.comeBack("w")
			c.pass(time.Minute)
		},
	} {
		c := risen(t)
		job := c.restartOutdated()
		fault(c)
		c.job(state.KindRollingRestart, job, map[bool]string{false: "Failed", true: "Cancelled"}[phrase == "cancelled"], phrase)
		c.stopping("")
	}
}

func TestARollingRestartPassesOverVMsThatNoLongerNeedIt(t *testing.T) {
	c := risen(t)
	job := c.restartOutdated()
	c.stop("x")
	c.ok(c.remove(state.KindVM, "y"))
	c.cooperate()
	c.join("older", "Nehalem", "1Mi")
	c.told("older: w cannot use it, as it lacks")
	c.pass(time.Minute)
	c.job(state.KindRollingRestart, job, "Succeeded", "1 VM restarted")
	c.is("z", "Running on a")
}

func TestBlockedVMsDoNotKeepTheRestFromRestarting(t *testing.T) {
	c := newCluster(t)
	c.join("a", "Nehalem", "64Gi")
	c.join("b", "Nehalem", "64Gi")
	for i := range 40 {
		c.run(fmt.Sprint("stuck", i), "1Gi", "", "a")
	}
	c.run("web", "1Gi", "", "b")
	c.silence("a")
	_, err := c.restartAll(&droverv1.RollingRestartSpec{All: true})
	c.ok(err)
	c.pass(time.Second)
	c.stopping("web")
}
