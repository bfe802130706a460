package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var allowStops = &droverv1.DrainSpec{AllowStops: true}

func (c *cluster) drain(spec *droverv1.DrainSpec, hosts ...string) {
	c.Helper()
	_, err := call(c, planAndDrain, &droverv1.DrainRequest{Hosts: hosts, Spec: spec})
	c.ok(err)
}

func (c *cluster) uncordon(host string, bringHome bool) {
	c.Helper()
	_, err := call(c, hostctl.Uncordon, &droverv1.UncordonRequest{Host: host, ReturnVms: bringHome})
	c.ok(err)
}

func (c *cluster) cancelDrain(host string) error {
	_, err := call(c, jobctl.CancelJob, &droverv1.CancelJobRequest{Job: &droverv1.CancelJobRequest_Drain{Drain: host}})
	return err
}

// job checks a job's phase, and that its message has the phrase.
func (c *cluster) job(kind droverv1.Kind, name, phase, phrase string) {
	c.Helper()
	job, _ := c.state.Get(kind, name).(object.Job)
	if job == nil || spelling.Of(job.GetStatus().GetPhase()) != phase || !strings.Contains(job.GetStatus().GetMessage(), phrase) {
		c.Fatalf("the job is %v, want %s with %q", job, phase, phrase)
	}
}

func (c *cluster) drainIs(phase, phrase string) {
	c.Helper()
	c.job(state.KindDrain, "a", phase, phrase)
}

func (c *cluster) review() { c.ok(c.turn(func(t *txn.Turn) error { jobctl.Review(t); return nil })) }

func (c *cluster) configure(spec string) {
	c.Helper()
	c.ok(c.apply(setting("ClusterConfig", "default", spec)))
}

// member is run for a VM with the label app=db.
func (c *cluster) member(name, more string) {
	c.Helper()
	c.run(name, "1Gi", "", "a")
	c.ok(c.apply(strings.Replace(vm(name, "1Gi", more), "}, spec", ", labels: {app: db}}, spec", 1)))
}

func TestADrainReservesItsTargetsAndKeepsToTheLimits(t *testing.T) {
	c := ranked(t, "8Gi", "5Gi")
	for i, class := range []string{low, middle, high, low} {
		c.run(fmt.Sprint("vm", i), "1Gi", class, "a")
	}
	c.run("scout", "1Gi", "priorityClassName: control-plane", "a")
	c.drain(nil, "a")
	c.ends("scout", true)
	c.doing("vm1>b, vm2>b")
	c.reserved("4Gi 5Gi")
	c.ok(c.apply(vm("newcomer", "1Gi", high+", preemptionPolicy: Never")))
	c.is("newcomer", "Pending")

	c.fleet = scheduler.Of(c.state) // a new leader
	c.configure("evictionPolicy: {}, migrationLimits: {perTarget: 1}")
	c.ends("vm2", true)
	c.doing("vm1>b")
	for _, name := range []string{"vm1", "vm0", "vm3"} {
		c.drainIs("Running", "")
		c.ends(name, true)
	}
	c.drainIs("Succeeded", "5 VMs moved")
	c.reserved("0 5Gi")
}

func TestEachEvictionStrategyInADrain(t *testing.T) {
	for _, test := range []struct {
		policy   string
		attempts int
		// then is the VM once it has been stopped, and finally once its host is uncordoned.
		then, finally string
	}{
		{"{maxMigrationAttemptsPerVM: 2}", 2, "Pending", "Starting on a"},
		{"{evictionStrategy: Restart}", 0, "Pending", "Starting on a"},
		{"{evictionStrategy: Relocate}", 3, "Starting on b", "Starting on b"},
		{"null", 0, "Starting on b", "Starting on b"},
	} {
		t.Run(test.policy, func(t *testing.T) {
			c := ranked(t, "8Gi", "1Gi")
			c.configure("evictionPolicy: " + test.policy)
			c.run("web", "1Gi", "", "a")
			c.drain(allowStops, "a")
			for range test.attempts {
				c.doing("web>b")
				c.ends("web", false)
			}
			c.doing("web stops")
			forced := control.Assignments(c.state, "a").GetVms()[0].GetSpec().TerminationGracePeriodSeconds != nil
			if forced != (test.policy == "null") {
				t.Errorf("forced is %v", forced)
			}
			c.sees("web", domainStopped)
			c.is("web", test.then)
			c.drainIs("Succeeded", "")
			c.uncordon("a", false)
			c.is("web", test.finally)
		})
	}
}

