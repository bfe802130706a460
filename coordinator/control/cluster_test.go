package control_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// cluster plays the leader and the agents. Its state is a follower's: it is only ever changed by
// replaying entries from their bytes.
type cluster struct {
	tester
	state   *state.State
	fleet   *scheduler.Fleet
	backlog txn.Backlog
	now     time.Time
	turns   uint64
	facts   map[string]*droverv1.HostStatus
	log     [][]byte
	// slowRoll leaves roll calls to the test. Otherwise every host answers at once.
	slowRoll bool
	// slowPlans leaves the plans that drains ask for to the test. Otherwise each is made at once.
	slowPlans bool
}

func newCluster(t tester) *cluster {
	c := firstRelease(t)
	c.raiseLevel()
	return c
}

func (c *cluster) raiseLevel() {
	c.ok(c.turn(func(t *txn.Turn) error { return t.RaiseLevel(version.CurrentLevel()) }))
}

// firstRelease returns a cluster in which some coordinator has yet to be upgraded.
func firstRelease(t tester) *cluster {
	c := &cluster{
		tester: t, state: state.New(), fleet: scheduler.Of(state.New()), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		facts: map[string]*droverv1.HostStatus{},
	}
	c.ok(c.turn(func(t *txn.Turn) error { return t.OpenTerm("c1", "192.0.2.1:7420") }))
	return c
}

func (c *cluster) ok(err error) {
	c.Helper()
	if err != nil {
		c.Fatalf("%v", err)
	}
}

func (c *cluster) refused(err error, reason droverv1.ErrorReason, phrase string) {
	c.Helper()
	if apierror.Reason(err) != reason || !strings.Contains(err.Error(), phrase) {
		c.Fatalf("got %v, want %s with %q", err, reason, phrase)
	}
}

func (c *cluster) turn(decide func(*txn.Turn) error) error {
	c.Helper()
	c.turns++
	var seed [32]byte
	copy(seed[:], fmt.Sprint(c.turns))
	turn := txn.NewTurn(c.state, c.fleet, c.now, seed)
	turn.Resume(&c.backlog)
	refusal := decide(turn)
	unfinished, err := control.Settle(turn, false)
	c.ok(err)
	if len(turn.Entry().GetCommands()) > 0 {
		data, err := proto.Marshal(turn.Entry())
		c.ok(err)
		c.log, c.state = append(c.log, data), c.replay(c.state, data)
	}
	if c.state.Revision() != turn.State().Revision() {
		c.Fatalf("the leader expected revision %d, and the log gives %d", turn.State().Revision(), c.state.Revision())
	}
	if !c.slowRoll && vmctl.AwaitsRollCall(c.state, 0) {
		c.callRoll()
	}
	if _, wanted := c.backlog.NextPlan(); wanted && !c.slowPlans {
		c.takePlan(c.makePlan())
	} else if unfinished {
		c.ok(c.turn(func(*txn.Turn) error { return nil }))
	}
	return refusal
}

func (c *cluster) makePlan() jobctl.Plan {
	request, wanted := c.backlog.NextPlan()
	if !wanted {
		c.Fatalf("no drain has asked for a plan")
	}
	return jobctl.MakePlan(scheduler.Of(c.state), request)
}

func (c *cluster) takePlan(plan jobctl.Plan) {
	c.ok(c.turn(func(t *txn.Turn) error { return jobctl.TakePlan(t, plan) }))
}

// planAndDrain is the leader's Drain, all in one turn.
func planAndDrain(t *txn.Turn, request *droverv1.DrainRequest) (*droverv1.DrainResponse, error) {
	plan, err := jobctl.PlanDrain(t.Fleet(), request)
	if err != nil {
		return nil, err
	}
	return jobctl.Drain(t, request, plan)
}

func (c *cluster) callRoll() {
	c.ok(c.turn(func(t *txn.Turn) error { _, err := vmctl.EndRollCall(t, c.state.Revision()); return err }))
}

