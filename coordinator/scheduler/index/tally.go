package index

import "github.com/drover-kvm/drover/coordinator/usage"

// tallyCache is a host's tally for one snapshot of the load. The zero value is out of date.
type tallyCache struct {
	of    *usage.Snapshot
	tally usage.Tally
	known bool
}

// Tally returns what the host and its residents want. It reports false if the host's load cannot be judged.
func (h *Host) Tally(measured *usage.Snapshot) (usage.Tally, bool) {
	if c := &h.tallied; c.of != measured {
		c.of = measured
		c.tally, c.known = h.EmptyTally(measured)
		for _, r := range h.Residents {
			if r.Role == Owned || r.Role == Arriving || r.Role == Expected {
				c.tally = c.tally.Plus(measured.VM(r.Name).Claim)
			}
		}
	}
	return h.tallied.tally, h.tallied.known
}
