package scheduler

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxProfiles bounds the memory that profiles take. A fleet's VMs have few shapes.
const maxProfiles = 256

// profile is what the static rules say of every host, for all the VMs of one shape. It lasts until a
// host or a setting changes. All but candidates is worked out when it is first needed.
type profile struct {
	// candidates pass every static filter.
	candidates []*host
	// admitted pass those of them that are lasting, which all lasting ones are but CurrentHost.
	admitted []*host
	// turnedAway counts those that are no candidates by the brief of their first broken filter.
	turnedAway map[string]int

	// These are by the index of the host.
	preferences, softTaints, reach []int64
	// kinds has one host of each kind that the lasting rules admit.
	kinds []kindOfHost
	// domains is by the topology keys and policies of a spread constraint.
	domains map[string]*eligibility
}

// shape returns all that a static rule may depend on. It is equal for VMs that can share a profile.
func (v *subject) shape() string {
	spec := v.vm.GetSpec()
	rules := &droverv1.VirtualMachine{Spec: &droverv1.VirtualMachineSpec{
		Vcpus:        v.hardware.GetVcpus(),
		Cpu:          v.hardware.GetCpu(),
		Flavor:       spec.GetFlavor(),
		Group:        spec.GetGroup(),
		NodeSelector: spec.GetNodeSelector(),
		Affinity:     &droverv1.Affinity{NodeAffinity: spec.GetAffinity().GetNodeAffinity()},
		Tolerations:  v.tolerations,
	}}
	for _, nic := range v.hardware.GetInterfaces() {
		rules.Spec.Interfaces = append(rules.Spec.Interfaces, &droverv1.Interface{Network: nic.GetNetwork()})
	}
	if v.migrating() {
		facts := v.frozen
		facts.Features = cpu.Set{} // their names are long, and their key is not
		rules.Status = &droverv1.VirtualMachineStatus{Cpu: facts.Proto(), MachineType: v.status.GetMachineType(), Accelerator: v.accelerator()}
	}
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(rules) // it was decoded, so it encodes
	return string(fmt.Append(v.frozen.Masked.AppendKey(v.frozen.Features.AppendKey(encoded)), v.pools, v.restartHost(), v.fleesTaint(), v.copiesDisks(), v.needsUEFI(), v.mooredTo()))
}

func (f *Fleet) profileOf(v *subject) *profile {
	shape := v.shape()
	if p := f.profiles[shape]; p != nil {
		return p
	}
	if len(f.profiles) == maxProfiles {
		clear(f.profiles)
	}
	p := &profile{domains: map[string]*eligibility{}}
	for _, h := range f.hosts {
		if v.firstBroken(h, isStatic) == nil {
			p.candidates = append(p.candidates, h)
		}
	}
	f.profiles[shape] = p
	return p
}

// perHostOnce returns the profile's numbers for every host, working them out the first time. They
// are empty if all are zero.
func (v *subject) perHostOnce(kept *[]int64, number func(*host) int64) []int64 {
	if *kept == nil {
		numbers, some := make([]int64, len(v.fleet.hosts)), false
		for i, h := range v.fleet.hosts {
			numbers[i] = number(h)
			some = some || numbers[i] != 0
		}
		if *kept = []int64{}; some {
			*kept = numbers
		}
	}
	return *kept
}

// rateBy rates hosts by numbers from perHostOnce, of which more is better.
func rateBy(numbers []int64, hosts []*host, ratings []int64) {
	for i, h := range hosts {
		ratings[i] = numbers[h.index]
	}
	stretch(ratings)
}
