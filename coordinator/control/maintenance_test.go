package control_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestAMaintenanceTakesEachWaveThroughItsDrainWorkAndHealth(t *testing.T) {
	m := maintainable(t)
	m.run("web", "1Gi", "", "a")
	_, err := call(m.cluster, hostctl.Cordon, &droverv1.CordonRequest{Host: "b"})
	m.ok(err)
	spec := hostsNamed("a, b")
	spec.MaxHosts, spec.Settle = 1, nil
	run := m.maintain(spec)
	m.stages("a=down! b=due!")
	m.refused(m.tryReport(run, "a", workDone, ""), apierror.WrongPhase, "a is Draining")
	m.refused(m.tryReport(run, "b", workDone, ""), apierror.WrongPhase, "not in the current wave")

	m.ends("web", true)
	m.advance()
	m.says(run, "Running", "wave 1: a is AwaitingWork")
	m.reports(run, "a", workDone)
	m.after(10 * time.Second)
	m.silence("a")
	m.advance()
	m.report("a", new(nodev1.Report))
	m.advance()
	m.after(14 * time.Second)
	m.stages("a=serviced! b=due!")

	// A new leader cannot know that the host stayed ready, so the time starts again.
	m.ok(m.turn(func(t *txn.Turn) error { return t.OpenTerm("c2", "192.0.2.2:7420") }))
	m.after(2 * time.Second)
	m.stages("a=serviced! b=due!")
	m.after(15 * time.Second)
	m.stages("b=down!")

	m.reports(run, "b", workDone)
	m.after(15 * time.Second)
	m.says(run, "Succeeded", "2 hosts maintained")
	m.stages("b=!")
}

func TestAFailedMaintenanceIsResumedOrRestarted(t *testing.T) {
	m := maintainable(t)
	spec := hostsNamed("a, b, c")
	spec.MaxHosts = 2
	run := m.maintain(spec)
	m.reports(run, "a", workFailed)
	m.says(run, "Running", "a is Failed and b is AwaitingWork")
	m.silence("b")
	m.reports(run, "b", workDone)
	m.after(31 * time.Minute)
	m.says(run, "Failed", "the command for a failed, and it stays cordoned: exit status 3\ntimed out after 30m0s waiting for host b")
	m.stages("a=down! b=serviced! c=due")
	m.report("b", new(nodev1.Report))

	_, err := m.tryMaintain(spec)
	m.refused(err, apierror.WrongPhase, "an earlier run has not finished a, b and c")
	m.silence("b")
	resumed := m.maintain(&droverv1.MaintenanceSpec{Resume: true, Settle: durationpb.New(0)})
	m.says(resumed, "Running", "a is AwaitingWork and b is Settling")
	if got := m.named(resumed).GetSpec().GetMaxHosts(); got != 2 {
		t.Errorf("the resumed run has a limit of %d hosts, want the earlier run's 2", got)
	}

	spec.Restart = true
	m.says(m.maintain(spec), "Running", "a is AwaitingWork and b is AwaitingWork")
	m.says(resumed, "Cancelled", "")
}

func TestTheSameRequestAttachesAndAnOverlappingOneIsRefused(t *testing.T) {
	m := maintainable(t)
	request := &droverv1.MaintainRequest{Spec: hostsNamed("a, b"), RequestId: "first"}
	started, err := call(m.cluster, control.Maintain, request)
	m.ok(err)
	m.advance()
	repeated, err := call(m.cluster, control.Maintain, request)
	m.ok(err)
	attached, err := m.tryMaintain(hostsNamed("a, b"))
	m.ok(err)
	resumed, err := m.tryMaintain(&droverv1.MaintenanceSpec{Resume: true})
	m.ok(err)
	for _, response := range []*droverv1.MaintainResponse{repeated, attached, resumed} {
		if response.GetMaintenance().GetMetadata().GetUid() != started.GetMaintenance().GetMetadata().GetUid() {
			t.Errorf("got another maintenance: %v", response)
		}
	}
	if repeated.GetAttached() || !attached.GetAttached() {
		t.Errorf("attached is %t for the repeated request, and %t for the new one", repeated.GetAttached(), attached.GetAttached())
	}
	_, err = m.tryMaintain(hostsNamed("b, c"))
	m.refused(err, apierror.InUse, "is under way as maintenance m-")
}