func (c *cluster) replay(s *state.State, data []byte) *state.State {
	c.Helper()
	entry := new(storev1.Entry)
	c.ok(proto.Unmarshal(data, entry))
	s = s.Clone()
	for _, command := range entry.GetCommands() {
		_, err := s.Apply(command, entry.GetTime())
		c.ok(err)
	}
	return s
}

func call[Request, Response any](
	c *cluster, method func(*txn.Turn, *Request) (*Response, error), request *Request,
) (response *Response, err error) {
	c.Helper()
	err = c.turn(func(t *txn.Turn) (err error) { response, err = method(t, request); return err })
	return response, err
}

func (c *cluster) pass(d time.Duration) {
	c.now = c.now.Add(d)
	c.ok(c.turn(control.Tick))
}

// join connects a host with that CPU model and memory.
func (c *cluster) join(name, model, memory string) {
	m := cpu.Builtin().Model(model)
	c.facts[name] = &droverv1.HostStatus{
		Phase: droverv1.HostPhase_HOST_PHASE_READY, AgentVersion: "test", Level: uint32(version.CurrentLevel()), Uuid: name,
		JournalId: name, BootId: "1", Address: name + ":7422",
		Allocatable:  &droverv1.Resources{Cpu: "64", Memory: memory},
		Cpu:          &droverv1.CPU{Architecture: "x86_64", Vendor: m.Vendor, Model: model, Features: m.Features.Names()},
		MachineTypes: []string{"pc-q35-7.2"}, Networks: []string{"lan"}, Pools: []*droverv1.Pool{{Name: "shared", Id: "1"}},
		LibvirtVersion: "9.0.0", QemuVersion: "7.2.0",
		Platform: &droverv1.HostPlatform{
			KernelVersion: "6.1.0", SecurityDriver: droverv1.SecurityDriver_SECURITY_DRIVER_NONE, Userfaultfd: new(true), RingReset: new(true),
			Mtus: map[string]uint32{"lan": 1500},
		},
	}
	c.report(name, new(nodev1.Report))
}

func (c *cluster) report(host string, report *nodev1.Report) {
	c.Helper()
	report.Host = c.facts[host]
	c.ok(c.turn(func(t *txn.Turn) error { _, err := control.Report(t, host, report, nil); return err }))
}

func (c *cluster) silence(host string) {
	c.ok(c.turn(func(t *txn.Turn) error { _, err := hostctl.Silent(t, host, "silent", c.now); return err }))
}

// sees has a VM's host report on it.
func (c *cluster) sees(name string, domain nodev1.DomainState) {
	c.Helper()
	vm := c.state.VM(name)
	seen := &nodev1.Observation{Uid: vm.GetMetadata().GetUid(), Generation: vm.GetStatus().GetHostGeneration(), State: domain}
	c.report(vm.GetStatus().GetHost(), &nodev1.Report{Vms: []*nodev1.Observation{seen}})
}

// reaches has one end of a migration report a stage.
func (c *cluster) reaches(m *droverv1.Migration, host string, stage nodev1.Stage, problem string) {
	c.Helper()
	c.report(host, &nodev1.Report{Handovers: []*nodev1.HandoverStatus{{Id: m.GetMetadata().GetUid(), Stage: stage, Error: problem}}})
}

func (c *cluster) request(manifests ...string) *droverv1.ApplyRequest {
	c.Helper()
	documents, err := manifest.Read("test", []byte(strings.Join(manifests, "\n---\n")))
	c.ok(err)
	request := &droverv1.ApplyRequest{Level: uint32(version.CurrentLevel())}
	for _, document := range documents {
		request.Objects = append(request.Objects, object.Wrap(document.Object))
	}
	c.ok(control.CheckApply(request))
	return request
}

func (c *cluster) apply(manifests ...string) error {
	c.Helper()
	_, err := call(c, control.Apply, c.request(manifests...))
	return err
}

