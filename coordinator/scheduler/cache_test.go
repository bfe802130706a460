package scheduler_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// cachedFleet has some hosts, and a fleet that has judged all of them for one VM.
type cachedFleet struct {
	*testing.T
	state *state.State
	fleet *scheduler.Fleet
}

const manyHosts = 1000

func newCachedFleet(t *testing.T) *cachedFleet {
	c := &cachedFleet{T: t, state: state.New(), fleet: scheduler.Of(state.New())}
	for i := range manyHosts {
		c.put(fmt.Sprintf("{kind: Host, metadata: {name: h%d, labels: {zone: z%d}}, apiVersion: drover/v1}", i, i%3))
	}
	return c
}

func (c *cachedFleet) read(text string) object.Typed {
	documents, err := manifest.Read("test", []byte(text))
	if err != nil {
		c.Fatal(err)
	}
	return documents[0].Object
}

func (c *cachedFleet) put(text string) {
	typed := c.read(text)
	w := &storev1.Write{Kind: object.KindOf(typed), Name: typed.GetMetadata().GetName(), Object: object.Wrap(typed)}
	if before := c.state.Get(w.GetKind(), w.GetName()); before != nil {
		w.Version = before.GetMetadata().GetResourceVersion()
	}
	c.state = c.state.Clone()
	changes, err := c.state.Apply(&storev1.Command{Writes: []*storev1.Write{w}}, nil)
	if err != nil {
		c.Fatal(err)
	}
	c.fleet.Follow(c.state, changes...)
}

func (c *cachedFleet) vm(spec string) *droverv1.VirtualMachine {
	vm, _ := c.read("{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: vm}, spec: {" + spec + "}}").(*droverv1.VirtualMachine)
	return vm
}

// work counts and does not time, so it is the same on every machine.
func (c *cachedFleet) work(do func()) int {
	before := c.fleet.Work()
	do()
	return c.fleet.Work() - before
}

func TestAChangeToOneHostHasOnlyThatJudgedAgain(t *testing.T) {
	c := newCachedFleet(t)
	vm := c.vm("vcpus: 1, memory: 1Gi, nodeSelector: {disk: ssd}")
	first := c.work(func() { c.fleet.Target(vm) })
	for _, host := range []string{"h7", "added"} {
		c.put("{apiVersion: drover/v1, kind: Host, metadata: {name: " + host + ", labels: {disk: ssd}}}")
		var target string
		if again := c.work(func() { target = c.fleet.Target(vm) }); target != host || again > first/10 {
			t.Errorf("after a change to %s it chose %q, with %d work; judging all hosts took %d", host, target, again, first)
		}
	}
}

func TestRulesThatNobodyAsksAboutStopCosting(t *testing.T) {
	c := newCachedFleet(t)
	relabel := func() {
		for i := range 10 {
			c.put(fmt.Sprintf("{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: web, labels: {round: r%d}}, "+
				"spec: {vcpus: 1, memory: 1Gi}, status: {host: h1}}", i))
		}
	}
	c.fleet.Prepare()
	relabel()
	before := c.work(relabel)
	var terms []string
	for i := range 200 {
		terms = append(terms, fmt.Sprintf("{topologyKey: zone, labelSelector: {matchExpressions: [{key: k%d, operator: Exists}]}}", i))
	}
	rules := "{podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [" + strings.Join(terms, ", ") + "]}}"
	c.fleet.Explain(c.vm("vcpus: 1, memory: 1Gi, affinity: " + rules))
	relabel()
	if after := c.work(relabel); after != before {
		t.Errorf("the same changes took %d work before the VM was explained, and %d after", before, after)
	}
}

func TestAVMNeverGetsTheCachedHostsOfAnother(t *testing.T) {
	c := newCachedFleet(t)
	c.put("{apiVersion: drover/v1, kind: Host, metadata: {name: small}, status: {agentVersion: any, capacity: {cpu: 2}, networks: [lan]}}")
	const size = "vcpus: 1, memory: 1Gi, "
	settings := []string{
		"{apiVersion: drover/v1, kind: VMGroup, metadata: {name: g}, spec: {nodeSelector: {zone: z%d}}}",
		"{apiVersion: drover/v1, kind: HostAggregate, metadata: {name: a}, spec: {hosts: [h1], properties: {tier: t%d}}}",
		"{apiVersion: drover/v1, kind: Flavor, metadata: {name: f}, spec: {" + size +
			"extraSpecs: {'aggregate_instance_extra_specs:tier': t%d}}}",
	}
	for _, setting := range settings {
		c.put(fmt.Sprintf(setting, 0))
	}
	for _, setting := range settings {
		c.put(fmt.Sprintf(setting, 1))
		for _, spec := range []string{
			size, "vcpus: 4, memory: 1Gi", "flavor: f", size + "group: g", size + "nodeSelector: {zone: z1}", size + "nodeSelector: {zone: z2}",
			size + "interfaces: [{network: lan}]", size + "interfaces: [{network: wan}]", size + "disks: [{pool: p, volume: v}]",
			size + "cdroms: [{pool: p, volume: v}]", size + "boot: {firmware: UEFI, variables: {pool: p, volume: v}}",
		} {
			vm := c.vm(spec)
			if got, want := c.fleet.Explain(vm).GetFeasible(), scheduler.Of(c.state).Explain(vm).GetFeasible(); !slices.Equal(got, want) {
				t.Errorf("with %s, %d hosts are feasible after other VMs were judged, and %d afresh", spec, len(got), len(want))
			}
		}
	}
}