func TestTwoMaintenancesNeverHaveTwoCoordinatorsDown(t *testing.T) {
	m := maintainable(t, "a", "b", "elsewhere")
	first := m.maintain(hostsNamed("a"))
	second := m.maintain(hostsNamed("b, c"))
	m.stages("a=down! b=due c=down!")
	m.reports(second, "c", workDone)
	m.after(time.Hour) // a wait for another run is not held to the health timeout
	m.says(second, "Running", "waiting for maintenance "+first+" to finish a, which runs a coordinator")

	// The host is back before its coordinator is.
	m.coordinators[0].Health.Healthy = false
	m.reports(first, "a", workDone)
	m.says(first, "Succeeded", "")
	m.says(second, "Running", "the quorum needs it until a is healthy")
	m.coordinators[0].Health.Healthy = true
	m.advance()
	m.stages("b=down!")

	// A host that a cancelled run left down still counts.
	m.ok(m.cancel(second))
	third := m.maintain(hostsNamed("a"))
	m.after(31 * time.Minute)
	m.says(third, "Failed", "timed out after 30m0s: a runs a coordinator, and so does b, whose maintenance is unfinished")
	m.stages("a=due b=down!")
}

func TestAResumedMaintenanceWaitsForTheQuorumToo(t *testing.T) {
	m := maintainable(t, "a", "b", "elsewhere")
	m.ok(m.cancel(m.maintain(hostsNamed("a"))))
	m.stages("a=down!")
	m.coordinators[1].Health.Healthy = false
	resumed := m.maintain(&droverv1.MaintenanceSpec{Resume: true})
	m.says(resumed, "Running", "the quorum needs it until b is healthy")
	m.coordinators[1].Health.Healthy = true
	m.advance()
	m.says(resumed, "Running", "a is AwaitingWork")
}

func TestAWaveThatWasPlannedBesideAnotherIsCheckedAgainInTheTurn(t *testing.T) {
	m := maintainable(t, "a", "b", "elsewhere")
	var runs []string
	for _, host := range []string{"a", "b"} {
		response, err := m.tryMaintain(hostsNamed(host))
		m.ok(err)
		name := response.GetMaintenance().GetMetadata().GetName()
		for !rolling.BetweenWaves(m.named(name)) {
			m.commit(m.next(name))
		}
		runs = append(runs, name)
	}
	first, second := m.next(runs[0]), m.next(runs[1])
	m.commit(first)
	m.commit(second)
	m.advance()
	m.stages("a=down! b=due")
}

func TestTwoMaintenancesKeepToOneZoneAndLeaveAHostInService(t *testing.T) {
	m := maintainable(t)
	first := m.maintain(hostsNamed("a, b"))
	second := m.maintain(hostsNamed("c, d"))
	m.stages("a=down! b=down! c=down! d=due")
	m.reports(second, "c", workDone)
	m.stages("a=down! b=down! d=down!")
	m.says(m.maintain(hostsNamed("c")), "Running", "because no host would be left in service")

	_, err := call(m.cluster, hostctl.Label, &droverv1.LabelRequest{
		Hosts: []string{"c"}, Set: map[string]string{"topology.kubernetes.io/zone": "x"},
	})
	m.ok(err)
	m.reports(second, "d", workDone)
	m.stages("a=down! b=down! c=due")
	m.reports(first, "a", workDone)
	m.reports(first, "b", workDone)
	m.stages("c=down!")
}

