package scheduler

// topology numbers the values that a label has on the hosts: its domains.
type topology struct {
	key string
	// domainOf is by the index of the host, and noDomain for one without the label.
	domainOf []int32
	values   []string
}

const noDomain = -1

func (f *Fleet) topology(key string) *topology {
	if t := f.topologies[key]; t != nil {
		return t
	}
	t, numbers := &topology{key: key, domainOf: make([]int32, len(f.hosts))}, map[string]int32{}
	for i, h := range f.hosts {
		value, ok := h.Label(key)
		if _, seen := numbers[value]; ok && !seen {
			numbers[value], t.values = int32(len(t.values)), append(t.values, value)
		}
		t.domainOf[i] = noDomain
		if ok {
			t.domainOf[i] = numbers[value]
		}
	}
	f.topologies[key] = t
	return t
}

// perDomain is a number for each domain of a topology.
type perDomain struct {
	*topology
	n []int32
}

func (f *Fleet) perDomain(key string) perDomain {
	t := f.topology(key)
	return perDomain{t, make([]int32, len(t.values))}
}

// add counts what is on hosts into their domains, that many times.
func (p perDomain) add(counts *perHost, times int32) {
	for _, c := range counts.entries {
		if domain := p.domainOf[c.host]; domain != noDomain {
			p.n[domain] += times * c.n
		}
	}
}

// at returns the number for a host's domain, or false if it is in none.
func (p perDomain) at(h *host) (int32, bool) {
	if domain := p.domainOf[h.index]; domain != noDomain {
		return p.n[domain], true
	}
	return 0, false
}

// where names a host's domain: "zone=rack1".
func (t *topology) where(h *host) string { return t.key + "=" + t.values[t.domainOf[h.index]] }
