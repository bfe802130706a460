package index

import "slices"

// hostWork is what it costs to work out one host's value in a Memo. See Index.Work.
const hostWork = 30

// Memo keeps a value for each host, which depends only on that host and on the cluster's settings. When a host changes,
// only its own value is worked out again. The zero value is ready for use.
type Memo[T comparable] struct {
	values []T
	// epoch is the index's, and seen counts the events of that epoch that the values reflect.
	epoch, seen int
}

// Values returns the value of each host, in the order of Index.Hosts, and reports whether any has changed since the last
// call. It calls valueOf for the hosts that are new or have changed.
func (m *Memo[T]) Values(x *Index, valueOf func(*Host) T) (values []T, changed bool) {
	if m.epoch != x.epoch {
		m.values = make([]T, len(x.Hosts))
		m.epoch, m.seen = x.epoch, len(x.events)
		for i, h := range x.Hosts {
			m.values[i] = valueOf(h)
		}
		x.Work += hostWork * len(x.Hosts)
		return m.values, true
	}
	events := x.events[m.seen:]
	m.seen = len(x.events)
	x.Work += hostWork * len(events)
	var zero T
	for _, e := range events {
		switch e.what {
		case hostAdded:
			m.values, changed = slices.Insert(m.values, e.at, zero), true
		case hostRemoved:
			m.values, changed = slices.Delete(m.values, e.at, e.at+1), true
		case hostChanged:
		}
	}
	for _, e := range events {
		if h := e.host; x.byName[h.Name] == h {
			value := valueOf(h)
			changed = changed || value != m.values[h.Index]
			m.values[h.Index] = value
		}
	}
	return m.values, changed
}

type hostEvent struct {
	what happening
	host *Host
	// at is the host's position at the time.
	at int
}

type happening int

const (
	hostChanged happening = iota
	hostAdded
	hostRemoved
)

func (x *Index) record(what happening, h *Host) {
	x.version++
	x.events = append(x.events, hostEvent{what, h, int(h.Index)})
	// By now it is as cheap for a memo to start afresh as to catch up.
	const few = 64
	if len(x.events) > few+2*len(x.Hosts) {
		x.newEpoch()
	}
}

func (x *Index) newEpoch() {
	x.epoch++
	x.version++
	x.events, x.topologies = nil, map[string]*topologyMemo{}
}

// Epoch changes whenever every Memo has to start afresh.
func (x *Index) Epoch() int { return x.epoch }