func TestTwoMaintenancesStopOneReplicaBetweenThem(t *testing.T) {
	m := maintainable(t)
	m.replicas("Restart")
	specs := []*droverv1.MaintenanceSpec{hostsNamed("a"), hostsNamed("b")}
	specs[0].AllowStops, specs[1].AllowStops = true, true
	first, second := m.maintain(specs[0]), m.maintain(specs[1])
	m.says(second, "Running", "waiting for the drains of maintenance "+first)
	m.sees("r1", domainStopped)
	m.advance()
	m.says(second, "Running", "r2 cannot be stopped while a cordoned host keeps r1 down")
	m.reports(first, "a", workDone)
	m.says(first, "Running", "a is RestartingVMs")
	m.says(second, "Running", "r1 must run again")
	m.doing("")
	m.sees("r1", domainRunning)
	m.advance()
	m.says(first, "Succeeded", "")
	m.doing("r2 stops")
}

func TestAStopThatAFailedMigrationNeedsIsJudgedAndConfirmed(t *testing.T) {
	m := maintainable(t)
	m.configure("evictionPolicy: {maxMigrationAttemptsPerVM: 1}")
	m.replicas("LiveMigrate")
	run := m.maintain(hostsNamed("a"))
	m.ends("r1", false)
	m.advance()
	m.says(run, "Blocked", "it would stop r1, which has not been confirmed")
	m.doing("")

	spec := proto.CloneOf(m.named(run).GetSpec())
	spec.ConfirmedStops = []string{"r1"}
	_, err := call(m.cluster, control.Maintain, &droverv1.MaintainRequest{Maintenance: run, Spec: spec})
	m.ok(err)
	m.advance()
	m.doing("r1 stops")
}

func TestFailedMigrationsNeverStopTwoReplicasEvenWithConsent(t *testing.T) {
	m := maintainable(t)
	m.configure("evictionPolicy: {maxMigrationAttemptsPerVM: 1}")
	m.replicas("LiveMigrate")
	spec := hostsNamed("a, b")
	spec.AllowStops = true
	run := m.maintain(spec)
	m.ends("r1", false)
	m.ends("r2", false)
	m.advance()
	m.says(run, "Failed", "needs a stop that was not planned. Of the group service, r1 and r2 on a and b would be down together")
	m.doing("")
}

func TestOneWorkerAtATimeHasAHost(t *testing.T) {
	m := maintainable(t)
	run := m.maintain(hostsNamed("a"))
	m.refused(m.tryReport(run, "a", workStarted, ""), apierror.Invalid, "worker")
	m.ok(m.tryReport(run, "a", workStarted, "ann"))
	entries := len(m.log)
	m.ok(m.tryReport(run, "a", workStarted, "ann"))
	if len(m.log) != entries {
		t.Error("the renewal of a claim was written to the log")
	}
	m.refused(m.tryReport(run, "a", workStarted, "bob"), apierror.InUse, "worked on by ann")
	m.refused(m.tryReport(run, "a", workDone, ""), apierror.InUse, "worked on by ann")
	m.goneWorker = "ann"
	m.ok(m.tryReport(run, "a", workStarted, "bob"))
	m.refused(m.tryReport(run, "a", workDone, "ann"), apierror.InUse, "worked on by bob")
	m.ok(m.tryReport(run, "a", workDone, "bob"))
}

func TestNoWorkBeginsOnAHostThatHasBeenUncordoned(t *testing.T) {
	m := maintainable(t)
	run := m.maintain(hostsNamed("a"))
	m.uncordon("a", false)
	m.refused(m.tryReport(run, "a", workStarted, "ann"), apierror.WrongPhase, "a has been uncordoned")
	m.advance()
	m.says(run, "Failed", "a has been uncordoned since its drain")
}

func TestAHostWhoseLabelIsRemovedIsSkipped(t *testing.T) {
	m := maintainable(t)
	spec := hostsNamed("a, b")
	spec.MaxHosts = 1
	run := m.maintain(spec)
	_, err := call(m.cluster, hostctl.Label, &droverv1.LabelRequest{Hosts: []string{"b"}, Remove: []string{state.MaintenanceLabel}})
	m.ok(err)
	m.reports(run, "a", workDone)
	m.says(run, "Succeeded", "1 host maintained")
}

