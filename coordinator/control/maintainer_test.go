package control_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	workStarted = droverv1.WorkEvent_WORK_EVENT_STARTED
	workDone    = droverv1.WorkEvent_WORK_EVENT_DONE
	workFailed  = droverv1.WorkEvent_WORK_EVENT_FAILED
)

// maintainer adds to a cluster the part of the leader that advances maintenances.
type maintainer struct {
	*cluster
	coordinators []*droverv1.Member
	// goneWorker has stopped renewing its claims.
	goneWorker string
}

// maintainable returns a cluster of the hosts a, b, c and d. Those named run a healthy coordinator.
func maintainable(t *testing.T, coordinators ...string) *maintainer {
	m := &maintainer{cluster: ranked(t, "8Gi", "8Gi", "8Gi", "8Gi")}
	for _, name := range coordinators {
		m.coordinators = append(m.coordinators, &droverv1.Member{Name: name, Voter: true, Health: &droverv1.MemberHealth{Healthy: true}})
	}
	return m
}

// hostsNamed returns a spec for some hosts, with no time to settle.
func hostsNamed(names string) *droverv1.MaintenanceSpec {
	return &droverv1.MaintenanceSpec{Selector: state.HostnameLabel + " in (" + names + ")", Settle: durationpb.New(0)}
}

func (m *maintainer) tryMaintain(spec *droverv1.MaintenanceSpec) (*droverv1.MaintainResponse, error) {
	return call(m.cluster, control.Maintain, &droverv1.MaintainRequest{Spec: spec})
}

// maintain returns the name of the maintenance, once that has gone as far as it can.
func (m *maintainer) maintain(spec *droverv1.MaintenanceSpec) string {
	m.Helper()
	response, err := m.tryMaintain(spec)
	m.ok(err)
	m.advance()
	return response.GetMaintenance().GetMetadata().GetName()
}

func (m *maintainer) named(name string) *droverv1.Maintenance {
	return state.Setting[*droverv1.Maintenance](m.state, name)
}

func (m *maintainer) next(name string) *rolling.Step {
	return rolling.Next(m.state, m.named(name), m.coordinators, m.now)
}

func (m *maintainer) commit(step *rolling.Step) {
	m.ok(m.turn(func(t *txn.Turn) error { return control.SendStep(t, step, control.PlanStep(m.state, step)) }))
	m.ok(m.turn(func(t *txn.Turn) error { return control.StoreStep(t, step) }))
}

// advance takes steps until every maintenance waits. It keeps nothing between them, as if each had a new leader.
func (m *maintainer) advance() {
	m.Helper()
	for range 100 {
		m.pass(0)
		progress := false
		for run := range rolling.Active(m.state) {
			if step := m.next(run.GetMetadata().GetName()); step != nil {
				m.commit(step)
				progress = true
			}
		}
		if !progress {
			return
		}
	}
	m.Fatalf("the maintenances never come to rest")
}

func (m *maintainer) after(d time.Duration) {
	m.now = m.now.Add(d)
	m.advance()
}

func (m *maintainer) tryReport(name, host string, event droverv1.WorkEvent, worker string) error {
	request := &droverv1.ReportWorkRequest{Maintenance: name, Host: host, Event: event, Worker: worker, Message: "exit status 3"}
	return m.turn(func(t *txn.Turn) error {
		_, err := control.ReportWork(t, request, func(worker string) bool { return worker == m.goneWorker })
		return err
	})
}

func (m *maintainer) reports(name, host string, event droverv1.WorkEvent) {
	m.Helper()
	m.ok(m.tryReport(name, host, event, ""))
	m.advance()
}

func (m *maintainer) cancel(name string) error {
	request := &droverv1.CancelJobRequest{Job: &droverv1.CancelJobRequest_Maintenance{Maintenance: name}}
	_, err := call(m.cluster, control.CancelMaintenance, request)
	return err
}

// says checks a maintenance's phase, and that its message has the phrase.
func (m *maintainer) says(name, phase, phrase string) {
	m.Helper()
	if status := m.named(name).GetStatus(); spelling.Of(status.GetPhase()) != phase || !strings.Contains(status.GetMessage(), phrase) {
		m.Fatalf("the maintenance is %v, want %s with %q", status, phase, phrase)
	}
}

// stages checks the hosts that are labelled or cordoned, written as "a=down! b=due". The "!" is a cordon.
func (m *maintainer) stages(want string) {
	m.Helper()
	var got []string
	for h := range m.state.Hosts() {
		stage, _ := h.Label(state.MaintenanceLabel)
		if h.Object.GetSpec().GetUnschedulable() {
			stage += "!"
		}
		if stage != "" {
			got = append(got, h.Name+"="+stage)
		}
	}
	if strings.Join(got, " ") != want {
		m.Fatalf("the hosts are %q, want %q", got, want)
	}
}

// replicas runs the members r1 on a and r2 on b of one group.
func (m *maintainer) replicas(strategy string) {
	m.ok(m.apply(setting("VMGroup", "service", "")))
	m.run("r1", "1Gi", "group: service, evictionStrategy: "+strategy, "a")
	m.run("r2", "1Gi", "group: service, evictionStrategy: "+strategy, "b")
}