func TestAFailedTargetIsTheLastResort(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi", "4Gi")
	c.run("web", "1Gi", "", "a")
	c.drain(nil, "a")
	c.doing("web>b")
	c.ends("web", false)
	c.doing("web>c")
}

func TestAStopThatWasNotForeseenNeedsConfirming(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.configure("evictionPolicy: {maxMigrationAttemptsPerVM: 1}")
	c.run("web", "1Gi", "", "a")
	c.drain(nil, "a")
	c.ends("web", false)
	c.review()
	c.doing("")
	c.drainIs("Blocked", "web would be stopped, which has not been confirmed: it has used up its 1 migration attempt")
	c.drain(nil, "a")
	c.ends("web", false) // it had a new attempt
	c.drain(&droverv1.DrainSpec{ConfirmedStops: []string{"web"}}, "a")
	c.doing("web stops")
}

// This is field case P3.
func TestAPinnedVMBlocksADrainUntilItIsCancelled(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("free", "1Gi", "", "a")
	c.run("pinned", "1Gi", "evictionStrategy: LiveMigrateOnly"+onA, "a")
	c.drain(allowStops, "a")
	c.ends("free", true)
	c.drainIs("Blocked", "pinned is blocked: it cannot migrate: the rule node-selector rejected b")
	entries := len(c.log)
	c.review()
	if len(c.log) != entries {
		t.Error("a review that found nothing new was logged")
	}
	c.ok(c.cancelDrain("a"))
	c.drainIs("Cancelled", "")
	c.ok(c.apply(vm("pinned", "1Gi", "")))
	c.review()
	c.pass(time.Hour)
	c.doing("")
}

func TestABlockedDrainGoesOnWhenItCanAndEndsAtItsDeadline(t *testing.T) {
	c := ranked(t, "8Gi")
	c.run("small", "1Gi", "evictionStrategy: LiveMigrateOnly", "a")
	c.run("large", "4Gi", "evictionStrategy: LiveMigrateOnly", "a")
	c.drain(&droverv1.DrainSpec{Timeout: durationpb.New(30 * time.Second)}, "a")
	c.drainIs("Blocked", "no other host")
	c.join("b", "Haswell", "2Gi")
	c.review()
	c.ends("small", true)
	c.pass(31 * time.Second)
	c.drainIs("Failed", "it did not finish by its deadline; large is blocked")
	c.refused(c.cancelDrain("a"), apierror.WrongPhase, "it has ended as Failed")
}

func TestCancellingAbortsMigrationsAndFreesTheTargets(t *testing.T) {
	for name, cancel := range map[string]func(*cluster){
		"cancel":   func(c *cluster) { c.ok(c.cancelDrain("a")) },
		"uncordon": func(c *cluster) { c.uncordon("a", false) },
	} {
		t.Run(name, func(t *testing.T) {
			c := ranked(t, "8Gi", "8Gi")
			for _, name := range []string{"scout", "x", "y", "z"} {
				c.run(name, "1Gi", "", "a")
			}
			c.run("stoppable", "1Gi", "evictionStrategy: Restart", "a")
			c.drain(allowStops, "a")
			c.ends("scout", true)
			cancel(c)
			c.reserved("4Gi 3Gi")
			m := c.state.Migration(c.state.VM("x").GetStatus().GetMigration())
			if m.GetStatus().GetAbort() != droverv1.AbortReason_ABORT_REASON_CANCELLED {
				t.Errorf("it goes on: %v", m)
			}
			c.ends("x", false)
			c.drainIs("Running", "cancelled")
			c.ends("y", true) // too late
			c.drainIs("Cancelled", "")
			c.pass(2 * time.Hour)
			c.doing("")
			c.reserved("3Gi 2Gi")
		})
	}
}

func TestACancelledDrainDoesNotEndWhileItsStopMayStillHappen(t *testing.T) {
	c := ranked(t, "8Gi")
	c.run("web", "1Gi", "", "a")
	c.drain(allowStops, "a")
	c.silence("a")
	c.ok(c.cancelDrain("a"))
	c.review()
	c.drainIs("Blocked", "a has been told to stop web")
	c.sees("web", domainStopped)
	c.drainIs("Cancelled", "")
}

func TestADrainMakesRoomFirstAndHoldsIt(t *testing.T) {
	c := ranked(t, "8Gi", "5Gi", "3Gi")
	c.run("large", "4Gi", "", "a")
	c.run("small", "2Gi", "", "b")
	c.drain(nil, "a")
	c.doing("small>c")
	c.reserved("4Gi 5Gi 2Gi")
	c.ok(c.apply(vm("newcomer", "2Gi", "")))
	c.ends("small", true)
	c.doing("large>b")
	c.is("newcomer", "Pending")
}

