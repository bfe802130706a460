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
func largeFleet(b *testing.B, rule string) (*state.State, func(app int) *droverv1.VirtualMachine) {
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

// Each decision places one more member of another app. Nearly every host is feasible, and is scored.
func BenchmarkDecision(b *testing.B) {
	const selector = "labelSelector: {matchLabels: {app: APP}}"
	for _, shape := range [][2]string{
		{"plain", ""},
		{"spread", "topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, " + selector + "}]"},
		{
			"apart", "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, " +
				selector + "}]}}",
		},
	} {
		s, member := largeFleet(b, shape[1])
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
