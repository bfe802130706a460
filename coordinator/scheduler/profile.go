package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/index"
)

// maxProfiles bounds the memory that profiles take. A fleet's VMs have few shapes.
const maxProfiles = 256

// profile is what the static rules say of every host, for all the VMs of one shape. When a host changes, only that host is
// judged again. All but suitable is worked out when it is first needed.
type profile struct {
	// suitable has the hosts that pass every static filter.
	suitable hostList
	// admitted has the hosts that pass every static filter that is lasting.
	admitted hostList
	// admittedLater is admitted for a VM that has yet to boot, as it will be once it runs.
	admittedLater hostList
	// rehearsed has those of admitted that a rehearsal vouches for, and rehearsable what admitted would have without any rehearsal.
	rehearsed, rehearsable hostList
	// briefs has the brief of each host's first broken static filter, and rejectionCounts the number of hosts with each.
	briefs          index.Memo[string]
	rejectionCounts map[string]int

	preferences, softTaints, warningScores hostNumbers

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
		p.suitable.update(f.index, func(h *host) bool { return v.firstBroken(h, isStatic) == nil })
	}
	return p
}

// hostList is the hosts that pass a test.
type hostList struct {
	// hosts is in the order of the index, and has is by the index of the host.
	hosts []*host
	has   []bool
	memo  index.Memo[bool]
}

func (l *hostList) update(x *index.Index, test func(*host) bool) {
	has, changed := l.memo.Values(x, test)
	if !changed {
		return
	}
	l.hosts, l.has = nil, has
	for i, h := range x.Hosts {
		if has[i] {
			l.hosts = append(l.hosts, h)
		}
	}
}

// hostNumbers is a number for each host, for a score to go by.
type hostNumbers struct {
	memo    index.Memo[int64]
	allZero bool
}

// get returns the numbers by the index of the host, or nil if all are zero.
func (n *hostNumbers) get(x *index.Index, number func(*host) int64) []int64 {
	numbers, changed := n.memo.Values(x, number)
	if changed {
		n.allZero = allZero(numbers)
	}
	if n.allZero {
		return nil
	}
	return numbers
}

func allZero(numbers []int64) bool {
	return !slices.ContainsFunc(numbers, func(n int64) bool { return n != 0 })
}

// rateBy rates hosts by their numbers, of which more is better.
func rateBy(numbers []int64, hosts []*host, ratings []int64) {
	for i, h := range hosts {
		ratings[i] = numbers[h.Index]
	}
	stretch(ratings)
}
