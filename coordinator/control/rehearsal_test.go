package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/rehearsal"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	noFault     = droverv1.Fault_FAULT_UNSPECIFIED
	guestFault  = droverv1.Fault_FAULT_GUEST
	linkFault   = droverv1.Fault_FAULT_LINK
	hostsFault  = droverv1.Fault_FAULT_HOSTS
	stacksFault = droverv1.Fault_FAULT_STACKS
)

// twins has the hosts a and b of one stack and c and d of another. The VMs x and x2 on a and y on b have the same hardware.
func twins(t *testing.T) *cluster {
	c := newCluster(t)
	for host, model := range map[string]string{"a": "Westmere", "b": "Westmere", "c": "Haswell", "d": "Haswell"} {
		c.join(host, model, "8Gi")
	}
	c.run("x", "1Gi", "", "a")
	c.run("x2", "1Gi", "", "a")
	c.run("y", "1Gi", "", "b")
	return c
}

func (c *cluster) rehearse(name, target string) (*droverv1.Rehearsal, error) {
	c.Helper()
	response, err := call(c, func(t *txn.Turn, request *droverv1.RehearseRequest) (*droverv1.RehearseResponse, error) {
		proposed, refusal := rehearsal.Propose(t.Base(), request, t.Now())
		return rehearsal.Rehearse(t, request, proposed, refusal)
	}, &droverv1.RehearseRequest{Vm: name, Target: target})
	return response.GetRehearsal(), err
}

// concludes has a rehearsal's source report a fault, or none.
func (c *cluster) concludes(r *droverv1.Rehearsal, fault droverv1.Fault) {
	c.Helper()
	result := &nodev1.RehearsalResult{Id: r.GetMetadata().GetUid(), Phase: droverv1.RehearsalPhase_REHEARSAL_PHASE_PASSED}
	if fault != noFault {
		result.Phase, result.Fault, result.Message = droverv1.RehearsalPhase_REHEARSAL_PHASE_FAILED, fault, "the cause"
	}
	c.report(r.GetSpec().GetSource(), &nodev1.Report{Rehearsals: []*nodev1.RehearsalResult{result}})
}

func (c *cluster) tries(name, target string, fault droverv1.Fault) {
	c.Helper()
	r, err := c.rehearse(name, target)
	c.ok(err)
	c.concludes(r, fault)
}

// verdicts checks what explain says of c and d for x, x2 and y: + is rehearsed, ? is reasoned and - is refused.
func (c *cluster) verdicts(want string) {
	c.Helper()
	for _, fleet := range []*scheduler.Fleet{c.fleet, scheduler.Of(c.state)} {
		var got []string
		for _, name := range []string{"x", "x2", "y"} {
			signs, ratings := "", fleet.Explain(c.state.VM(name)).GetRatings()
			for _, host := range []string{"c", "d"} {
				switch i := slices.IndexFunc(ratings, func(r *droverv1.Rating) bool { return r.GetHost() == host }); {
				case i < 0:
					signs += "-"
				case ratings[i].GetReasoned():
					signs += "?"
				default:
					signs += "+"
				}
			}
			got = append(got, signs)
		}
		if strings.Join(got, " ") != want {
			c.Fatalf("the verdicts are %v, want %s", got, want)
		}
	}
}

func (c *cluster) rehearsalIs(r *droverv1.Rehearsal, phase, phrase string) {
	c.Helper()
	status := state.Setting[*droverv1.Rehearsal](c.state, r.GetMetadata().GetName()).GetStatus()
	if spelling.Of(status.GetPhase()) != phase || !strings.Contains(status.GetMessage(), phrase) {
		c.Fatalf("the rehearsal is %v, want %s with %q", status, phase, phrase)
	}
}

func TestWhomAVerdictHoldsFor(t *testing.T) {
	for fault, want := range map[droverv1.Fault]string{
		noFault: "++ ++ ++", guestFault: "-? ?? ??", linkFault: "-? -? ??", hostsFault: "-? -? ??", stacksFault: "-- -- --",
	} {
		t.Run(fault.String(), func(t *testing.T) {
			c := twins(t)
			c.verdicts("?? ?? ??")
			c.tries("x", "c", fault)
			c.verdicts(want)
			c.tries("x", "c", noFault) // it always tries afresh
			c.verdicts("++ ++ ++")
		})
	}
}

