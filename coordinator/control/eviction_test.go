package control_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c *cluster) taint(host string, on bool) {
	c.Helper()
	request := &droverv1.TaintRequest{Hosts: []string{host}}
	taints := []*droverv1.Taint{{Key: "sick", Effect: droverv1.TaintEffect_TAINT_EFFECT_NO_EXECUTE}}
	if on {
		request.Set = taints
	} else {
		request.Remove = taints
	}
	_, err := call(c, hostctl.Taint, request)
	c.ok(err)
	c.pass(0)
}

func TestATolerationRunsOutFromTheTaintOrTheArrival(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi", "8Gi")
	const brief = "tolerations: [{key: sick, operator: Exists, effect: NoExecute, tolerationSeconds: 60}]"
	c.run("early", "1Gi", brief, "a")
	c.run("always", "1Gi", "tolerations: [{operator: Exists}]", "a")
	c.pass(time.Hour)
	c.taint("a", true)
	c.taint("b", true)
	c.pass(30 * time.Second)
	c.run("late", "1Gi", brief, "a")
	c.taint("a", true) // which does not start the time again
	c.pass(29 * time.Second)
	c.doing("")
	c.pass(time.Second)
	c.doing("early>c") // and not to b, where it would be evicted again
	c.ends("early", true)
	c.pass(30 * time.Second)
	c.doing("late>c")
}

func TestEachEvictionStrategy(t *testing.T) {
	for _, test := range []struct {
		strategy string
		attempts int
		// then is the VM once it has been stopped, and finally once the taint is gone.
		then, finally string
	}{
		{"LiveMigrate", 2, "Pending", "Starting on a"},
		{"Restart", 0, "Pending", "Starting on a"},
		{"Relocate", 2, "Starting on b", "Starting on b"},
		{"LiveMigrateOnly", 2, "Running on a", "Running on a"},
	} {
		t.Run(test.strategy, func(t *testing.T) {
			c := ranked(t, "8Gi", "8Gi")
			c.ok(c.apply(setting("ClusterConfig", "default", "evictionPolicy: {maxMigrationAttemptsPerVM: 2, evictionStrategy: "+test.strategy+"}")))
			c.run("web", "1Gi", "", "a")
			c.taint("a", true)
			for range test.attempts {
				c.doing("web>b")
				c.ends("web", false)
			}
			c.pass(time.Minute)
			if test.then == "Running on a" {
				c.doing("")
				c.told("its eviction strategy is LiveMigrateOnly")
			} else {
				c.doing("web stops")
				c.sees("web", domainStopped)
			}
			c.is("web", test.then)
			c.taint("a", false)
			c.is("web", test.finally)
			if c.state.VM("web").GetStatus().GetEviction() != nil {
				t.Error("it is still evicted")
			}
		})
	}
}

func TestWithNoEvictionPolicyThePowerIsCut(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	response, err := call(c, control.Apply, c.request(setting("ClusterConfig", "default", "evictionPolicy: null")))
	c.ok(err)
	if len(response.GetResults()[0].GetWarnings()) != 1 {
		t.Errorf("apply says %v", response)
	}
	c.run("web", "1Gi", "", "a")
	c.taint("a", true)
	c.doing("web stops")
	if grace := control.Assignments(c.state, "a").GetVms()[0].GetSpec().TerminationGracePeriodSeconds; grace == nil || *grace != 0 {
		t.Errorf("the grace period is %v", grace)
	}
	c.sees("web", domainStopped)
	c.is("web", "Starting on b")
}

func TestEvictionsTakeTurnsAndEndWithTheirTaint(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	for i, class := range []string{low, low, middle, high} {
		c.run(fmt.Sprint("vm", i), "1Gi", class, "a")
	}
	c.taint("a", true)
	c.doing("vm2>b, vm3>b")
	c.ends("vm3", true)
	c.doing("vm0>b, vm2>b")
	c.taint("a", false)
	c.ends("vm2", true)
	c.doing("vm0>b")
}

func TestALabelEvictsNothing(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("web", "1Gi", "", "a")
	c.ok(c.apply(vm("web", "1Gi", "nodeSelector: {kubernetes.io/hostname: b}")))
	c.pass(time.Hour)
	c.doing("")
}

func TestAnEvictionWaitsForATargetThatIsOnlyHeld(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("x", "1Gi", low, "a")
	c.run("y", "6Gi", low+", evictionStrategy: Restart", "b")
	c.ok(c.apply(vm("boss", "4Gi", high+", nodeSelector: {kubernetes.io/hostname: b}")))
	c.taint("a", true)
	c.doing("y stops")
	c.sees("y", domainStopped)
	c.doing("x>b")
}
