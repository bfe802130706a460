package replay

import (
	"math"
	"slices"
	"time"
)

// None never moves a VM.
type None struct{}

// Balance implements Balancer.
func (None) Balance(*Cluster) error { return nil }

// Incus is a model of that system's rule, and none of its code. If the busiest host's load is 20% above the least busy one's, it moves
// the one VM that evens the two out best. That VM then stays for six hours.
type Incus struct {
	// restsUntil has a step for each VM that has moved.
	restsUntil map[int]int
}

// Balance implements Balancer.
func (m *Incus) Balance(c *Cluster) error {
	const threshold, rest = 1.2, 6 * time.Hour
	loads := c.loads()
	most, least := slices.Max(loads), slices.Min(loads)
	if most <= threshold*least {
		return nil
	}
	source, best, gap := slices.Index(loads, most), -1, most-least
	for vm, host := range c.hostOf {
		if after := math.Abs(most - least - 2*c.demand(vm)/c.cpus); host == source && c.step >= m.restsUntil[vm] && after < gap {
			best, gap = vm, after
		}
	}
	if best >= 0 {
		if m.restsUntil == nil {
			m.restsUntil = map[int]int{}
		}
		c.move(best, slices.Index(loads, least))
		m.restsUntil[best] = c.step + int(rest/interval)
	}
	return nil
}

// Proxmox is a model of that system's rule, and none of its code. Once the imbalance has been above 0.3 for three rounds, it makes
// the best single move, if that lowers the imbalance by a tenth. Imbalance is taken to be the loads' standard deviation to their mean.
type Proxmox struct{ rounds int }

// Balance implements Balancer.
func (m *Proxmox) Balance(c *Cluster) error {
	const threshold, hold, gain = 0.3, 3, 0.1
	loads := c.loads()
	before := imbalance(loads)
	m.rounds++
	if !(before > threshold) {
		m.rounds = 0
	}
	if m.rounds < hold {
		return nil
	}
	target, best, lowest := slices.Index(loads, slices.Min(loads)), -1, before*(1-gain)
	for vm, host := range c.hostOf {
		after := slices.Clone(loads)
		after[host] -= c.demand(vm) / c.cpus
		after[target] += c.demand(vm) / c.cpus
		if imbalance(after) < lowest {
			best, lowest = vm, imbalance(after)
		}
	}
	if best >= 0 {
		c.move(best, target)
		m.rounds = 0
	}
	return nil
}

func imbalance(loads []float64) float64 {
	var mean, variance float64
	for _, load := range loads {
		mean += load / float64(len(loads))
	}
	for _, load := range loads {
		variance += (load - mean) * (load - mean) / float64(len(loads))
	}
	return math.Sqrt(variance) / mean
}
