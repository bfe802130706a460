package index

// NoDomain is the domain of a host that lacks a topology's label.
const NoDomain = -1

// Topology numbers the values that a label has on the hosts. The hosts with one value are a domain.
type Topology struct {
	Key string
	// DomainOf is by the index of the host.
	DomainOf []int32
	values   []string
}

type topologyMemo struct {
	*Topology
	labels Memo[labelValue]
}

type labelValue struct {
	value   string
	present bool
}

// Topology returns the topology of a label. It is valid until the index follows a change.
func (x *Index) Topology(key string) *Topology {
	memo := x.topologies[key]
	if memo == nil {
		memo = new(topologyMemo)
		x.topologies[key] = memo
	}
	labels, changed := memo.labels.Values(x, func(h *Host) labelValue {
		value, present := h.Label(key)
		return labelValue{value, present}
	})
	if changed {
		memo.Topology = numberDomains(key, labels)
	}
	return memo.Topology
}

func numberDomains(key string, labels []labelValue) *Topology {
	t, numbers := &Topology{Key: key, DomainOf: make([]int32, len(labels))}, map[string]int32{}
	for i, label := range labels {
		number, seen := numbers[label.value]
		switch {
		case !label.present:
			number = NoDomain
		case !seen:
			number = int32(len(t.values))
			numbers[label.value], t.values = number, append(t.values, label.value)
		}
		t.DomainOf[i] = number
	}
	return t
}

// Where names a host's domain, as in "zone=rack1".
func (t *Topology) Where(h *Host) string { return t.Key + "=" + t.values[t.DomainOf[h.Index]] }

// Together reports whether the hosts with two indexes are in the same domain.
func (t *Topology) Together(a, b int32) bool {
	return t.DomainOf[a] != NoDomain && t.DomainOf[a] == t.DomainOf[b]
}

// PerDomain is a number for each domain of a topology.
type PerDomain struct {
	*Topology
	N []int32
}

// PerDomain returns a zero for each domain of a label's topology.
func (x *Index) PerDomain(key string) PerDomain {
	t := x.Topology(key)
	x.Work += len(t.values) / 8
	return PerDomain{t, make([]int32, len(t.values))}
}

// Add adds each host's count, multiplied by a weight, to the number of its domain.
func (p PerDomain) Add(counts []HostCount, weight int32) {
	for _, c := range counts {
		if domain := p.DomainOf[c.Host.Index]; domain != NoDomain {
			p.N[domain] += weight * c.N
		}
	}
}

// At returns the number of a host's domain, or false if the host is in none.
func (p PerDomain) At(h *Host) (int32, bool) {
	if domain := p.DomainOf[h.Index]; domain != NoDomain {
		return p.N[domain], true
	}
	return 0, false
}