func TestEveryMaintenanceEnds(t *testing.T) {
	t.Run("by its deadline", func(t *testing.T) {
		m := maintainable(t)
		run := m.maintain(hostsNamed("a"))
		m.after(rolling.DefaultWaveTimeout + time.Second)
		m.says(run, "Failed", "it did not finish a wave within 168h0m0s: wave 1: a is AwaitingWork")
		m.refused(m.cancel(run), apierror.WrongPhase, "it has ended as Failed")
	})
	t.Run("by a cancel, which cancels its drains", func(t *testing.T) {
		m := maintainable(t)
		m.run("web", "1Gi", "", "a")
		run := m.maintain(hostsNamed("a"))
		deletion := &droverv1.DeleteRequest{Kind: state.KindMaintenance, Name: run}
		_, err := call(m.cluster, control.Delete, deletion)
		m.refused(err, apierror.WrongPhase, "drover cancel maintenance "+run)
		m.ok(m.cancel(run))
		m.says(run, "Cancelled", "")
		m.drainIs("Running", "cancelled")
		m.stages("a=down!")
		_, err = call(m.cluster, control.Delete, deletion)
		m.ok(err)
	})
	t.Run("at a host that cannot be emptied", func(t *testing.T) {
		m := maintainable(t)
		m.run("pinned", "1Gi", "evictionStrategy: LiveMigrateOnly, nodeSelector: {kubernetes.io/hostname: a}", "a")
		run := m.maintain(hostsNamed("a, b"))
		m.reports(run, "b", workDone)
		m.says(run, "Failed", "a cannot be emptied, as pinned is blocked")
		m.stages("a=due")
	})
	t.Run("with a restore", func(t *testing.T) {
		m := maintainable(t)
		run := m.maintain(hostsNamed("a"))
		m.restore(m.save())
		if m.named(run) != nil {
			t.Errorf("the restored cluster has %v", m.named(run))
		}
		m.stages("a=down!")
	})
}

func TestOnlyTheNewestMaintenancesAreKept(t *testing.T) {
	m := maintainable(t)
	var runs []string
	for range 22 {
		runs = append(runs, m.maintain(hostsNamed("a")))
		m.reports(runs[len(runs)-1], "a", workDone)
		m.after(time.Second)
	}
	if m.named(runs[0]) != nil || m.named(runs[1]) == nil {
		t.Errorf("the oldest is %v, and the next %v", m.named(runs[0]), m.named(runs[1]))
	}
}

func TestAMaintenanceWaitsForTheUpgradeOfEveryCoordinator(t *testing.T) {
	m := &maintainer{cluster: firstRelease(t)}
	_, err := m.tryMaintain(hostsNamed("a"))
	m.refused(err, apierror.WrongPhase, "until the upgrade of every coordinator")
}

// BenchmarkMaintenanceInTheTurn measures the calls that a maintenance of 5,000 hosts makes in the leader's turn.
func BenchmarkMaintenanceInTheTurn(b *testing.B) {
	var described state.Description
	for i := range 5000 {
		meta := &droverv1.ObjectMeta{Name: fmt.Sprint("host-", i), Labels: map[string]string{state.MaintenanceLabel: "due"}}
		described.Objects = append(described.Objects, &droverv1.Host{Metadata: meta, Spec: new(droverv1.HostSpec)})
	}
	s, err := described.Consume()
	if err != nil {
		b.Fatal(err)
	}
	m := &maintainer{cluster: &cluster{tester: b, state: s, fleet: scheduler.Of(s), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}}
	request := &droverv1.MaintainRequest{Spec: &droverv1.MaintenanceSpec{Resume: true}}
	measure := func(name string, decide func(*txn.Turn) error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				turn := txn.NewTurn(m.state, scheduler.Of(m.state), m.now, [32]byte{})
				b.StartTimer()
				if err := decide(turn); err != nil || len(turn.Changes()) == 0 {
					b.Fatalf("nothing was stored: %v", err)
				}
			}
		})
	}
	measure("start", func(t *txn.Turn) error { _, err := control.Maintain(t, request); return err })

	response, err := m.tryMaintain(request.GetSpec())
	m.ok(err)
	name := response.GetMaintenance().GetMetadata().GetName()
	m.commit(m.next(name))
	wave := m.next(name)
	measure("wave", func(t *txn.Turn) error { return control.StoreStep(t, wave) })
}