func TestTwinsThatDisagreeAreJudgedApart(t *testing.T) {
	c := twins(t)
	c.tries("x", "c", stacksFault)
	c.tries("y", "d", noFault)
	c.verdicts("-+ -+ ++")
}

func TestAQEMUThatStartsOnNoTwinIsBlamedOnTheStacks(t *testing.T) {
	c := twins(t)
	c.tries("x", "c", hostsFault)
	c.tries("y", "c", hostsFault)
	c.verdicts("-? -? -?")
	c.tries("y", "d", hostsFault)
	c.verdicts("-- -- --")
}

func TestAVerdictLastsUntilAStackOrTheHardwareChanges(t *testing.T) {
	c := twins(t)
	c.tries("x", "c", stacksFault)
	c.pass(48 * time.Hour)
	c.verdicts("-- -- --")
	c.facts["d"].QemuVersion = "7.2.1"
	c.report("d", new(nodev1.Report))
	c.verdicts("-? -? -?")

	y := c.state.VM("y")
	c.report("b", &nodev1.Report{Vms: []*nodev1.Observation{{
		Uid: y.GetMetadata().GetUid(), Generation: y.GetStatus().GetHostGeneration(), State: domainRunning,
		Platform: &droverv1.GuestPlatform{DeviceModels: []string{"video qxl"}},
	}}})
	c.verdicts("-? -? ??")
}

func TestAFaultOfAHostLapses(t *testing.T) {
	for name, mend := range map[string]func(*cluster){
		"after an hour": func(c *cluster) { c.pass(time.Hour) },
		"at a reboot": func(c *cluster) {
			c.facts["c"].BootId = "2"
			c.report("c", new(nodev1.Report))
			c.pass(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := twins(t)
			c.tries("x", "c", linkFault)
			c.pass(time.Minute)
			c.verdicts("-? -? ??")
			mend(c)
			c.verdicts("?? ?? ??")
		})
	}
}

func TestARehearsalExcludesOtherWorkOnItsVM(t *testing.T) {
	c := twins(t)
	r, err := c.rehearse("x", "c")
	c.ok(err)
	c.sees("x", domainRunning)
	_, err = c.migrate("x", "d")
	c.refused(err, apierror.WrongPhase, "is being rehearsed")
	c.refused(c.turn(func(t *txn.Turn) error {
		pause := &droverv1.OperationAction{Kind: &droverv1.OperationAction_Pause{Pause: new(droverv1.PauseAction)}}
		_, err := vmctl.Operate(t, &droverv1.PauseRequest{Vm: "x"}, pause)
		return err
	}), apierror.WrongPhase, "is being rehearsed")

	// Another waits for the hosts, and holds nothing meanwhile.
	second, err := c.rehearse("y", "c")
	c.ok(err)
	c.rehearsalIs(second, "Pending", "")
	c.concludes(r, noFault)
	c.rehearsalIs(second, "Running", "")
	c.move("x", "d")
}

func TestARehearsalThatIsDisturbedGivesNoVerdict(t *testing.T) {
	for phrase, disturb := range map[string]func(*cluster){
		"c is not ready":   func(c *cluster) { c.silence("c") },
		"by its deadline":  func(c *cluster) { c.pass(time.Hour) },
		"no longer runs":   func(c *cluster) { c.sees("x", domainStopped) },
		"stack of one of ": func(c *cluster) { c.facts["c"].QemuVersion = "8.0.0"; c.report("c", new(nodev1.Report)) },
	} {
		t.Run(phrase, func(t *testing.T) {
			c := twins(t)
			r, err := c.rehearse("x", "c")
			c.ok(err)
			disturb(c)
			c.concludes(r, stacksFault)
			c.rehearsalIs(r, "Inconclusive", phrase)
			if busy := vmctl.Busy(c.state.VM("x")); busy != nil || control.Assignments(c.state, "c").GetRehearsals() != nil {
				t.Errorf("the VM has %v, or the target still has its order", busy)
			}
		})
	}
}

