package index

import (
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Term is one term of a VM's pod affinity or anti-affinity: what it asks of the VMs that its selector matches.
type Term struct {
	Selector    selector.Selector
	TopologyKey string
	// Weight attracts those VMs to this VM's domain, or repels them if it is negative.
	Weight int32
	// Exclusive is set for a required anti-affinity, which keeps them out of the domain.
	Exclusive bool
	// Required is set for a required affinity. For a VM that arrives later, that is only a faint attraction.
	Required bool
}

type termKey struct {
	selector, topologyKey string
	weight                int32
	exclusive             bool
}

func (t Term) key() termKey {
	return termKey{t.Selector.String(), t.TopologyKey, t.Weight, t.Exclusive}
}

// TermsOf returns all the terms of a VM.
func TermsOf(vm *droverv1.VirtualMachine) (terms []Term) {
	add := func(given *droverv1.PodAffinityTerm, t Term) {
		t.Selector = selector.New(given.GetLabelSelector(), selector.LabelsOf(vm), given.GetMatchLabelKeys(), given.GetMismatchLabelKeys())
		t.TopologyKey = given.GetTopologyKey()
		terms = append(terms, t)
	}
	with, apart := vm.GetSpec().GetAffinity().GetPodAffinity(), vm.GetSpec().GetAffinity().GetPodAntiAffinity()
	for _, given := range with.GetRequiredDuringSchedulingIgnoredDuringExecution() {
		add(given, Term{Weight: 1, Required: true})
	}
	for _, given := range apart.GetRequiredDuringSchedulingIgnoredDuringExecution() {
		add(given, Term{Exclusive: true})
	}
	for _, given := range with.GetPreferredDuringSchedulingIgnoredDuringExecution() {
		add(given.GetPodAffinityTerm(), Term{Weight: given.GetWeight()})
	}
	for _, given := range apart.GetPreferredDuringSchedulingIgnoredDuringExecution() {
		add(given.GetPodAffinityTerm(), Term{Weight: -given.GetWeight()})
	}
	return terms
}
