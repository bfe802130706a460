package control_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// drainingToAStop has a drain of a whose one VM fits nowhere, and which waits for the plan that will confirm the stop.
func drainingToAStop(t *testing.T) *cluster {
	c := ranked(t, "8Gi", "2Gi")
	c.run("x", "4Gi", "", "a")
	c.slowPlans = true
	c.drain(allowStops, "a")
	c.is("x", "Running on a")
	return c
}

func TestAStopWaitsForANewPlan(t *testing.T) {
	c := drainingToAStop(t)
	plan := c.makePlan()
	c.ok(c.apply(setting("Flavor", "unrelated", "vcpus: 1, memory: 1Gi")))
	c.takePlan(plan)
	c.is("x", "Stopping on a")
}

func TestAPlanToStopIsThrownAwayIfATargetHasAppeared(t *testing.T) {
	c := drainingToAStop(t)
	plan := c.makePlan()
	c.join("c", "Haswell", "8Gi")
	c.takePlan(plan)
	c.is("x", "Running on a")
	c.takePlan(c.makePlan())
	c.cooperate()
	c.is("x", "Running on c")
}

func TestAPlanToStopIsThrownAwayIfTheStopIsNoLongerAllowed(t *testing.T) {
	for name, change := range map[string]func(*cluster){
		"the cluster's strategy": func(c *cluster) { c.configure("evictionPolicy: {evictionStrategy: LiveMigrateOnly}") },
		"the VM's strategy":      func(c *cluster) { c.ok(c.apply(vm("x", "4Gi", "evictionStrategy: LiveMigrateOnly"))) },
		"a backup":               func(c *cluster) { c.finds("x", droverv1.ConditionType_CONDITION_TYPE_BLOCK_JOB) },
	} {
		t.Run(name, func(t *testing.T) {
			c := drainingToAStop(t)
			plan := c.makePlan()
			change(c)
			c.takePlan(plan)
			c.takePlan(c.makePlan())
			c.is("x", "Running on a")
			c.drainIs("Blocked", "x is blocked")
		})
	}
}

func TestAVMThatLeavesWhileItsDrainWaitsForAPlanGivesUpItsRoom(t *testing.T) {
	c := ranked(t, "16Gi", "16Gi")
	c.run("x", "4Gi", "", "a")
	c.run("y", "4Gi", "", "a")
	c.configure("evictionPolicy: {}, migrationLimits: {perSource: 1}")
	c.slowPlans = true
	c.drain(nil, "a")
	c.ends("x", false)
	c.ok(c.apply(vm("y", "4Gi", "powerState: Stopped")))
	c.sees("y", domainStopped)
	c.reserved("4Gi 0")
}

func TestAPlanForACancelledDrainChangesNothing(t *testing.T) {
	c := drainingToAStop(t)
	plan := c.makePlan()
	c.ok(c.cancelDrain("a"))
	c.takePlan(plan)
	c.takePlan(c.makePlan())
	c.is("x", "Running on a")
	c.drainIs("Cancelled", "")
	if len(c.backlog.Plans) > 0 {
		t.Errorf("plans are still wanted: %v", c.backlog.Plans)
	}
}

func TestANewLeaderAsksForThePlanThatTheLastOneWasMaking(t *testing.T) {
	c := drainingToAStop(t)
	c.backlog, c.slowPlans = txn.Backlog{}, false
	c.pass(time.Second)
	c.is("x", "Stopping on a")
}

const manyVMs = 2000

// withManyPending has a full host, and many VMs that wait for it.
func withManyPending(t *testing.T) *cluster {
	c := ranked(t, "4Gi")
	c.run("first", "4Gi", "preemptionPolicy: Never, "+high, "a")
	for batch := range manyVMs / 200 {
		var manifests []string
		for i := range 200 {
			manifests = append(manifests, vm(fmt.Sprintf("vm-%04d", 200*batch+i), "8Gi", middle))
		}
		c.ok(c.apply(manifests...))
	}
	return c
}

// oneTurn is turn without the turns that would finish the backlog. It returns how many pending VMs are left to try.
func (c *cluster) oneTurn(decide func(*txn.Turn) error) int {
	t := txn.NewTurn(c.state, c.fleet, c.now, [32]byte{})
	t.Resume(&c.backlog)
	c.ok(decide(t))
	_, err := control.Settle(t, false)
	c.ok(err)
	c.state = t.State()
	return len(c.backlog.Pending.VMs)
}

func toggleLabel(t *txn.Turn) error {
	_, err := hostctl.Label(t, &droverv1.LabelRequest{Hosts: []string{"a"}, Set: map[string]string{"at": fmt.Sprint(t.State().Revision())}})
	return err
}

func TestPendingVMsAreRetriedOverSeveralTurnsAndNoneIsLeftOut(t *testing.T) {
	c := withManyPending(t)
	c.ok(c.apply(vm("vm-last", "1Gi", middle)))
	c.facts["a"].Allocatable.Memory = "5Gi"
	left := c.oneTurn(func(t *txn.Turn) error {
		_, err := control.Report(t, "a", &nodev1.Report{Host: c.facts["a"]}, nil)
		return err
	})
	if left < manyVMs/2 {
		t.Fatalf("one turn has tried all but %d", left)
	}
	c.oneTurn(func(t *txn.Turn) error {
		_, err := control.Apply(t, c.request(vm("newcomer", "1Gi", "")))
		return err
	})
	// Each change calls for another round, which must not keep the first from reaching its end.
	for range 2 * manyVMs / (manyVMs - left) {
		c.oneTurn(toggleLabel)
	}
	c.is("vm-last", "Starting on a")
	c.is("newcomer", "Pending")
}

func TestAVMOfHigherPriorityDoesNotWaitForARoundOfRetries(t *testing.T) {
	c := withManyPending(t)
	c.ok(c.apply(vm("important", "1Gi", high)))
	c.oneTurn(toggleLabel)
	c.facts["a"].Allocatable.Memory = "5Gi"
	c.oneTurn(func(t *txn.Turn) error {
		_, err := control.Report(t, "a", &nodev1.Report{Host: c.facts["a"]}, nil)
		return err
	})
	c.is("important", "Starting on a")
}

func TestDeletingAPendingVMRetriesNoOther(t *testing.T) {
	c := withManyPending(t)
	before := c.fleet.Work()
	c.oneTurn(func(t *txn.Turn) error {
		_, err := control.Delete(t, &droverv1.DeleteRequest{Kind: state.KindVM, Name: "vm-0000"})
		return err
	})
	if work := c.fleet.Work() - before; c.state.VM("vm-0000") != nil || work > 0 || c.backlog.Unfinished() {
		t.Errorf("the deletion took %d work, and left %d VMs to try", work, len(c.backlog.Pending.VMs))
	}
}