func TestARuleRefusesARehearsalAsItDoesAMigration(t *testing.T) {
	c := twins(t)
	c.run("wide", "1Gi", "", "c")
	_, err := c.rehearse("wide", "a")
	c.refused(err, apierror.NoFeasibleHost, "avx2")
	c.facts["d"].Level = 2
	c.report("d", new(nodev1.Report))
	_, err = c.rehearse("wide", "d")
	c.refused(err, apierror.WrongPhase, "the upgrade of the agent of d")
}

func TestADrainGoesRoundAFailedRehearsal(t *testing.T) {
	c := twins(t)
	c.tries("x", "b", linkFault)
	c.tries("x", "c", noFault)
	response, err := call(c, planAndDrain, &droverv1.DrainRequest{Hosts: []string{"a"}, DryRun: true})
	c.ok(err)
	steps := response.GetPlan().GetSteps()
	if len(steps) != 2 || slices.ContainsFunc(steps, func(s *droverv1.Step) bool { return s.GetTarget() == "b" || !s.GetRehearsed() }) {
		t.Errorf("the plan has %v", steps)
	}
}

// covers asks for the fleet to be rehearsed, and checks the canaries against "SOURCE>TARGET ...".
func (c *cluster) covers(request *droverv1.RehearseFleetRequest, want string) *droverv1.RehearseFleetResponse {
	c.Helper()
	cover, err := rehearsal.PlanCover(c.state, request)
	c.ok(err)
	response, err := call(c, func(t *txn.Turn, request *droverv1.RehearseFleetRequest) (*droverv1.RehearseFleetResponse, error) {
		return rehearsal.RehearseFleet(t, request, cover)
	}, request)
	c.ok(err)
	var got []string
	for _, r := range response.GetRehearsals() {
		got = append(got, fmt.Sprintf("%s>%s", r.GetSpec().GetSource(), r.GetSpec().GetTarget()))
	}
	slices.Sort(got)
	if strings.Join(got, " ") != want {
		c.Fatalf("the canaries are %v, want %s", got, want)
	}
	return response
}

// concludeAll ends every rehearsal. Those to one host get a fault.
func (c *cluster) concludeAll(faulty string, fault droverv1.Fault) {
	for running := slices.Collect(c.state.RunningRehearsals()); len(running) > 0; running = slices.Collect(c.state.RunningRehearsals()) {
		c.concludes(running[0], map[string]droverv1.Fault{faulty: fault}[running[0].GetSpec().GetTarget()])
	}
}

func TestTheFleetIsCoveredWithOneCanaryForEachKindOfMove(t *testing.T) {
	c, all := twins(t), new(droverv1.RehearseFleetRequest)
	c.run("wide", "1Gi", "", "c")
	first := c.covers(all, "a>b a>c c>d")
	c.covers(all, "a>b a>c c>d") // they are under way
	if n := len(slices.Collect(state.All[*droverv1.Rehearsal](c.state))); first.GetKinds() != 3 || n != 3 {
		t.Fatalf("there are %d kinds and %d rehearsals", first.GetKinds(), n)
	}
	c.concludeAll("c", linkFault)
	c.covers(all, "b>d") // a twin of each stands in
	c.concludeAll("", noFault)
	if last := c.covers(all, ""); last.GetPassed() != 3 {
		t.Errorf("%d kinds have passed", last.GetPassed())
	}
	c.verdicts("-+ -+ ++")
}

func TestAHostThatJoinsOrIsUpgradedIsRehearsed(t *testing.T) {
	c := twins(t)
	c.covers(new(droverv1.RehearseFleetRequest), "a>b a>c")
	c.concludeAll("", noFault)
	c.join("early", "Haswell", "8Gi")
	c.configure("evictionPolicy: {}, rehearseNewHosts: true")
	due := func() *droverv1.RehearseFleetRequest {
		return &droverv1.RehearseFleetRequest{Hosts: rehearsal.DueHosts(c.state)}
	}
	c.covers(due(), "")

	c.join("twin", "Haswell", "8Gi")
	c.report("twin", new(nodev1.Report))
	c.covers(due(), "a>twin")
	c.concludeAll("", noFault)
	c.facts["d"].LibvirtVersion = "9.1.0"
	c.report("d", new(nodev1.Report))
	c.covers(due(), "b>d")
	if hosts := due().GetHosts(); hosts != nil {
		t.Errorf("%v are still due", hosts)
	}
}
