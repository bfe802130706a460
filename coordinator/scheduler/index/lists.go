package index

import "slices"

// HostList is the hosts that pass a test.
type HostList struct {
	// Hosts is in the order of the index, and Has is by the index of the host.
	Hosts []*Host
	Has   []bool
	memo  Memo[bool]
}

// Update tests the hosts that have changed since the last call.
func (l *HostList) Update(x *Index, test func(*Host) bool) {
	has, changed := l.memo.Values(x, test)
	if !changed {
		return
	}
	l.Hosts, l.Has = nil, has
	for i, h := range x.Hosts {
		if has[i] {
			l.Hosts = append(l.Hosts, h)
		}
	}
}

// HostNumbers is a number for each host, for a score to go by.
type HostNumbers struct {
	memo    Memo[int64]
	allZero bool
}

// Get returns the numbers by the index of the host, or nil if all are zero.
func (n *HostNumbers) Get(x *Index, number func(*Host) int64) []int64 {
	numbers, changed := n.memo.Values(x, number)
	if changed {
		n.allZero = AllZero(numbers)
	}
	if n.allZero {
		return nil
	}
	return numbers
}

// AllZero reports whether numbers tell no host from another.
func AllZero(numbers []int64) bool {
	return !slices.ContainsFunc(numbers, func(n int64) bool { return n != 0 })
}
