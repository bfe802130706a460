package daemon_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// startHosts connects empty hosts, and returns once they are ready. Each agent follows the leader until the test ends.
func (c *cluster) startHosts(names ...string) {
	var agents sync.WaitGroup
	c.Cleanup(agents.Wait)
	for i, name := range names {
		model := cpu.Builtin().Model([]string{"Haswell-noTSX", "Nehalem"}[i%2])
		report := &nodev1.ConnectRequest{Report: &nodev1.Report{Host: &droverv1.HostStatus{
			Phase: droverv1.HostPhase_HOST_PHASE_READY, AgentVersion: "test", Level: uint32(version.CurrentLevel()),
			Uuid: name, JournalId: name, BootId: "1",
			Allocatable: &droverv1.Resources{Cpu: "8", Memory: "16Gi"},
			Cpu:         &droverv1.CPU{Architecture: "x86_64", Vendor: model.Vendor, Model: model.Name, Features: model.Features.Names()},
			Pools:       []*droverv1.Pool{{Name: "nfs", Id: "1"}, {Name: "local", Id: name, Local: true}},
			Networks:    []string{"lan", "dmz"},
		}}}
		for _, m := range c.members {
			sessions := nodev1.NewSessionServiceClient(c.dial(m, c.issue(pki.Host, name)))
			agents.Go(func() { keepReporting(c.Context(), sessions, report) })
		}
	}
	admin := c.admin()
	c.eventually("the hosts are ready, and the cluster has this build's level", func() bool {
		ready := must(admin.List(c.ctx(), &droverv1.ListRequest{Kind: state.KindHost, FieldSelector: "status.phase=Ready"}))
		level := must(admin.Cluster.GetStatus(c.ctx(), new(droverv1.GetStatusRequest))).GetLevel()
		return len(ready) == len(names) && version.Level(level) == version.CurrentLevel()
	})
}

// keepReporting sends a report to one coordinator again and again. Only the leader keeps the stream open.
func keepReporting(ctx context.Context, sessions nodev1.SessionServiceClient, report *nodev1.ConnectRequest) {
	var stream nodev1.SessionService_ConnectClient
	for ticks := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-ticks {
		if stream == nil {
			stream, _ = sessions.Connect(ctx)
		}
		if stream != nil && stream.Send(report) != nil {
			stream = nil
		}
	}
}

// awaitMaintenance returns a maintenance once a condition holds for it.
func (c *cluster) awaitMaintenance(api *client.Client, name string, holds func(*droverv1.Maintenance) bool) (run *droverv1.Maintenance) {
	c.Helper()
	if err := api.WaitFor(c.ctx(), state.KindMaintenance, name, func(typed object.Typed) (bool, error) {
		run, _ = typed.(*droverv1.Maintenance)
		return holds(run), nil
	}); err != nil {
		c.Fatalf("%v; the maintenance is %v", err, run)
	}
	return run
}

func awaitsWorkOn(host string) func(*droverv1.Maintenance) bool {
	return func(run *droverv1.Maintenance) bool {
		return slices.Contains(rolling.HostsIn(run, rolling.AwaitingWork), host)
	}
}

func TestAMaintenanceIsDrivenOverGRPCAndOutlivesItsLeader(t *testing.T) {
	c := newCluster(t, 3)
	c.startHosts("c1", "c2", "c3", "h1")
	operator := c.clientOf(c.issue(pki.Operator, "op"))
	maintain := func(host string) string {
		spec := &droverv1.MaintenanceSpec{Selector: state.HostnameLabel + "=" + host, Settle: durationpb.New(0)}
		return must(operator.Maintenance.Maintain(c.ctx(), &droverv1.MaintainRequest{Spec: spec})).GetMaintenance().GetMetadata().GetName()
	}
	report := func(name, host, worker string, event droverv1.WorkEvent) error {
		request := &droverv1.ReportWorkRequest{Maintenance: name, Host: host, Worker: worker, Event: event}
		_, err := operator.Maintenance.ReportWork(c.ctx(), request)
		return err
	}
	waitsFor := func(phrase string) func(*droverv1.Maintenance) bool {
		return func(run *droverv1.Maintenance) bool {
			return run.GetStatus().GetWait() != nil && strings.Contains(run.GetStatus().GetMessage(), phrase)
		}
	}

	leader, followers := c.roles()
	firstHost, secondHost := leader.name(), followers[0].name()
	first := maintain(firstHost)
	c.awaitMaintenance(operator, first, awaitsWorkOn(firstHost))
	second := maintain(secondHost)
	c.awaitMaintenance(operator, second, waitsFor("which runs a coordinator"))
	if err := report(first, firstHost, "ann", droverv1.WorkEvent_WORK_EVENT_STARTED); err != nil {
		t.Fatal(err)
	}

	// The work takes the leader down. The next leader has never heard from the worker, and still honours its claim.
	c.takeDown(leader)
	c.refused(report(first, firstHost, "bob", droverv1.WorkEvent_WORK_EVENT_STARTED), "is being worked on by ann")
	if err := report(first, firstHost, "ann", droverv1.WorkEvent_WORK_EVENT_DONE); err != nil {
		t.Fatal(err)
	}
	ended := c.awaitMaintenance(operator, first, func(run *droverv1.Maintenance) bool { return object.Over(run) })
	if ended.GetStatus().GetPhase() != droverv1.JobPhase_JOB_PHASE_SUCCEEDED {
		t.Fatalf("the first maintenance ended as %v", ended.GetStatus())
	}
	c.awaitMaintenance(operator, second, waitsFor("until "+firstHost+" is healthy"))
	c.start(leader)
	c.awaitMaintenance(operator, second, awaitsWorkOn(secondHost))

	cancel := &droverv1.CancelJobRequest{Job: &droverv1.CancelJobRequest_Maintenance{Maintenance: second}}
	if status := must(operator.Maintenance.CancelJob(c.ctx(),
		cancel)).GetStatus(); status.GetPhase() != droverv1.JobPhase_JOB_PHASE_CANCELLED {
		t.Errorf("after the cancel it is %v", status)
	}
	c.refused(report(second, secondHost, "", droverv1.WorkEvent_WORK_EVENT_DONE), "has ended as Cancelled")
}

func TestAMaintenanceNeedsItsHostsNamedAndTimesThatFit(t *testing.T) {
	c := newCluster(t, 1)
	for phrase, spec := range map[string]*droverv1.MaintenanceSpec{
		"needs either selector or all":   {Selector: " "},
		"cannot both resume and restart": {Resume: true, Restart: true},
		"less than healthTimeout":        {All: true, Settle: durationpb.New(time.Hour)},
		"must be from 1s":                {All: true, WaveTimeout: durationpb.New(-time.Second)},
		"label selector":                 {Selector: "a in b"},
		"no host matches":                {All: true},
	} {
		_, err := c.admin().Maintenance.Maintain(c.ctx(), &droverv1.MaintainRequest{Spec: spec})
		c.refused(err, phrase)
	}
}
