package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/hotplug"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// checkParts goes by what the agents of twoNodes are told, and shares no code with package pinning. Each guest must have all
// that it needs, and the guests of a host together no more than that has.
func (c *cluster) checkParts() {
	c.Helper()
	for h := range c.state.Hosts() {
		left := map[string]int64{"0000:01:00.0": 1, "0000:81:00.0": 1}
		for node := range 2 {
			left[fmt.Sprint("node ", node, " pages 0")], left[fmt.Sprint("node ", node, " pages ", 2<<20)] = 4<<30, 2<<30
			for cpu := range 4 {
				left[fmt.Sprint("node ", node, " CPU ", 10*node+2+cpu)] = 1
			}
		}
		for _, p := range c.pinningsOn(h.Name) {
			for _, node := range p.GetNodes() {
				left[fmt.Sprint("node ", node.GetNode(), " pages ", p.GetPageSize())] -= int64(node.GetMemory())
				for _, cpu := range node.GetCpus() {
					left[fmt.Sprint("node ", node.GetNode(), " CPU ", cpu)]--
				}
			}
			for _, address := range p.GetPciDevices() {
				left[address]--
			}
		}
		for part, amount := range left {
			if amount < 0 {
				c.Fatalf("%s of %s is given twice, or does not exist", part, h.Name)
			}
		}
	}
}

// pinningsOn returns what each guest and each migration has of a host, and checks that it is enough.
func (c *cluster) pinningsOn(host string) (pinnings []*droverv1.Pinning) {
	c.Helper()
	assignments := control.Assignments(c.state, host)
	for _, a := range assignments.GetVms() {
		if c.state.VM(a.GetVm()).GetStatus().GetHost() == host {
			pinnings = append(pinnings, a.GetPinning())
			c.checkEnough(a.GetVm(), a.GetSpec(), a.GetPinning())
			c.checkEnough(a.GetVm(), a.GetPlugged(), a.GetPinning())
		}
	}
	for _, handover := range assignments.GetHandovers() {
		if incoming := handover.GetVm(); handover.GetRole() == nodev1.Role_ROLE_TARGET && incoming.GetSpec() != nil {
			c.checkEnough(incoming.GetVm(), incoming.GetSpec(), incoming.GetPinning())
		}
	}
	// A migration's other copy of the guest is on the target until it has moved, and then on the source.
	for m := range c.state.MigrationsOn(host) {
		s, moved := m.GetStatus(), m.GetStatus().GetVerdict() == droverv1.Verdict_VERDICT_MOVED
		if moved && s.GetSourceOpen() && s.GetSource() == host || !moved && s.GetTargetOpen() && s.GetTarget() == host {
			pinnings = append(pinnings, s.GetPinning())
		}
	}
	return pinnings
}

// handOverAtRandom has a host take a step in each of its migrations.
func (c *cluster) handOverAtRandom(t *rapid.T, host string) {
	for _, m := range slices.Collect(c.state.MigrationsOn(host)) {
		stages := []nodev1.Stage{nodev1.Stage_STAGE_ARRIVED, nodev1.Stage_STAGE_ARRIVED, nodev1.Stage_STAGE_REFUSED}
		switch verdict, isSource := m.GetStatus().GetVerdict(), host == m.GetStatus().GetSource(); {
		case isSource && verdict == droverv1.Verdict_VERDICT_MOVED:
			stages = []nodev1.Stage{nodev1.Stage_STAGE_RELEASED}
		case isSource:
			stages = []nodev1.Stage{nodev1.Stage_STAGE_KEPT}
		case verdict != 0 && verdict != droverv1.Verdict_VERDICT_MOVED:
			stages = stages[2:]
		}
		c.reaches(m, host, rapid.SampledFrom(stages).Draw(t, "stage"), "")
		c.checkParts()
	}
}

func (c *cluster) checkEnough(name string, spec *droverv1.VirtualMachineSpec, p *droverv1.Pinning) {
	c.Helper()
	var cpus, memory int
	for _, node := range p.GetNodes() {
		cpus, memory = cpus+len(node.GetCpus()), memory+int(node.GetMemory())
	}
	bound := spec.GetCpu().GetDedicated() || spec.GetHugePages() != "" || spec.GetNuma() != nil
	if spec != nil && (spec.GetCpu().GetDedicated() && cpus < int(spec.GetVcpus()) || len(p.GetPciDevices()) != len(spec.GetPciDevices()) ||
		bound && (memory < int(object.BytesOf(spec.GetMemory())) || (spec.GetHugePages() != "") != (p.GetPageSize() > 0))) {
		c.Fatalf("%s needs more than %v for %v", name, p, spec)
	}
}

