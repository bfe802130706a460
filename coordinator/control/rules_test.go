package control_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestOfTwoVMsThatMustStayApartOnlyOneIsAdmitted(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi", "8Gi")
	c.ok(c.apply(db("one", apart), db("two", apart)))
	c.sees("one", domainRunning)
	c.sees("two", domainRunning)
	c.begin("one", "c")
	c.cannotMove("two", "c", "kubernetes.io/hostname=c has a VM with app=db")

	restored, err := state.ReadSnapshot(bytes.NewReader(c.snapshot(c.state)))
	c.ok(err)
	c.state, c.fleet = restored, scheduler.Of(restored) // a new leader
	c.cannotMove("two", "c", "anti-affinity")
	c.cannotMove("two", "a", "anti-affinity")
	c.ends("one", true)
	c.move("two", "a")
}

func TestAVMIsPlacedAsSoonAsItsPartnerIs(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.ok(c.apply(vm("follower", "1Gi", strings.Replace(apart, "podAntiAffinity", "podAffinity", 1))))
	c.told("0/2 hosts are available: 2 didn't match the VM's pod affinity")
	c.ok(c.apply(db("leader", "nodeSelector: {kubernetes.io/hostname: b}")))
	c.is("follower", "Starting on b")
}

func TestWhatIsReferredToMustExistAndStay(t *testing.T) {
	c := ranked(t, "8Gi")
	member := setting("VirtualMachine", "web", "flavor: small, group: team")
	c.refused(c.apply(member), apierror.Invalid, `spec.flavor: Flavor "small" not found; spec.group: VMGroup "team" not found`)
	c.refused(c.apply(setting("VMGroup", "team", "priorityClassName: hihg")), apierror.Invalid, "did you mean high?")
	c.refused(c.apply(setting("PriorityClass", "api-critical", "value: 1")), apierror.Invalid, "built in")
	c.ok(c.apply(member, setting("VMGroup", "team", high), setting("Flavor", "small", "vcpus: 1, memory: 2Gi")))
	c.reserved("2188Mi")
	for _, used := range []*droverv1.DeleteRequest{
		{Kind: state.KindFlavor, Name: "small"}, {Kind: state.KindGroup, Name: "team"}, {Kind: state.KindClass, Name: "high"},
		{Kind: state.KindClass, Name: "control-plane"},
	} {
		_, err := call(c, control.Delete, used)
		c.refused(err, apierror.InUse, "cannot delete")
	}

	c.ok(c.apply(setting("VirtualMachine", "capped", "flavor: small, powerState: Stopped, resources: {limits: {memory: 4Gi}}")))
	c.refused(c.apply(setting("Flavor", "small", "vcpus: 1, memory: 8Gi")), apierror.Invalid, "the memory limit of VM capped")
	c.ok(c.apply(setting("Flavor", "small", "vcpus: 1, memory: 4Gi"), member))
	if got := control.Assignments(c.state, "a").GetVms()[0].GetSpec().GetMemory(); got != "2Gi" {
		t.Errorf("a VM that has a host is now told %s", got)
	}
}

func TestAnAggregateSetsTheDefaultCPU(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.ok(c.apply(setting("HostAggregate", "old", "hosts: [a], defaultCPUMode: custom, defaultCPUModel: Westmere")))
	c.refused(c.apply(setting("HostAggregate", "all", "hosts: [b, a], defaultCPUMode: baseline")), apierror.Invalid,
		"spec.hosts[1]: a is also in the aggregate old")
	c.run("inside", "1Gi", "", "a")
	c.run("own", "1Gi", "cpu: {mode: host-model}", "a")
	c.run("outside", "1Gi", "", "b")
	var models []string
	for vm := range c.state.VMs() {
		models = append(models, vm.GetStatus().GetCpu().GetModel())
	}
	if !slices.Equal(models, []string{"Westmere", "Haswell", "Haswell"}) {
		t.Errorf("got %v", models)
	}
}
