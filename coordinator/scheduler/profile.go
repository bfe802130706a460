package scheduler

import (
	"github.com/drover-kvm/drover/coordinator/scheduler/index"
)

// maxProfiles bounds the memory that profiles take. A fleet's VMs have few shapes.
const maxProfiles = 256

// profile is what the static rules say of every host, for all the VMs of one shape. When a host changes, only that host is
// judged again. All but suitable is worked out when it is first needed.
type profile struct {
	// suitable has the hosts that pass every static filter.
	suitable index.HostList
	// admitted has the hosts that pass every static filter that is lasting.
	admitted index.HostList
	// admittedLater is admitted for a VM that has yet to boot, as it will be once it runs.
	admittedLater index.HostList
	// rehearsed has those of admitted that a rehearsal vouches for, and rehearsable what admitted would have without any rehearsal.
	rehearsed, rehearsable index.HostList
	// briefs has the brief of each host's first broken static filter, and rejectionCounts the number of hosts with each.
	briefs          index.Memo[string]
	rejectionCounts map[string]int

	preferences, softTaints, warningScores index.HostNumbers

	// classes and reach are for one version of the index.
	version int
	classes []hostClass
	reach   []int64
	// eligible is by the topology keys and policies of a spread constraint.
	eligible map[string]*eligibility
}

func (f *Fleet) profileOf(v *subject) *profile {
	f.scratch.shape = v.appendShape(f.scratch.shape[:0])
	p := f.profiles[string(f.scratch.shape)]
	if p == nil {
		if len(f.profiles) == maxProfiles {
			clear(f.profiles)
		}
		p = &profile{eligible: map[string]*eligibility{}}
		f.profiles[string(f.scratch.shape)] = p
	}
	if p.version != f.version {
		p.version = f.version
		p.classes, p.reach = nil, nil
		p.suitable.Update(f.index, func(h *host) bool { return v.firstBroken(h, isStatic) == nil })
	}
	return p
}

// rateBy rates hosts by their numbers, of which more is better.
func rateBy(numbers []int64, hosts []*host, ratings []int64) {
	for i, h := range hosts {
		ratings[i] = numbers[h.Index]
	}
	stretch(ratings)
}