// The cluster fails the test by itself if state.Apply refuses what the leader has decided alone. expected does so for a call.
func TestNoCPUPageOrDeviceIsGivenTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := twoNodes(t, 3)
		expected := func(err error) {
			switch reason := apierror.Reason(err); reason {
			case apierror.WrongPhase, apierror.NoFeasibleHost, apierror.NotFound, apierror.AlreadyMigrating:
			default:
				c.ok(err)
			}
		}
		vms := []string{"u", "v", "w", "x", "y", "z"}
		anyHost, anyVM := rapid.SampledFrom([]string{"a", "b", "c"}), rapid.SampledFrom(vms)
		anyKind := rapid.SampledFrom([]string{
			dedicated, dedicated + ", " + inPages, inPages, dedicated + ", numa: {nodes: 2}, " + inPages, "numa: {nodes: 1}",
			dedicated + ", " + withGPU, withGPU,
		})
		kinds := map[string]string{}
		apply := func(t *rapid.T, name string) {
			vcpus := rapid.IntRange(1, 4).Draw(t, "vcpus")
			if strings.Contains(kinds[name], "nodes: 2") {
				vcpus *= 2
			}
			memory := rapid.SampledFrom([]string{"512Mi", "1Gi", "2Gi"}).Draw(t, "memory")
			expected(c.apply(sized(name, vcpus, memory, kinds[name], "maxVcpus: 8, maxMemory: 4Gi")))
		}
		redefine := func(t *rapid.T, name string) {
			kinds[name] = anyKind.Draw(t, "kind") + ", " + rapid.SampledFrom([]string{low, low, middle, high}).Draw(t, "class")
			apply(t, name)
		}
		for _, name := range vms {
			redefine(t, name)
		}
		c.cooperate()
		hostsAnswer := func(t *rapid.T) {
			for _, name := range vms {
				switch status := c.state.VM(name).GetStatus(); {
				case status.GetHost() == "" || status.GetMigration() != "":
				case status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING:
					c.sees(name, domainStopped)
				case object.UnderWay(status.GetOperation()):
					c.plugEnds(name, rapid.SampledFrom([]droverv1.OperationOutcome{plugged, plugged, notPlugged, unanswered}).Draw(t, "outcome"))
				default:
					c.sees(name, domainRunning)
				}
				c.checkParts()
			}
		}
		handOver := func(t *rapid.T) { c.handOverAtRandom(t, anyHost.Draw(t, "host")) }
		migrate := func(t *rapid.T) { _, err := c.migrate(anyVM.Draw(t, "vm"), ""); expected(err) }
		t.Repeat(map[string]func(*rapid.T){
			"redefine": func(t *rapid.T) { redefine(t, anyVM.Draw(t, "vm")) },
			"resize":   func(t *rapid.T) { apply(t, anyVM.Draw(t, "vm")) },
			"delete":   func(t *rapid.T) { expected(c.remove(state.KindVM, anyVM.Draw(t, "vm"))) },
			"restart": func(t *rapid.T) {
				_, err := call(c, hotplug.Restart, &droverv1.RestartRequest{Vm: anyVM.Draw(t, "vm")})
				expected(err)
			},
			"cancel": func(t *rapid.T) { expected(c.cancelWork(anyVM.Draw(t, "vm"))) },
			"drain": func(t *rapid.T) {
				c.drain(&droverv1.DrainSpec{AllowStops: rapid.Bool().Draw(t, "stops")}, anyHost.Draw(t, "host"))
			},
			"uncordon": func(t *rapid.T) { c.uncordon(anyHost.Draw(t, "host"), rapid.Bool().Draw(t, "return")) },
			"time":     func(*rapid.T) { c.pass(time.Minute); c.review() },
			"migrate":  migrate, "migrate too": migrate,
			"hand over": handOver, "hand over too": handOver,
			"answer": hostsAnswer, "answer too": hostsAnswer,
			"": func(t *rapid.T) {
				c.checkParts()
				c.audit(c.state)
				fresh := scheduler.Of(c.state)
				for vm := range c.state.VMs() {
					if got, want := c.fleet.Explain(vm), fresh.Explain(vm); !proto.Equal(got, want) {
						t.Fatalf("the leader's fleet says %v, and a new one %v", got, want)
					}
				}
			},
		})
	})
}