// vm returns the manifest of a VM that reserves exactly that memory.
func vm(name, memory, more string) string {
	return fmt.Sprintf("{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: %s}, spec: {vcpus: 1, memory: 1Gi, "+
		"resources: {requests: {memory: %s}}, %s}}", name, memory, more)
}

// run boots a VM on a host, by cordoning the others meanwhile.
func (c *cluster) run(name, memory, more, host string) {
	c.Helper()
	c.runManifest(name, vm(name, memory, more), host)
}

func (c *cluster) runManifest(name, manifest, host string) {
	c.Helper()
	others := slices.DeleteFunc(slices.Collect(c.state.Hosts()), func(h *state.Host) bool { return h.Name == host })
	for _, h := range others {
		_, err := call(c, hostctl.Cordon, &droverv1.CordonRequest{Host: h.Name})
		c.ok(err)
	}
	c.ok(c.apply(manifest))
	for _, h := range others {
		_, err := call(c, hostctl.Uncordon, &droverv1.UncordonRequest{Host: h.Name})
		c.ok(err)
	}
	c.sees(name, domainRunning)
	c.is(name, "Running on "+host)
}

func (c *cluster) migrate(name, target string) (*droverv1.Migration, error) {
	c.Helper()
	response, err := call(c, migration.Migrate, &droverv1.MigrateRequest{Vm: name, Target: target})
	return response.GetMigration(), err
}

func (c *cluster) begin(name, target string) *droverv1.Migration {
	c.Helper()
	m, err := c.migrate(name, target)
	c.ok(err)
	return m
}

// move takes a VM through a migration without faults.
func (c *cluster) move(name, target string) {
	c.Helper()
	m := c.begin(name, target)
	c.reaches(m, target, nodev1.Stage_STAGE_ARRIVED, "")
	c.reaches(m, m.GetStatus().GetSource(), nodev1.Stage_STAGE_RELEASED, "")
	c.is(name, "Running on "+target)
}

// is checks a VM against "PHASE" or "PHASE on HOST".
func (c *cluster) is(name, want string) {
	c.Helper()
	status := c.state.VM(name).GetStatus()
	if got := strings.TrimSuffix(spelling.Of(status.GetPhase())+" on "+status.GetHost(), " on "); got != want {
		c.Fatalf("%s is %q (%s), want %q", name, got, status.GetMessage(), want)
	}
}

// stands checks a migration's phase, and that its message or warning has the phrase.
func (c *cluster) stands(m *droverv1.Migration, phase, phrase string) {
	c.Helper()
	status := c.state.Migration(m.GetMetadata().GetName()).GetStatus()
	if spelling.Of(status.GetPhase()) != phase || !strings.Contains(status.GetMessage()+status.GetWarning(), phrase) {
		c.Fatalf("the migration is %v, want %s with %q", status, phase, phrase)
	}
}

// reserved checks the memory that is held on the hosts, in the order of their names.
func (c *cluster) reserved(want string) {
	c.Helper()
	var got []string
	for h := range c.state.Hosts() {
		got = append(got, h.Used.Memory.String())
	}
	if strings.Join(got, " ") != want {
		c.Fatalf("the hosts have %v reserved, want %s", got, want)
	}
}

func (c *cluster) told(phrase string) {
	c.Helper()
	var all []string
	for event := range c.state.Events(0) {
		all = append(all, event.GetName()+": "+event.GetMessage())
	}
	if text := strings.Join(all, "\n"); !strings.Contains(text, phrase) {
		c.Fatalf("no event says %q:\n%s", phrase, text)
	}
}

const (
	domainRunning = nodev1.DomainState_DOMAIN_STATE_RUNNING
	domainStopped = nodev1.DomainState_DOMAIN_STATE_STOPPED
	domainFailed  = nodev1.DomainState_DOMAIN_STATE_FAILED
)
