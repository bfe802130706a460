package control_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	low    = "priorityClassName: low"
	middle = "priorityClassName: middle"
	high   = "priorityClassName: high"

	onA   = ", nodeSelector: {kubernetes.io/hostname: a}"
	apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, " +
		"labelSelector: {matchLabels: {app: db}}}]}}"
)

func setting(kind, name, spec string) string {
	return fmt.Sprintf("{apiVersion: drover/v1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec)
}

// ranked has hosts a, b, ... of these sizes, and three priority classes.
func ranked(t tester, sizes ...string) *cluster {
	c := newCluster(t)
	for i, size := range sizes {
		c.join(string(rune('a'+i)), "Haswell", size)
	}
	c.ok(c.apply(setting("PriorityClass", "low", "value: -5"), setting("PriorityClass", "middle", "value: 10"),
		setting("PriorityClass", "high", "value: 20")))
	return c
}

// doing checks what is being done to VMs, as "x>HOST" for a migration and "x stops".
func (c *cluster) doing(want string) {
	c.Helper()
	var got []string
	for vm := range c.state.VMs() {
		if m := c.state.Migration(vm.GetStatus().GetMigration()); m != nil {
			got = append(got, vm.GetMetadata().GetName()+">"+m.GetStatus().GetTarget())
		} else if vm.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING {
			got = append(got, vm.GetMetadata().GetName()+" stops")
		}
	}
	if got := strings.Join(got, ", "); got != want {
		c.Fatalf("got %q, want %q", got, want)
	}
}

// ends has a VM's migration fail, or succeed with a guest that survives.
func (c *cluster) ends(name string, well bool) {
	c.Helper()
	m := c.endsUnwatched(name, well)
	if well {
		c.watched(m, migration.Survived)
	}
}

// watched has a migration's target report what it saw of the guest.
func (c *cluster) watched(m *droverv1.Migration, outcome droverv1.SurvivalOutcome) {
	c.Helper()
	result := &nodev1.WatchResult{Id: m.GetMetadata().GetUid(), Survival: &droverv1.Survival{Outcome: outcome, Message: "so it seemed"}}
	c.report(m.GetStatus().GetTarget(), &nodev1.Report{Watches: []*nodev1.WatchResult{result}})
}

func (c *cluster) endsUnwatched(name string, well bool) *droverv1.Migration {
	c.Helper()
	m := c.state.Migration(c.state.VM(name).GetStatus().GetMigration())
	target := nodev1.Stage_STAGE_REFUSED
	source := nodev1.Stage_STAGE_KEPT
	if well {
		target, source = nodev1.Stage_STAGE_ARRIVED, nodev1.Stage_STAGE_RELEASED
	}
	c.reaches(m, m.GetStatus().GetTarget(), target, "")
	c.reaches(m, m.GetStatus().GetSource(), source, "")
	if until := c.state.VM(name).GetStatus().GetHoldTime(); until != nil {
		c.pass(until.AsTime().Sub(c.now))
	}
	return m
}

func TestRoomIsMadeByMovingAndHeldForTheVMItIsMadeFor(t *testing.T) {
	c := ranked(t, "8Gi", "6Gi")
	c.run("x", "3Gi", low, "a")
	c.run("y", "3Gi", low, "a")
	c.ok(c.apply(vm("boss", "8Gi", high)))
	c.doing("x>b, y>b")
	c.ends("x", true)
	c.ok(c.apply(vm("queue-jumper", "2Gi", high+", preemptionPolicy: Never")))
	c.is("queue-jumper", "Pending")
	c.ends("y", true)
	c.is("boss", "Starting on a")
	c.is("x", "Running on b")
}

func TestAsFewAndAsLowAsPossibleAreStopped(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("small-1", "1Gi", low, "a")
	c.run("small-2", "1Gi", low, "a")
	c.run("large", "2Gi", low, "a")
	c.run("dear", "4Gi", middle, "a")
	c.run("other", "8Gi", middle, "b")
	c.ok(c.apply(vm("boss", "2Gi", high)))
	c.doing("large stops")
	c.sees("large", domainStopped)
	c.is("boss", "Starting on a")
	c.is("large", "Pending")
}

func TestMovingAHigherVMBeatsStoppingALowerOne(t *testing.T) {
	c := ranked(t, "4Gi", "2Gi")
	c.run("pinned", "2Gi", low+onA, "a")
	c.run("movable", "2Gi", middle, "a")
	c.ok(c.apply(vm("boss", "2Gi", high+onA)))
	c.doing("movable>b")
}

func TestAVictimIsStoppedOnlyOnceMovingHasFailed(t *testing.T) {
	for strategy, then := range map[string]string{"LiveMigrate": "x stops", "LiveMigrateOnly": ""} {
		c := ranked(t, "8Gi", "4Gi")
		c.run("x", "4Gi", low+", evictionStrategy: "+strategy, "a")
		c.ok(c.apply(vm("boss", "8Gi", high)))
		for range 3 {
			c.doing("x>b")
			c.ends("x", false)
		}
		c.pass(time.Minute)
		c.doing(then)
	}
}

func TestStopsWaitForTheMovesOfTheSamePlan(t *testing.T) {
	c := ranked(t, "8Gi", "4Gi")
	c.run("x", "4Gi", low, "a")
	c.run("y", "4Gi", low, "a")
	c.ok(c.apply(vm("boss", "8Gi", high)))
	c.doing("x>b")
	c.stop("boss")
	c.ends("x", true)
	c.doing("")
}

func TestWhoDoesNotPreempt(t *testing.T) {
	c := ranked(t, "4Gi")
	c.run("x", "4Gi", middle, "a")
	c.ok(c.apply(setting("PriorityClass", "patient", "value: 99, preemptionPolicy: Never")))
	c.ok(c.apply(vm("equal", "4Gi", middle), vm("by-class", "4Gi", "priorityClassName: patient"),
		vm("by-itself", "4Gi", high+", preemptionPolicy: Never"),
		vm("hopeless", "5Gi", high)))
	c.doing("")

	// They are still served in the order of their priority.
	c.stop("x")
	c.sees("x", domainStopped)
	c.is("by-class", "Starting on a")
}

func TestNobodyIsPreemptedForRoomThatIsComingFreeAnyway(t *testing.T) {
	c := ranked(t, "8Gi")
	c.run("x", "4Gi", low, "a")
	c.run("y", "4Gi", middle, "a")
	c.stop("y")
	c.ok(c.apply(vm("boss", "4Gi", high)))
	c.doing("y stops")
}

func TestBudgetsLimitStopsAndPaceMigrations(t *testing.T) {
	c := ranked(t, "4Gi", "4Gi")
	c.run("x", "2Gi", low, "a")
	c.run("y", "2Gi", low, "a")
	c.run("z", "4Gi", high, "b")
	c.ok(c.apply(setting("DisruptionBudget", "all", "selector: {}, minAvailable: 50%")))
	c.ok(c.apply(vm("boss", "4Gi", high+onA)))
	c.doing("") // two of the four must run, and three do
	c.ok(c.apply(setting("DisruptionBudget", "all", "selector: {}, maxUnavailable: 0")))
	c.stop("z")
	c.sees("z", domainStopped)
	c.doing("x>b")
	c.ends("x", true)
	c.doing("y>b")

	c = ranked(t, "4Gi")
	c.run("x", "2Gi", low, "a")
	c.run("y", "2Gi", low, "a")
	c.ok(c.apply(setting("DisruptionBudget", "all", "selector: {}, minAvailable: 1"), vm("boss", "2Gi", high)))
	c.doing("y stops")
}

func db(name, more string) string { return labelled(name, "1Gi", "db", more) }

func TestAVictimMayBeInTheWayByItsRulesAlone(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("x", "1Gi", low+", "+apart, "a")
	c.ok(c.apply(db("boss", high+onA)))
	c.doing("x>b")
	c.ends("x", true)
	c.is("boss", "Starting on a")
}

func labelled(name, memory, app, more string) string {
	return strings.Replace(vm(name, memory, more), "name: "+name, "name: "+name+", labels: {app: "+app+"}", 1)
}

func TestAPlanThatKeepsFailingIsGivenUpWithoutAStop(t *testing.T) {
	c := ranked(t, "8Gi", "4Gi")
	c.run("x", "4Gi", low, "a")
	c.run("y", "4Gi", low+onA, "a")
	c.ok(c.apply(setting("DisruptionBudget", "all", "selector: {}, minAvailable: 1"), vm("boss", "8Gi", high)))
	for range 3 {
		c.doing("x>b")
		if c.state.VM("boss").GetStatus().GetNominatedHost() != "a" {
			t.Fatal("the host is not held")
		}
		c.ends("x", false)
	}
	c.doing("")
	if c.state.VM("boss").GetStatus().GetNominatedHost() != "" {
		t.Error("the host is still held")
	}
}

func TestAVMThatMayNotBeStoppedIsTriedOnAHostThatIsNew(t *testing.T) {
	c := ranked(t, "8Gi", "4Gi")
	c.run("x", "4Gi", low+", evictionStrategy: LiveMigrateOnly", "a")
	c.ok(c.apply(vm("boss", "8Gi", high)))
	for range 3 {
		c.ends("x", false)
	}
	c.join("c", "Haswell", "6Gi")
	c.doing("x>c")
}

func TestVMsThatCannotLeaveEachOtherAreNotCountedAsMovable(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi", "7Gi")
	for _, name := range []string{"x", "y"} {
		c.run(name, "2Gi", "", "a")
		c.ok(c.apply(labelled(name, "2Gi", "db", low+", "+strings.Replace(apart, "podAntiAffinity", "podAffinity", 1))))
	}
	c.run("z", "2Gi", middle, "b")
	c.ok(c.apply(vm("boss", "8Gi", high)))
	c.doing("z>c")
}

func TestAVictimsTargetIsReservedAtOnce(t *testing.T) {
	c := ranked(t, "8Gi", "4Gi")
	c.run("x", "4Gi", middle, "a")
	c.ok(c.apply(vm("boss", "8Gi", high), vm("filler", "4Gi", low)))
	c.doing("x>b")
	c.is("filler", "Pending")
}

func TestAVictimIsSentOutOfTheZoneThatItCrowds(t *testing.T) {
	c := ranked(t, "8Gi", "7Gi", "1Gi")
	for host, zone := range map[string]string{"a": "1", "b": "1", "c": "2"} {
		c.ok(c.apply(fmt.Sprintf("{apiVersion: drover/v1, kind: Host, metadata: {name: %s, labels: {zone: %s}}}", host, zone)))
	}
	c.run("big", "4Gi", low, "a")
	c.run("web", "1Gi", low, "a")
	c.ok(c.apply(labelled("web", "1Gi", "web", low)))
	c.ok(c.apply(labelled(
		"boss", "8Gi", "web", high+", topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, labelSelector: {matchLabels: {app: web}}}]")))
	c.doing("big>b, web>c")
}

func TestANominationIsNothingToAHigherVM(t *testing.T) {
	c := ranked(t, "8Gi")
	c.run("x", "4Gi", low, "a")
	c.ok(c.apply(labelled("lesser", "6Gi", "db", middle+", "+apart)))
	c.ok(c.apply(db("greater", high+", "+apart)))
	c.is("greater", "Starting on a")
}

// Agents do what they are told, in any order, and migrations all fail or all succeed.
func TestPreemptionAlwaysComesToRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := ranked(t, "8Gi", "6Gi", "4Gi")
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
		c.ok(c.apply(setting("DisruptionBudget", "all", "selector: {}, maxUnavailable: "+pick("100%", "100%", "0", "2", "4"))))
		well := rapid.Bool().Draw(t, "migrations succeed")
		for i := range 8 {
			rules := pick("", "", onA, ", "+apart, ", "+strings.Replace(apart, "podAntiAffinity", "podAffinity", 1),
				", topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]")
			class := []string{low, middle, high}[min(i/3+rapid.IntRange(0, 1).Draw(t, "rank"), 2)] + pick(
				"", "", ", evictionStrategy: LiveMigrateOnly")
			c.ok(c.apply(labelled(fmt.Sprint("vm", i), pick("1Gi", "2Gi", "3Gi", "5Gi"), pick("db", "web"), class+rules)))
			c.runToRest(t, well)
		}
	})
}

func (c *cluster) runToRest(t *rapid.T, migrationsSucceed bool) {
	for range 150 {
		var due []func()
		held := ""
		for vm := range c.state.VMs() {
			name, status := vm.GetMetadata().GetName(), vm.GetStatus()
			held += status.GetNominatedHost()
			switch {
			case status.GetMigration() != "":
				due = append(due, func() { c.ends(name, migrationsSucceed) })
			case status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING:
				due = append(due, func() { c.sees(name, domainRunning) })
			case status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING:
				due = append(due, func() { c.sees(name, domainStopped) })
			}
		}
		if len(due) == 0 {
			if held != "" {
				t.Fatalf("nothing is being done, and %s is held", held)
			}
			return
		}
		rapid.SampledFrom(due).Draw(t, "next")()
	}
	t.Fatal("it goes on for ever")
}
