package scheduler

import (
	"fmt"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxProfiles bounds the memory that profiles take. A fleet's VMs have few shapes.
const maxProfiles = 256

// profile is what the static rules say of every host, for all the VMs of one shape. It lasts until a
// host or a setting changes. All but candidates is worked out when it is first needed.
type profile struct {
	// suitable pass every static filter.
	suitable []*host
	// admitted pass every lasting filter but CurrentHost, which alone of those is not static.
	admitted []*host
	// rejectionCounts counts those that are no candidates by the brief of their first broken filter.
	rejectionCounts map[string]int

	// These are by the index of the host.
	preferences, softTaints, reach, warningScores []int64
	// classes has one host of each kind that the lasting rules admit.
	classes []hostClass
	// domains is by the topology keys and policies of a spread constraint.
	domains map[string]*eligibility
}

// appendShape adds all that a static rule may depend on. It is equal for VMs that can share a profile.
func (v *subject) appendShape(k key) key {
	spec := v.vm.GetSpec()
	k = k.number(v.hardware.GetVcpus()).message(v.hardware.GetCpu()).text(spec.GetFlavor(), spec.GetGroup(), v.restartHost(), v.pinnedTo())
	k = k.labels(spec.GetNodeSelector()).message(spec.GetAffinity().GetNodeAffinity()).flags(v.migrating(), v.evictedByTaint(), v.copiesDisks(), v.needsUEFI())
	k = k.number(uint32(v.blockingCondition().GetType())).number(uint32(v.level()))
	k = k.count(len(v.tolerations))
	for _, toleration := range v.tolerations {
		k = k.message(toleration)
	}
	k = k.count(len(v.hardware.GetInterfaces()))
	for _, nic := range v.hardware.GetInterfaces() {
		k = k.text(nic.GetNetwork())
	}
	k = v.appendNeeds(k.text(v.machineType()).number(uint32(v.accelerator())))
	if v.migrating() {
		k = v.appendSource(v.runningCPU.AppendKey(k))
	}
	for _, need := range v.pools {
		k = fmt.Append(k, need)
	}
	return k
}

// appendNeeds encodes each reported platform once. The state keeps one copy of those that are equal, so a fleet has few.
func (v *subject) appendNeeds(k key) key {
	f := v.fleet
	if !v.platformIsCurrent() {
		return k.message(v.needs)
	}
	if f.encodedNeeds[v.needs] == nil {
		if len(f.encodedNeeds) == maxProfiles || f.encodedNeeds == nil {
			f.encodedNeeds = map[*droverv1.GuestPlatform]key{}
		}
		f.encodedNeeds[v.needs] = key(nil).message(v.needs)
	}
	return append(k, f.encodedNeeds[v.needs]...)
}

func (f *Fleet) profileOf(v *subject) *profile {
	shape := v.appendShape(f.scratch.shape[:0])
	f.scratch.shape = shape
	if p := f.profiles[string(shape)]; p != nil {
		return p
	}
	name := string(shape)
	if len(f.profiles) == maxProfiles {
		clear(f.profiles)
	}
	p := &profile{domains: map[string]*eligibility{}}
	for _, h := range f.hosts {
		if v.firstBroken(h, isStatic) == nil {
			p.suitable = append(p.suitable, h)
		}
	}
	f.profiles[name] = p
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
		*kept = []int64{}
		if some {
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