func TestADrainPlansAgainWhenATargetIsLost(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.configure("evictionPolicy: {}, migrationLimits: {perCluster: 1}")
	c.run("x", "1Gi", "", "a")
	c.run("y", "1Gi", "", "a")
	c.drain(nil, "a")
	c.join("c", "Haswell", "8Gi")
	_, err := call(c, hostctl.Cordon, &droverv1.CordonRequest{Host: "b"})
	c.ok(err)
	c.ends("x", true)
	c.doing("y>c")
	c.reserved("1Gi 1Gi 1Gi")
}

func TestADrainKeepsToBudgets(t *testing.T) {
	budgeted := func(limit, more string) *cluster {
		c := ranked(t, "8Gi", "8Gi")
		c.ok(c.apply(setting("DisruptionBudget", "db", "selector: {matchLabels: {app: db}}, "+limit)))
		c.member("x", more)
		c.member("y", more)
		return c
	}
	c := budgeted("maxUnavailable: 0", "")
	c.drain(allowStops, "a")
	c.doing("x>b")
	c.ends("x", true)
	c.doing("y>b")

	c = budgeted("minAvailable: 50%", "evictionStrategy: Restart")
	c.drain(allowStops, "a")
	c.doing("x stops")
	c.sees("x", domainStopped)
	c.review()
	c.drainIs("Blocked", "y is blocked: its eviction strategy is Restart; the disruption budget db does not let it be stopped")

	c = budgeted("maxUnavailable: 1", "evictionStrategy: Relocate")
	_, err := call(c, hostctl.Label, &droverv1.LabelRequest{
		Hosts: []string{"b"}, Remove: []string{state.MigrationPrefix + c.state.VM("x").GetStatus().GetCpu().GetModel()},
	})
	c.ok(err)
	c.drain(allowStops, "a")
	c.doing("x stops")
	c.sees("x", domainStopped)
	c.is("x", "Starting on b")
	c.doing("")
	c.drainIs("Running", "")
	c.sees("x", domainRunning)
	c.doing("y stops")
}

func TestVMsThatMustBeTogetherLeaveAndReturnTogether(t *testing.T) {
	c := ranked(t, "4Gi", "1536Mi", "2Gi")
	const together = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, " +
		"labelSelector: {matchLabels: {app: db}}}]}}"
	c.member("x", together)
	c.member("y", together)
	c.run("stoppable", "2Gi", "evictionStrategy: Restart", "a")
	c.drain(allowStops, "a")
	c.doing("x>c")
	c.ends("x", true)
	c.doing("y>c")
	c.cooperate()
	c.drainIs("Succeeded", "2 VMs moved, 1 stopped")
	c.uncordon("a", true)
	c.is("stoppable", "Starting on a")
	c.doing("x>a")
	c.ends("x", true)
	c.doing("y>a")
	c.cooperate()
	c.job(state.KindRebalance, "return-a", "Succeeded", "2 VMs moved")
}

func TestADrainWaitsForAVMThatIsOnItsWayIn(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("web", "1Gi", "", "b")
	c.begin("web", "a")
	c.drain(nil, "a")
	c.drainIs("Running", "a has yet to finish with migration")
	c.ends("web", true)
	c.doing("web>b")
}

func TestAHostThatIsNotReadyBlocksItsDrain(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("web", "1Gi", "", "a")
	c.silence("a")
	c.drain(allowStops, "a")
	c.drainIs("Blocked", "its host is not ready")
	c.sees("web", domainRunning)
	c.review()
	c.doing("web>b")
}

// cooperate plays hosts on which everything works, until nothing is under way.
func (c *cluster) cooperate() {
	c.Helper()
	for host := range c.facts {
		c.report(host, new(nodev1.Report))
	}
	for busy := true; busy; {
		busy = false
		for _, name := range names(c.state.VMs(), nil) {
			switch status := c.state.VM(name).GetStatus(); {
			case status.GetMigration() != "":
				c.ends(name, true)
			case slices.Contains([]string{"Starting", "Unknown"}, spelling.Of(status.GetPhase())):
				c.sees(name, domainRunning)
			case spelling.Of(status.GetPhase()) == "Stopping":
				c.sees(name, domainStopped)
			default:
				continue
			}
			busy = true
		}
	}
}
