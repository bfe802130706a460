package scheduler_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// largeFleet has 5,000 hosts in 10 zones, and 50,000 VMs in apps of 100, each with the rule.
// A host has the topology that offer returns for its number.
func largeFleet(b *testing.B, rule string, offer func(host int) *droverv1.HostTopology) (
	*state.State, func(app int) *droverv1.VirtualMachine,
) {
	read := func(text string) object.Typed {
		documents, err := manifest.Read("fleet", []byte(text))
		if err != nil {
			b.Fatal(err)
		}
		return documents[0].Object
	}
	member := func(app int) *droverv1.VirtualMachine {
		text := `{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: new, labels: {app: APP}}, ` +
			`spec: {vcpus: 2, memory: 4Gi, ` + rule + `}}`
		vm, _ := read(strings.ReplaceAll(text, "APP", fmt.Sprint("app", app))).(*droverv1.VirtualMachine)
		return vm
	}
	var cluster state.Description
	for i := range 5000 {
		model := cpu.Builtin().Model([]string{"Haswell", "Broadwell", "Skylake-Server", "Icelake-Server"}[i%4])
		cluster.Objects = append(cluster.Objects, &droverv1.Host{
			Metadata: &droverv1.ObjectMeta{Name: fmt.Sprint("h", i), Labels: map[string]string{"zone": fmt.Sprint("z", i%10)}},
			Status: &droverv1.HostStatus{
				Allocatable: &droverv1.Resources{Cpu: "64", Memory: "256Gi"},
				Cpu:         &droverv1.CPU{Vendor: model.Vendor, Model: model.Name, Features: model.Features.Names()},
				Topology:    offer(i),
			},
		})
	}
	for i := range 50_000 {
		vm := member(i / 100)
		vm.Metadata.Name = fmt.Sprint("vm", i)
		vm.Status = &droverv1.VirtualMachineStatus{Host: fmt.Sprint("h", i%5000)}
		cluster.Objects = append(cluster.Objects, vm)
	}
	s, err := cluster.State()
	if err != nil {
		b.Fatal(err)
	}
	return s, member
}

// twoNodes has dedicated CPUs and huge pages for some of those VMs in each node.
func twoNodes(vms int) *droverv1.HostTopology {
	topology := new(droverv1.HostTopology)
	for id := range 2 {
		topology.Nodes = append(topology.Nodes, &droverv1.NUMANode{
			Id: uint32(id), Memory: "64Gi", HugePages: map[string]uint32{"1Gi": uint32(4 * vms)},
			SharedCpus: fmt.Sprintf("%d-%d", 32*id, 32*id+7), DedicatedCpus: fmt.Sprintf("%d-%d", 32*id+8, 32*id+7+2*vms),
		})
	}
	return topology
}

// Each decision places one more member of another app. Nearly every host is feasible, and is scored, except that in pinned-full
// only one in a hundred has a node with room.
func BenchmarkDecision(b *testing.B) {
	const selector = "labelSelector: {matchLabels: {app: APP}}"
	const pinned = "cpu: {dedicated: true}, hugePages: 1Gi"
	for _, shape := range [][2]string{
		{"plain", ""},
		{"plain-on-nodes", ""},
		{"pinned", pinned},
		{"pinned-full", pinned},
		{"spread", "topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, " + selector + "}]"},
		{
			"apart", "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, " +
				selector + "}]}}",
		},
	} {
		s, member := largeFleet(b, shape[1], func(host int) *droverv1.HostTopology {
			switch {
			case shape[0] == "pinned-full" && host%100 != 99:
				return twoNodes(5)
			case shape[1] == pinned || shape[0] == "plain-on-nodes":
				return twoNodes(12)
			}
			return nil
		})
		vms := make([]*droverv1.VirtualMachine, 500)
		for app := range vms {
			vms[app] = member(app)
		}
		fleet, shapes := scheduler.Of(s), 0
		place := func(b *testing.B, vm *droverv1.VirtualMachine) {
			if _, whyNot := fleet.Place(vm); whyNot != "" {
				b.Fatal(whyNot)
			}
		}
		place(b, vms[0])
		b.Run(shape[0], func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				place(b, vms[i%len(vms)])
			}
		})
		// The first VM of a shape since any host changed has the static rules run for it.
		b.Run(shape[0]+"-first-of-its-shape", func(b *testing.B) {
			vm := member(0)
			for b.Loop() {
				shapes++
				vm.Spec.Tolerations = []*droverv1.Toleration{{Key: fmt.Sprint(shapes)}}
				place(b, vm)
			}
		})
	}
}
