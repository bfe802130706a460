package planner_test

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// upgradedFleet has hosts of three generations, each with ten guests, of which one has hle. The first host has lost that in an upgrade.
func upgradedFleet(t testing.TB, size int, more ...object.Typed) (_ *state.State, hosts []string) {
	objects := more
	for i := range size {
		name, model := fmt.Sprintf("h%04d", i), cpu.Builtin().Model([]string{"Broadwell", "Skylake-Server", "Icelake-Server"}[i%3])
		status := &droverv1.HostStatus{
			Uuid: name, QemuVersion: "7.2.0", LibvirtVersion: "9.0.0", MachineTypes: []string{"pc-q35-7.2"}, Networks: []string{name},
			Cpu:       &droverv1.CPU{Vendor: "Intel", Model: model.Name, Signature: model.Name, Microcode: "1", Features: model.Features.Names()},
			CpuModels: []string{"Broadwell", "Broadwell-noTSX"},
			Platform:  &droverv1.HostPlatform{KernelVersion: "6.1.0", Mtus: map[string]uint32{name: 1500}},
		}
		if i == 0 {
			status.QemuVersion, status.Platform.KernelVersion, status.Cpu.Microcode = "10.0.0", "6.12.0", "2"
			status.Cpu.Features, status.CpuModels = model.Features.Minus(cpu.NewSet("hle")).Names(), []string{"Broadwell-noTSX"}
			status.StackChange = &droverv1.StackChange{LostFeatures: []string{"hle"}}
		}
		objects, hosts = append(objects, &droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: name}, Status: status}), append(hosts, name)
		for j := 0; j < 10 && i > 0; j++ {
			features := model.Features
			if j > 0 {
				features = features.Minus(cpu.NewSet("hle"))
			}
			objects = append(objects, &droverv1.VirtualMachine{
				Metadata: &droverv1.ObjectMeta{Name: fmt.Sprint(name, "-", j)}, Spec: &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "1Gi"},
				Status: &droverv1.VirtualMachineStatus{Host: name, MachineType: "pc-q35-7.2", Cpu: &droverv1.CPU{Features: features.Names()}},
			})
		}
	}
	s, err := state.Description{Objects: objects}.Consume()
	if err != nil {
		t.Fatal(err)
	}
	return s, hosts
}

func TestAnUpgradeChangesAHostsSoftwareAndNothingElse(t *testing.T) {
	before, hosts := upgradedFleet(t, 40)
	unchanged := proto.CloneOf(before.Host("h0003").Object)
	rollout, after, err := planner.Rollout(before, before.Host("h0000"), hosts)
	if err != nil {
		t.Fatal(err)
	}
	if len(rollout.GetHosts()) != 39 || len(rollout.GetRisks()) != 39 {
		t.Errorf("%d hosts change and %d guests are at risk, want 39 of each", len(rollout.GetHosts()), len(rollout.GetRisks()))
	}
	twin, other := after.Host("h0003"), after.Host("h0001").Status()
	if twin.StackID != after.Host("h0000").StackID || !proto.Equal(before.Host("h0003").Object, unchanged) {
		t.Errorf("a twin must get the upgraded host's stack, and only in the new state: %v", twin.Status())
	}
	if other.GetUuid() != "h0001" || other.GetPlatform().GetMtus()["h0001"] != 1500 || other.GetCpu().GetMicrocode() != "1" ||
		other.GetPlatform().GetKernelVersion() != "6.12.0" || !slices.Contains(other.GetCpu().GetFeatures(), "avx512f") ||
		!slices.Equal(other.GetCpuModels(), []string{"Broadwell-noTSX"}) {
		t.Errorf("other hardware has become %v", other)
	}
}

func TestAClosedPairHoldsForTheHostsThatWouldGetItsStack(t *testing.T) {
	plain, hosts := upgradedFleet(t, 7)
	upgraded, old := plain.Host("h0000").StackID, plain.Host("h0003").StackID
	s, _ := upgradedFleet(t, 7, &droverv1.ClosedPair{Metadata: &droverv1.ObjectMeta{Name: state.PairName(upgraded, old)}})
	rollout, _, err := planner.Rollout(s, s.Host("h0000"), []string{hosts[3], hosts[6]})
	if err != nil {
		t.Fatal(err)
	}
	oneWay := slices.DeleteFunc(rollout.GetRisks(), func(r *droverv1.RolloutRisk) bool { return r.GetEffect() != planner.RolloutOneWay })
	if len(oneWay) != 18 || oneWay[0].GetVm() != "h0003-1" {
		t.Errorf("want the 18 guests of the twins that can reach the upgraded host, got %v", oneWay)
	}
}

func BenchmarkRollout(b *testing.B) {
	s, hosts := upgradedFleet(b, 5000)
	for b.Loop() {
		if rollout, _, err := planner.Rollout(s, s.Host(hosts[0]), hosts); err != nil || len(rollout.GetRisks()) != 4999 {
			b.Fatalf("%d guests are at risk: %v", len(rollout.GetRisks()), err)
		}
	}
}
